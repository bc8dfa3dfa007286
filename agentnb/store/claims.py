"""One harness to a session. A claim is an operating-system lock, so it outlasts a sleep and ends with a crash."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from agentnb.errors import LogError, SessionBusy
from agentnb.store.database import Database, file_lock, is_locked


class Claims:
    """Lock files are taken, probed and deleted only while the database is held, so a probe never looks like a claim."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._folder = database.beside("claims")

    @contextmanager
    def claim(self, session_id: str) -> Iterator[int]:
        """Yields the epoch, which each append must present."""
        lock = file_lock(self._folder / session_id)
        try:
            with self._db.held():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    raise busy() from None
                epoch = self.epoch(session_id) + 1
                self._db.rows("INSERT INTO log.claims VALUES (?, ?)", session_id, epoch)
                self._db.known["epoch", session_id] = epoch
            yield epoch
        finally:
            if lock.is_locked:
                lock.release()
                with suppress(LogError):
                    self.is_live(session_id)

    def epoch(self, session_id: str) -> int:
        with self._db.held():
            if ("epoch", session_id) not in self._db.known:
                query = "SELECT coalesce(max(epoch), 0) FROM log.claims WHERE session_id = ?"
                self._db.known["epoch", session_id] = self._db.rows(query, session_id)[0][0]
            epoch: int = self._db.known["epoch", session_id]
            return epoch

    def is_live(self, session_id: str) -> bool:
        """Whether a harness is at work on it. Clears away the lock file if not."""
        path = self._folder / session_id
        with self._db.held():
            if path.exists() and is_locked(file_lock(path)):
                return True
            path.unlink(missing_ok=True)
            return False

    def live(self) -> list[str]:
        with self._db.held():
            return [path.name for path in self._folder.glob("*") if self.is_live(path.name)]

    def require_idle(self, session_id: str) -> None:
        if self.is_live(session_id):
            raise busy()


def busy() -> SessionBusy:
    return SessionBusy("Another kernel, script or thread is running this session. Wait for it, or fork the session.")
