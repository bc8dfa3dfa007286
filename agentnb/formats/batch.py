"""Sessions, events and names, gathered to be written together."""

import itertools
import re
from collections.abc import Iterable, Iterator

from agentnb.events import Event
from agentnb.formats.readers.fields import label
from agentnb.store.sessions import NewSession, Point
from agentnb.store.store import Store


class Batch:
    """Gathers what one commit writes. Make it, fill it and `write` it inside one transaction."""

    def __init__(self, store: Store) -> None:
        self.events: list[Event] = []
        self._store = store
        self._names = store.sessions.names()
        self._held = {session_id: name for name, session_id in self._names.items()}
        self._untried: dict[str, Iterator[str]] = {}  # by the name that was wanted
        self._new: dict[str, NewSession] = {}
        self._moves: list[tuple[str, str]] = []

    def create(self, session_id: str, fork_of: Point | None) -> None:
        self._new[session_id] = NewSession(session_id, None, fork_of)

    def name(self, session_id: str, wanted: str, takes_from: Iterable[str] = ()) -> None:
        """Name a session `wanted`, or else `wanted-2` and so on. A name in use is taken only from `takes_from`."""
        wanted = label(wanted).strip()[:180] or "imported"
        for holder in (session_id, *takes_from):
            if (name := self._held.get(holder)) and re.fullmatch(rf"{re.escape(wanted)}(-\d+)?", name):
                del self._held[holder]
                break
        else:
            numbered = (f"{wanted}-{number}" for number in itertools.count(2))
            untried = self._untried.setdefault(wanted, itertools.chain([wanted], numbered))
            name = next(name for name in untried if name not in self._names)
        if name not in self._names and session_id in self._new:
            self._new[session_id] = self._new[session_id]._replace(name=name)
        elif self._names.get(name) != session_id:
            self._moves.append((name, session_id))
        self._names[name], self._held[session_id] = session_id, name

    def write(self) -> None:
        if self._new:
            self._store.sessions.create_many(list(self._new.values()))
        if self.events:
            self._store.append_many(self.events)
        for name, session_id in self._moves:  # last, since only a branch with events is listed as `name~1`
            self._store.sessions.move_name(name, session_id)
