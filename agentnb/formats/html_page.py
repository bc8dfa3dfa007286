"""An export as one page, which needs no kernel and no network."""

from pathlib import Path

from agentnb.context.outline import Outline
from agentnb.formats.bundle import Bundle
from agentnb.views.page import page


def write(bundle: Bundle, path: Path) -> None:
    title = ", ".join([name for id in bundle.chosen if (name := bundle.parts[id].name)][:5]) or path.stem
    path.write_text(page(title, outlines_of(bundle)), encoding="utf-8", errors="replace")


def outlines_of(bundle: Bundle) -> list[Outline]:
    """Each run once, with sub-agents under their calls."""
    runs: dict[str, Outline] = {}
    for event in bundle.events():
        if event.run_id:
            runs.setdefault(event.run_id, Outline()).apply(event)
    tops = []
    for run in runs.values():
        parent = runs.get((run.started and run.started.parent_run_id) or "")
        if not (parent and parent.adopt(run)):
            tops.append(run)
    return tops
