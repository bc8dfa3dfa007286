"""Runs with the runs that their calls started."""

from agentnb.context.outline import Outline
from agentnb.store.store import Store


def with_children(store: Store, outline: Outline) -> Outline:
    for events in store.children(outline.run_id) if outline.run_id and outline.calls else ():
        child = Outline.of(events)
        child.live = not child.status and store.claims.is_live(events[0].session_id)
        outline.adopt(with_children(store, child))
    return outline
