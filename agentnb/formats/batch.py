"""Sessions, events and names, gathered to be written together."""

import itertools

from agentnb.events import Event
from agentnb.formats.fields import label
from agentnb.store.sessions import NewSession, Point
from agentnb.store.store import Store


class Batch:
    """Make it, fill it and `write` it inside one transaction."""

    def __init__(self, store: Store) -> None:
        self.events: list[Event] = []
        self._store = store
        self._names = store.sessions.names()
        self._new: dict[str, NewSession] = {}
        self._moves: list[tuple[str, str]] = []

    def create(self, session_id: str, fork_of: Point | None) -> None:
        self._new[session_id] = NewSession(session_id, None, fork_of)

    def name(self, session_id: str, wanted: str, takes_from: str | None = None) -> None:
        """`wanted`, or else `wanted-2` and so on. A name leaves only a session whose id starts with `takes_from`."""
        wanted = label(wanted).strip()[:180] or "imported"
        for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2))):
            holder = self._names.get(name)
            if not holder and session_id in self._new:
                self._new[session_id] = self._new[session_id]._replace(name=name)
            elif not holder or (takes_from and holder.startswith(takes_from)):
                self._moves += [(name, session_id)] if holder != session_id else []
            else:
                continue
            self._names[name] = session_id
            return

    def write(self) -> None:
        if self._new:
            self._store.sessions.create_many(list(self._new.values()))
        if self.events:
            self._store.append_many(self.events)
        for name, session_id in self._moves:  # last, since only a branch with events is listed as `name~1`
            self._store.sessions.move_name(name, session_id)
