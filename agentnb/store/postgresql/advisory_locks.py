"""Sessions' locks in PostgreSQL. They belong to a connection, so a dead process's lapse by themselves."""

from collections.abc import Callable
from typing import Any, Protocol

import psycopg

from agentnb.errors import LogError
from agentnb.store.database import Database

# The first half of a key. The second is the session's serial number.
SESSION_LOCKS = 0x616E6202
SHARED = f"({SESSION_LOCKS}, 0)"  # no session has that number
OF_SESSIONS = f"({SESSION_LOCKS}, serial::integer) FROM log.sessions WHERE session_id"
GRANTED = f"""
    locktype = 'advisory' AND classid = {SESSION_LOCKS} AND objsubid = 2 AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
LOCKED = f"SELECT session_id FROM pg_locks JOIN log.sessions ON serial = objid::bigint WHERE {GRANTED}"


class Server(Database, Protocol):
    def if_connected(self, query: str, *parameters: Any) -> None: ...


class AdvisoryLocks:
    def __init__(self, database: Server) -> None:
        self._db = database
        self._held: set[str] = set()  # the server would give a connection the same lock twice
        self._shared = 0

    @property
    def are_held(self) -> bool:
        return bool(self._held or self._shared)

    def acquire(self, session_id: str) -> bool:
        if session_id in self._held:
            return False
        if not (answer := self._db.rows(f"SELECT pg_try_advisory_lock{OF_SESSIONS} = ?", session_id)):
            raise LogError(f"Session {session_id} is not in {self._db.location}. Was it forgotten?")
        if answer[0][0]:
            self._held.add(session_id)
        return session_id in self._held

    def release(self, session_id: str) -> None:
        with self._db.access():
            self._held.discard(session_id)
            self._db.if_connected(f"SELECT pg_advisory_unlock{OF_SESSIONS} = ?", session_id)

    def is_locked(self, session_id: str) -> bool:
        return session_id in self._held or bool(self._db.rows(f"{LOCKED} AND session_id = ?", session_id))

    def locked(self) -> list[str]:
        return sorted(self._held | {session_id for (session_id,) in self._db.rows(LOCKED)})

    def acquire_shared(self) -> Callable[[], None]:
        if not self._shared:
            self._db.rows(f"SELECT pg_advisory_lock_shared{SHARED}")
        self._shared += 1
        return self._release_shared

    def is_shared_locked(self) -> bool:
        return bool(self._db.rows(f"SELECT 1 FROM pg_locks WHERE {GRANTED} AND objid = 0"))

    def _release_shared(self) -> None:
        with self._db.access():
            self._shared -= 1
            if not self._shared:
                self._db.if_connected(f"SELECT pg_advisory_unlock_shared{SHARED}")

    def take_again(self, connection: psycopg.Connection[Any]) -> None:
        """Take the locks on a new connection. If another harness came in between, its epoch refuses our next append."""
        if self._shared:
            connection.execute(f"SELECT pg_advisory_lock_shared{SHARED}")
        if self._held:
            connection.execute(f"SELECT pg_try_advisory_lock{OF_SESSIONS} = ANY(%s)", [list(self._held)])
