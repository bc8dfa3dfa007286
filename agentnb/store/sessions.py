"""Which sessions there are, what each inherits, and the names that point at them."""

import json
import re
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from agentnb.errors import Conflict, LogError, UsageError
from agentnb.store.database import Database, Row, cached
from agentnb.store.payloads import dumps

LEFT_BEHIND = re.compile(r".+~\d+")
CURRENT_NAMES = """
    SELECT name, session_id FROM (SELECT DISTINCT ON (name) * FROM log.names ORDER BY name, serial DESC) AS latest
    WHERE session_id IS NOT NULL ORDER BY serial
"""


class Point(NamedTuple):
    """The first `length` events of a session."""

    session_id: str
    length: int


class NewSession(NamedTuple):
    session_id: str
    name: str | None = None
    fork_of: Point | None = None


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def check_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > 200 or not name.isprintable():
        raise UsageError(f"A session's name is 1 to 200 printable characters, not {name!r:.60}.")
    return name


def add_numbered(database: Database, table: str, rows: Sequence[Row]) -> None:
    """Insert rows, each with the table's next serial number before it."""
    select = "SELECT coalesce(max(serial), 0) + 1"
    with database.exclusive():
        if len(rows) == 1:  # one statement is quicker than two
            database.rows(f"INSERT INTO log.{table} {select}{', ?' * len(rows[0])} FROM log.{table}", *rows[0])
        elif rows:
            [(first,)] = database.rows(f"{select} FROM log.{table}")
            database.insert(table, [(serial, *row) for serial, row in enumerate(rows, first)])


class Sessions:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, fork_of: Point | None = None, session_id: str | None = None) -> str:
        session_id = session_id or new_id("ses")
        with self._db.exclusive():
            add_numbered(self._db, "sessions", [self._new_row(session_id, fork_of)])
        return session_id

    def create_many(self, sessions: Sequence[NewSession]) -> None:
        """Make all of these sessions or none. A fork comes after its parent. A name that is taken moves."""
        with self._db.transaction():
            ids = [session.session_id for session in sessions]
            if len(set(ids)) < len(ids) or self._db.rows("SELECT 1 FROM log.sessions WHERE session_id = ANY(?)", ids):
                raise Conflict("A new session cannot have the id of another.")
            add_numbered(self._db, "sessions", [self._new_row(id, fork_of) for id, _, fork_of in sessions])
            taken = self.names()
            free: dict[str, str] = {}
            for session_id, name, _ in sessions:
                if name and name not in taken:
                    free.setdefault(name, session_id)
            add_numbered(self._db, "names", [(name, session_id, time.time()) for name, session_id in free.items()])
            self._db.cache.update({("named", name): session_id for name, session_id in free.items()})
            for session_id, name, _ in sessions:
                if name and free.get(name) != session_id:
                    self.move_name(name, session_id)

    def _new_row(self, session_id: str, fork_of: Point | None) -> Row:
        inherited = self._db.cache["inherited", session_id] = self.spans(fork_of) if fork_of else []
        self._db.cache["length", session_id] = fork_of.length if fork_of else 0
        return (session_id, *(fork_of or (None, None)), time.time(), dumps([span._asdict() for span in inherited]))

    def exists(self, session_id: str) -> bool:
        query = "SELECT 1 FROM log.sessions WHERE session_id = ?"
        return session_id.startswith("ses_") and bool(self._db.rows(query, session_id))  # a name needs no query

    def numbered(self) -> list[tuple[int, str]]:
        """List every session's serial number and id, oldest first."""
        return self._db.rows("SELECT serial, session_id FROM log.sessions ORDER BY serial")

    def created_at(self, session_id: str) -> float:
        return float(self._db.rows("SELECT created_at FROM log.sessions WHERE session_id = ?", session_id)[0][0])

    def inherited(self, session_id: str) -> list[Point]:
        """List a session's ancestors, oldest first, each with the length up to which its events are shared."""
        return cached(self._db, ("inherited", session_id), lambda: self._read_inherited(session_id))

    def _read_inherited(self, session_id: str) -> list[Point]:
        if not (rows := self._db.rows("SELECT inherited FROM log.sessions WHERE session_id = ?", session_id)):
            raise LogError(f"Session {session_id} is not in {self._db.location}. Was it forgotten, or the log moved?")
        return [Point(**span) for span in json.loads(rows[0][0])]

    def spans(self, point: Point) -> list[Point]:
        """List the sessions that wrote the events before `point`. The first is always the family's root."""
        spans = []
        for span in [*self.inherited(point.session_id), point]:
            spans.append(Point(span.session_id, min(span.length, point.length)))
            if span.length >= point.length:
                break
        return spans

    def canonical(self, point: Point) -> Point:
        """Return the one way to write this point, whichever fork it is seen from."""
        return self.spans(point)[-1]

    def length(self, session_id: str) -> int:
        return cached(self._db, ("length", session_id), lambda: self._read_length(session_id))

    def _read_length(self, session_id: str) -> int:
        [(length,)] = self._db.rows("SELECT max(position) + 1 FROM log.events WHERE session_id = ?", session_id)
        return length or max((span.length for span in self.inherited(session_id)), default=0)

    def head(self, session_id: str) -> Point:
        return Point(session_id, self.length(session_id))

    def names(self) -> dict[str, str]:
        """Give every name in use, with its session."""
        return dict(self._db.rows(CURRENT_NAMES))

    def named(self, name: str) -> str | None:
        """Return the id of the session that has this name, if any does."""
        query = "SELECT serial, session_id FROM log.names WHERE name = ?"
        return cached(self._db, ("named", name), lambda: max(self._db.rows(query, name), default=(0, None))[1])

    def name_of(self, session_id: str) -> str | None:
        once = self._db.rows("SELECT name FROM log.names WHERE session_id = ? ORDER BY serial DESC LIMIT 1", session_id)
        return once[0][0] if once and self.named(once[0][0]) == session_id else None

    def open(self, name: str) -> str:
        """Return the session with this name, which is made if there is none."""
        if session_id := self.named(name):
            return session_id
        with self._db.transaction():
            if not (session_id := self.named(name)):
                self._set_name(name, session_id := self.create())
            return session_id

    def move_name(self, name: str, session_id: str) -> None:
        """Point a name at a session. The one that loses it becomes `name~1`, `name~2`… if it has events of its own."""
        with self._db.transaction():
            left = self.named(name)
            if left == session_id:
                return
            if former := self.name_of(session_id):
                self._set_name(former, None)
            self._set_name(name, session_id)
            if left and self.length(left) and self.canonical(self.head(left)).session_id == left:
                used = self._db.rows("SELECT DISTINCT name FROM log.names WHERE starts_with(name, ?)", f"{name}~")
                number = next(n for n in range(1, len(used) + 2) if (f"{name}~{n}",) not in used)
                self._set_name(f"{name}~{number}", left)

    def _set_name(self, name: str, session_id: str | None) -> None:
        add_numbered(self._db, "names", [(name, session_id, time.time())])
        self._db.cache["named", name] = session_id
