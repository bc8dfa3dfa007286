"""An export as one page, which needs no kernel and no network."""

from pathlib import Path

from agentnb.formats.bundle import Bundle, Carried
from agentnb.support.blobs import Blobs
from agentnb.views.page import left_out, page
from agentnb.views.story import Source, Story


def write(bundle: Bundle, blobs: Blobs, path: Path) -> Carried:
    chosen = set(bundle.chosen)
    sources = {
        id: Source(part.name, part.fork_of.session_id if part.fork_of else None, part.events, id not in chosen)
        for id, part in bundle.parts.items()
    }
    story = Story(sources, bundle.history, chosen, bundle.jobs, bundle.experiments)
    path.write_text(page(path.stem, story), encoding="utf-8", errors="replace")
    return Carried(left_out=list(left_out(story)))
