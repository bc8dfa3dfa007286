"""A session at a glance."""

from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.words import plural


def session_view(store: Store, head: Point, name: str | None) -> dict[str, str]:
    return {"text/plain": f"Session {name or head.session_id}: {plural(head.length, 'event')}"}
