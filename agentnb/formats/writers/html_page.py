"""An export as one page, which needs no kernel and no network."""

from pathlib import Path

from agentnb.formats.bundle import Bundle
from agentnb.state.trace import Trace, traces_of
from agentnb.support.blobs import Blobs
from agentnb.views.page import page


def write(bundle: Bundle, blobs: Blobs, path: Path) -> None:
    title = ", ".join([name for id in bundle.chosen if (name := bundle.parts[id].name)][:5]) or path.stem
    path.write_text(page(title, top_runs(bundle)), encoding="utf-8", errors="replace")


def top_runs(bundle: Bundle) -> list[Trace]:
    """Trace each run once, with its children under it."""
    runs = {run.run_id: run for run in traces_of(bundle.events()) if run.run_id}
    tops = []
    for run in runs.values():
        parent = runs.get((run.started and run.started.parent_run_id) or "")
        if not (parent and parent.adopt(run)):
            tops.append(run)
    return tops
