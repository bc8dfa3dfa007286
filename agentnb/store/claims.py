"""Gives a session one harness at a time. A claim is a lock, so it outlasts a sleep and ends with a crash."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from agentnb.errors import LogError, SessionBusy
from agentnb.store.database import Database, cached
from agentnb.support.interrupts import uninterrupted

NEXT_EPOCH = """INSERT INTO log.claims SELECT ?, coalesce(max(epoch), 0) + 1 FROM log.claims WHERE session_id = ?
    RETURNING epoch"""


class Claims:
    def __init__(self, database: Database) -> None:
        self._db = database

    @contextmanager
    def claim(self, session_id: str) -> Iterator[int]:
        """Lock a session for the block, and yield the epoch that each append must present."""
        with ExitStack() as ending:
            with self._db.exclusive(), uninterrupted():
                if not self._db.locks.acquire(session_id):
                    raise busy()
                ending.callback(self._release, session_id)
                [(epoch,)] = self._db.rows(NEXT_EPOCH, session_id, session_id)
                self._db.cache["epoch", session_id] = epoch
            yield epoch

    @contextmanager
    def storing(self) -> Iterator[None]:
        """Announce that blobs are being stored which nothing names yet."""
        with ExitStack() as ending:
            with self._db.exclusive(), uninterrupted():
                self.is_storing()  # which clears away what earlier locks left
                ending.callback(self._db.locks.acquire_shared())
            yield

    def is_storing(self) -> bool:
        with self._db.access():
            return self._db.locks.is_shared_locked()

    def epoch(self, session_id: str) -> int:
        query = "SELECT coalesce(max(epoch), 0) FROM log.claims WHERE session_id = ?"
        return cached(self._db, ("epoch", session_id), lambda: int(self._db.rows(query, session_id)[0][0]))

    def is_live(self, session_id: str) -> bool:
        """Whether a harness is at work on it."""
        with self._db.access():
            return self._db.locks.is_locked(session_id)

    def live(self) -> list[str]:
        with self._db.access():
            return self._db.locks.locked()

    def require_idle(self, session_id: str) -> None:
        if self.is_live(session_id):
            raise busy()

    def _release(self, session_id: str) -> None:
        with uninterrupted():
            self._db.locks.release(session_id)
        with suppress(LogError), self._db.exclusive():  # on DuckDB, letting go of this moves the tail into the file
            self.is_live(session_id)  # which clears away what the lock left


def busy() -> SessionBusy:
    return SessionBusy("Another kernel, script or thread is running this session. Wait for it, or fork the session.")
