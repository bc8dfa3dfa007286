"""A session's events, read when first needed and then only added to."""

from agentnb.events import Event
from agentnb.store.sessions import Point
from agentnb.store.store import Store


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._session_id = ""
        self._events: list[Event] = []

    def until(self, end: Point) -> list[Event]:
        if end.session_id != self._session_id:
            self._session_id, self._events = end.session_id, []
        self._events += self._store.read(end, len(self._events))
        return self._events[: end.length]
