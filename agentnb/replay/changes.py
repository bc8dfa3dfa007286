"""Tells the changes that runs made to a variable or a file from the user's own.

A part's origin is the value that the user last left it with. It stays the same however often tools change the part,
so it is what a replay compares.
"""

import threading
from collections import Counter
from collections.abc import Hashable, Sequence

from agentnb.store.records import record
from agentnb.store.store import Store


@record("file_change")
class FileChange:
    part: str
    value: str  # that a run left it with
    origin: str
    session_id: str


class Changes:
    """What runs have made of each part. For variables only this process can know; for files the log does."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._left: dict[Hashable, tuple[str, str]] = {}  # an identity -> the value that a run left, and its origin
        self._origins: dict[Hashable, str] = {}  # of those that runs are at work on
        self._at_work = Counter[Hashable]()
        self._serial = 0
        self._lock = threading.RLock()

    def origin_of(self, identities: Sequence[Hashable], value: str) -> str:
        with self._lock:
            for identity in identities:
                if self._at_work[identity]:
                    return self._origins[identity]
                if (left := self._left.get(identity)) and left[0] == value:
                    return left[1]
            return value

    def begin(self, identities: Sequence[Hashable], value: str) -> str:
        """Count changes to a part as a run's, until `end`. Returns its origin."""
        with self._lock:
            origin = self.origin_of(identities, value)
            self._at_work.update(identities)
            self._origins |= dict.fromkeys(identities, origin)
            return origin

    def end(self, identities: Sequence[Hashable]) -> None:
        with self._lock:
            self._at_work.subtract(identities)
            for identity in identities:
                if not self._at_work[identity]:
                    del self._at_work[identity]
                    self._origins.pop(identity, None)

    def note_variable(self, identities: Sequence[Hashable], value: str, origin: str) -> None:
        """Remember the value that a run left a variable with, and its origin."""
        with self._lock:
            for identity in identities:
                if value != origin:
                    self._left[identity] = value, origin
                else:
                    self._left.pop(identity, None)

    def note_file(self, part: str, value: str, origin: str, session_id: str) -> None:
        """Record in the log the value that a run left a file with, and its origin."""
        if self._left.get(part, (origin, origin)) != (value, origin):
            self._left[part] = value, origin
            self._store.records.add(FileChange(part, value, origin, session_id))

    def refresh(self) -> None:
        """Learn what runs in other processes have done to files."""
        for found in self._store.records.read(FileChange, after=self._serial):
            self._serial, self._left[found.value.part] = found.serial, (found.value.value, found.value.origin)
