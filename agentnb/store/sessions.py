"""Which sessions there are, what each inherits, and the names that point at them."""

import json
import re
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from agentnb.errors import Conflict, LogError, UsageError
from agentnb.store.database import Database, Row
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
    """Each row gets the table's next serial number."""
    with database.held():
        [(last,)] = database.rows(f"SELECT coalesce(max(serial), 0) FROM log.{table}")
        database.insert(table, [(serial, *row) for serial, row in enumerate(rows, last + 1)])


class Sessions:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, fork_of: Point | None = None, session_id: str | None = None) -> str:
        session_id = session_id or new_id("ses")
        with self._db.held():
            query = "INSERT INTO log.sessions SELECT coalesce(max(serial), 0) + 1, ?, ?, ?, ?, ? FROM log.sessions"
            self._db.rows(query, *self._new_row(session_id, fork_of))
        return session_id

    def create_many(self, sessions: Sequence[NewSession]) -> None:
        """All or none. A fork comes after its parent. A name that is taken moves, as in `move_name`."""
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
            self._db.known.update({("named", name): session_id for name, session_id in free.items()})
            for session_id, name, _ in sessions:
                if name and free.get(name) != session_id:
                    self.move_name(name, session_id)

    def _new_row(self, session_id: str, fork_of: Point | None) -> Row:
        inherited = self._db.known["inherited", session_id] = self.spans(fork_of) if fork_of else []
        self._db.known["length", session_id] = fork_of.length if fork_of else 0
        return (session_id, *(fork_of or (None, None)), time.time(), dumps([span._asdict() for span in inherited]))

    def exists(self, session_id: str) -> bool:
        query = "SELECT 1 FROM log.sessions WHERE session_id = ?"
        return session_id.startswith("ses_") and bool(self._db.rows(query, session_id))  # a name needs no query

    def numbered(self) -> list[tuple[int, str]]:
        """Every session's id, after its place in the order of their making."""
        return self._db.rows("SELECT serial, session_id FROM log.sessions ORDER BY serial")

    def created_at(self, session_id: str) -> float:
        return float(self._db.rows("SELECT created_at FROM log.sessions WHERE session_id = ?", session_id)[0][0])

    def inherited(self, session_id: str) -> list[Point]:
        """Its ancestors, oldest first, each with the length up to which its events are shared."""
        with self._db.turn():
            if ("inherited", session_id) not in self._db.known:
                rows = self._db.rows("SELECT inherited FROM log.sessions WHERE session_id = ?", session_id)
                if not rows:
                    raise LogError(
                        f"Session {session_id} is not in {self._db.location}. Was it forgotten, or the log moved?"
                    )
                self._db.known["inherited", session_id] = [Point(**span) for span in json.loads(rows[0][0])]
            inherited: list[Point] = self._db.known["inherited", session_id]
            return inherited

    def spans(self, point: Point) -> list[Point]:
        """The sessions that wrote the events before `point`. The first is always the family's root."""
        spans = []
        for span in [*self.inherited(point.session_id), point]:
            spans.append(Point(span.session_id, min(span.length, point.length)))
            if span.length >= point.length:
                break
        return spans

    def canonical(self, point: Point) -> Point:
        """The one way to write this point, whichever fork it is seen from."""
        return self.spans(point)[-1]

    def length(self, session_id: str) -> int:
        with self._db.turn():
            if ("length", session_id) not in self._db.known:
                [(last,)] = self._db.rows("SELECT max(position) FROM log.events WHERE session_id = ?", session_id)
                inherited = self.inherited(session_id) if last is None else []
                self._db.known["length", session_id] = (
                    inherited[-1].length if inherited else 0 if last is None else last + 1
                )
            length: int = self._db.known["length", session_id]
            return length

    def head(self, session_id: str) -> Point:
        return Point(session_id, self.length(session_id))

    def names(self) -> dict[str, str]:
        """Every name in use, with its session."""
        return dict(self._db.rows(CURRENT_NAMES))

    def named(self, name: str) -> str | None:
        with self._db.turn():
            if ("named", name) not in self._db.known:
                moves = self._db.rows("SELECT serial, session_id FROM log.names WHERE name = ?", name)
                self._db.known["named", name] = max(moves)[1] if moves else None
            session_id: str | None = self._db.known["named", name]
            return session_id

    def name_of(self, session_id: str) -> str | None:
        once = self._db.rows("SELECT name FROM log.names WHERE session_id = ? ORDER BY serial DESC LIMIT 1", session_id)
        return once[0][0] if once and self.named(once[0][0]) == session_id else None

    def open(self, name: str) -> str:
        """The session with this name, which is made if there is none."""
        if session_id := self.named(name):
            return session_id
        with self._db.transaction():
            if not (session_id := self.named(name)):
                self._point(name, session_id := self.create())
            return session_id

    def move_name(self, name: str, session_id: str) -> None:
        """A session that loses its name, and has events of its own, is listed as `name~1`, `name~2`…"""
        with self._db.transaction():
            left = self.named(name)
            if left == session_id:
                return
            if former := self.name_of(session_id):
                self._point(former, None)
            self._point(name, session_id)
            if left and self.length(left) and self.canonical(self.head(left)).session_id == left:
                used = self._db.rows("SELECT DISTINCT name FROM log.names WHERE starts_with(name, ?)", f"{name}~")
                number = next(n for n in range(1, len(used) + 2) if (f"{name}~{n}",) not in used)
                self._point(f"{name}~{number}", left)

    def _point(self, name: str, session_id: str | None) -> None:
        query = "INSERT INTO log.names SELECT coalesce(max(serial), 0) + 1, ?, ?, ? FROM log.names"
        self._db.rows(query, name, session_id, time.time())
        self._db.known["named", name] = session_id
