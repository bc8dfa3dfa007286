"""Takes turns at the DuckDB file, which only one process can have open.

The file is attached while there is work, and let go when the work pauses or another process is waiting.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from filelock import BaseFileLock, FileLock, Timeout

from agentnb.errors import LogError
from agentnb.interrupts import uninterrupted
from agentnb.store import schema
from agentnb.store.blob_folder import sync_folder

LINGER_SECONDS = 0.025  # also the shortest turn, when others are waiting
PATIENCE_SECONDS = 60.0


def file_lock(path: Path) -> BaseFileLock:
    """An operating-system lock: it ends with its process, and with nothing else."""
    return FileLock(path, thread_local=False, fallback_to_soft=False, mode=0o600)


def is_locked(lock: BaseFileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        return True


def attach(connection: duckdb.DuckDBPyConnection, path: Path, alias: str = "log") -> None:
    quoted = str(path).replace("'", "''")
    connection.execute(f"ATTACH '{quoted}' AS {alias} (TYPE duckdb, BLOCK_SIZE 16384)")


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.known: dict[Any, Any] = {}  # answers that hold for as long as nobody else can write
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute("SET enable_progress_bar = false")
        self._mutex = threading.RLock()
        # DuckDB's own lock is dropped when this process closes any other handle on the file.
        self._lock = file_lock(self.beside("lock"))
        # Held while waiting for the lock, so that its holder sees the wait and cannot come straight back in.
        self._queue = file_lock(self.beside("queue"))
        self._attached = self._in_transaction = False
        self._depth = 0
        self._last_used = self._turn_began = 0.0
        self._process = os.getpid()
        atexit.register(self.release)

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")

    @contextmanager
    def held(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """The connection, with the file attached as `log`. No other thread or process gets in meanwhile."""
        with self._mutex:
            try:
                if not self._depth:
                    self._begin_turn()
                self._depth += 1
                try:
                    yield self._connection
                finally:
                    self._depth -= 1
                    self._last_used = time.monotonic()
            except duckdb.Error as error:
                self.release()
                raise LogError(f"Cannot use the log {self.path}: {str(error).splitlines()[0]}") from error
            except OSError as error:
                raise LogError(f"Cannot use the log {self.path}: {error.strerror or error}.") from error

    @contextmanager
    def transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.held() as connection, uninterrupted():
            if self._in_transaction:
                yield connection
                return
            connection.begin()
            self._in_transaction = True
            try:
                yield connection
                connection.commit()
            except BaseException:
                self.known.clear()
                with suppress(duckdb.TransactionException):  # a failed commit has already rolled back
                    connection.rollback()
                raise
            finally:
                self._in_transaction = False

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        with self.held() as connection, uninterrupted():
            return connection.execute(query, parameters).fetchall()

    def insert_many(self, table: str, rows: list[dict[str, Any]]) -> None:
        import pyarrow

        if rows:
            names = dict.fromkeys(name for row in rows for name in row)
            batch = pyarrow.table({name: [row.get(name) for row in rows] for name in names})
            with self.held() as connection, uninterrupted():
                connection.register("batch", batch)
                connection.execute(f"INSERT INTO log.{table} BY NAME FROM batch")
                connection.unregister("batch")

    def release(self) -> None:
        """Let go of the file now, rather than in a moment."""
        if os.getpid() != self._process:
            return
        with self._mutex, uninterrupted():
            if self._attached and not self._depth:
                self._detach()
                self._lock.release()

    def replace_with(self, other: Path) -> None:
        """Put another database file in this one's place. Call it while the file is held."""
        self._connection.execute("CHECKPOINT log")
        self._connection.execute("DETACH log")
        self.known.clear()
        other.chmod(0o600)
        os.replace(other, self.path)
        sync_folder(self.path.parent)
        attach(self._connection, self.path)

    def _begin_turn(self) -> None:
        if self._attached and time.monotonic() - self._turn_began > LINGER_SECONDS:
            self._turn_began = time.monotonic()
            if is_locked(self._queue):
                self.release()
        if self._attached:
            return
        try:
            with self._queue.acquire(PATIENCE_SECONDS, poll_interval=0.002):
                self._lock.acquire(PATIENCE_SECONDS, poll_interval=0.001)
            self._attach()
        except Timeout:
            raise LogError(
                f"Another process has held {self.path} for {PATIENCE_SECONDS:.0f} s. Is it suspended?"
            ) from None
        except BaseException:
            self._detach()
            self._lock.release(force=True)
            raise

    def _attach(self) -> None:
        with uninterrupted():
            if not self.path.exists() or not self.path.stat().st_size:
                self._create()
            attach(self._connection, self.path)
            schema.migrate(self._connection, schema.format_of(self._connection, self.path))
            self._attached = True
            self._last_used = self._turn_began = time.monotonic()
            threading.Thread(target=self._release_when_idle, daemon=True, name="agentnb-log").start()

    def _create(self) -> None:
        """Built aside and moved in, so that a crash never leaves half a log."""
        draft = self.beside("new")
        for leftover in (draft, self.beside("new.wal"), self.beside("wal")):
            leftover.unlink(missing_ok=True)
        attach(self._connection, draft)
        schema.migrate(self._connection, 0)
        self._connection.execute("DETACH log")
        draft.chmod(0o600)
        os.replace(draft, self.path)
        sync_folder(self.path.parent)

    def _detach(self) -> None:
        self._attached = False
        self.known.clear()
        with suppress(duckdb.Error):  # a checkpoint that fails loses nothing: the write-ahead log stays
            self._connection.execute("DETACH DATABASE IF EXISTS log")

    def _release_when_idle(self) -> None:
        while self._attached:
            time.sleep(LINGER_SECONDS)
            with self._mutex:
                if time.monotonic() - self._last_used >= LINGER_SECONDS:
                    self.release()
                    return
