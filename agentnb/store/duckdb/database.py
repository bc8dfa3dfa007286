"""A log in a DuckDB file, which only one process can have open.

The file is attached while there is work, and let go when the work pauses or another process is waiting. A
harness's appends need only the tail, so a run that waits for its model between them leaves the file alone.
"""

import math
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from agentnb.errors import LogError
from agentnb.store import schema
from agentnb.store.database import Row, RowsToErase, T, facts_of_claim, transaction_in
from agentnb.store.duckdb import file_locks, tables
from agentnb.store.duckdb.blob_folder import BlobFolder, sync_path
from agentnb.store.duckdb.file_locks import LogLock, SessionFileLocks, beside, open_private
from agentnb.store.duckdb.tail import Tail, write_line
from agentnb.support.interrupts import uninterrupted

LINGER_SECONDS = 0.025  # how long an idle file stays attached, and a busy one while others wait
LOOKS_WHILE_LINGERING = 5  # for a process that is waiting
RETRY_SECONDS = 1.0
MOST_CACHED = 100_000
LONGEST_TAIL_BYTES = 1 << 20


class DuckDBFile:
    def __init__(self, path: Path, may_create: bool = True) -> None:
        self.path, self.location, self._folder = path, str(path), str(path.parent)
        self.cache: dict[Any, Any] = {}
        self.locks = SessionFileLocks(beside(path, "claims"))
        self.blobs = BlobFolder(beside(path, "blobs"))
        self._connection = tables.connect()
        self._mutex = threading.RLock()
        self._lock = LogLock(path)
        self._tail_path = beside(path, "tail")
        self._tail: Tail | None = None  # there is one while the file is attached
        self._is_locked = False
        self._lineage = ""  # the same for as long as the files have changed only under the lock
        self._stamp_at_unlock = ""
        self._inode = self._folder_inode = self._depth = 0
        self._may_create, self.in_transaction = may_create, False
        self._last_used = self._queue_checked_at = 0.0
        self._gave_up_at = -math.inf
        self._process = os.getpid()

    def open(self) -> None:
        with self._mutex:
            if not self._is_in_place():
                self.release()
            self._may_create = True
            try:
                with self.exclusive():
                    pass
            finally:
                self._may_create = False

    @contextmanager
    def access(self) -> Iterator[None]:
        """Hold the lock for the block. The file is attached only for a query, and then the lock outlasts the block."""
        with self._mutex:
            try:
                if not self._depth:
                    self._ensure_locked()
                self._depth += 1
                try:
                    yield
                finally:
                    self._depth -= 1
                    self._last_used = time.monotonic()
            except (duckdb.Error, OSError) as error:
                self._forget()
                self.release()
                raise tables.as_log_error(error, self.path) from error
            finally:
                try:
                    self._unlock()
                except KeyboardInterrupt:  # just before it could be held back. Nothing else would let go
                    self._unlock()
                    raise

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.access():
            self._ensure_attached()
            yield

    def transaction(self) -> AbstractContextManager[None]:
        def begin() -> AbstractContextManager[None]:
            self._store_tail()
            tables.keep_wal_private(self.path)
            return tables.transaction(self._connection)

        return transaction_in(self, begin)

    def retrying(self, work: Callable[[], T]) -> T:
        return work()

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        with self.exclusive(), uninterrupted():
            if "log.events" in query or "log.contents" in query:
                self._store_tail()
            if not query.lstrip().startswith("SELECT"):
                tables.keep_wal_private(self.path)
            return self._connection.execute(query, parameters).fetchall()

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        with self.as_duckdb() as connection, uninterrupted():
            tables.keep_wal_private(self.path)
            tables.insert(connection, table, rows)

    def write_events(self, rows: Sequence[Row], contents: Mapping[str, str]) -> None:
        with self.access():
            # An attach has checked the format, and mended the tail's end, in this lineage.
            if not self._tail and "format" in self.cache:
                with open(self._tail_path, "ab", buffering=0, opener=open_private) as file:
                    if file.tell() <= LONGEST_TAIL_BYTES:
                        write_line(file, rows, contents)
                        return None
            self._ensure_attached()
            assert self._tail
            if self.in_transaction:
                return tables.insert_events(self._connection, rows, contents)
            if self._tail.size > LONGEST_TAIL_BYTES:
                self._store_tail()
            return self._tail.add(rows, contents)

    def sync(self) -> None:
        try:
            sync_path(self._tail_path, os.O_RDWR)
        except OSError as error:
            raise tables.as_log_error(error, self.path) from error

    def erase(self, to_erase: RowsToErase) -> None:
        with self.as_duckdb() as connection, uninterrupted():
            self._forget()
            tables.rewrite_without(connection, self.path, to_erase)
            self._inode = self.path.stat().st_ino
            self._when_unlocked(lambda: tables.attach(connection, self.path))

    @contextmanager
    def as_duckdb(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.exclusive():
            self._store_tail()
            yield self._connection

    def release(self) -> None:
        if os.getpid() != self._process:
            return
        with self._mutex, uninterrupted():
            if self._tail and not self._depth:
                with suppress(duckdb.Error, OSError):  # the tail stays, for the next to attach
                    self._store_tail()
                self._detach()

    close = release

    def discard(self) -> None:
        """Close the connection of a file that is not used again."""
        with self._mutex:
            self.release()
            self._connection.close()

    def before_fork(self) -> None:
        """Let go of the file, since a child that inherited it would write to it on its way out."""
        self._mutex.acquire()
        self.release()

    def after_fork(self, in_child: bool) -> None:
        if not in_child:
            self._mutex.release()

    def _ensure_locked(self) -> None:
        """Take the lock if it is not held. First let in any process that has been waiting for it."""
        is_wanted = False
        if self._tail and time.monotonic() - self._queue_checked_at > LINGER_SECONDS:
            self._queue_checked_at, is_wanted = time.monotonic(), self._lock.is_wanted
        if is_wanted or (self._tail and not self._is_in_place()):
            self.release()
        if self._is_locked:
            return
        if not self._may_create and not self._is_in_its_folder():
            raise LogError(
                f"{self.path} or its folder was deleted or moved while in use. Put it back, or open the log where it "
                "is now: with nb.Log, or in a notebook with %reload_ext agentnb."
            )
        try:
            self._drop_what_is_stale(*self._lock.acquire(after_others=is_wanted))
            self._is_locked = True
        except BaseException:
            self._forget()
            self._lock.release()
            raise

    def _drop_what_is_stale(self, was_ours: bool, note: str) -> None:
        """Keep in the cache only what cannot have changed since this process last had the lock."""
        lineage, _, stamp = note.partition(" ")
        if stamp != self._stamp() or (was_ours and stamp != self._stamp_at_unlock):
            self._forget()  # there was a crash, or a program that takes no lock
        elif lineage != self._lineage:
            self.cache.clear()
            self._lineage = lineage
        elif not was_ours or len(self.cache) > MOST_CACHED:
            keys = ["format", *(key for session_id in self.locks.held() for key in facts_of_claim(session_id))]
            kept = {key: self.cache[key] for key in keys if key in self.cache}
            self.cache.clear()
            self.cache.update(kept)

    def _unlock(self) -> None:
        """Give up the lock, unless it is in use or the file is attached."""
        if self._is_locked and not (self._depth or self._tail):
            with uninterrupted():
                self._is_locked, self._stamp_at_unlock = False, self._stamp()
                self._lock.release(f"{self._lineage} {self._stamp_at_unlock}")

    def _forget(self) -> None:
        """Begin a new lineage, so that every process reads the log again before it writes."""
        self.cache.clear()
        self._lineage = secrets.token_hex(8)

    def _ensure_attached(self) -> None:
        if self._tail:
            return
        try:
            self._when_unlocked(self._attach)
        except BaseException:
            self._forget()
            self._detach()
            raise

    def _when_unlocked(self, attach: Callable[[], None]) -> None:
        """Attach, waiting for any program that has opened the file without taking the `LogLock`."""
        began = time.monotonic()
        # A run that fails tries several more writes, and need not wait at each.
        patience = 0 if began < self._gave_up_at + RETRY_SECONDS else file_locks.PATIENCE_SECONDS
        while True:
            try:
                with uninterrupted():
                    return attach()
            except duckdb.IOException as error:
                if not re.search(tables.LOCKED, str(error)):
                    raise
                if time.monotonic() >= began + patience:
                    self._gave_up_at = time.monotonic()
                    raise
            self._forget()  # that program may change the file
            time.sleep(LINGER_SECONDS)

    def _stamp(self) -> str:
        """Return what changes when the file or its tail does, as when a copy is restored."""
        with suppress(OSError):
            file, tail = os.stat(self.location), os.stat(self._tail_path)
            return f"{file.st_ino} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns} {tail.st_ino} {tail.st_size}"
        return secrets.token_hex(8)

    def _is_in_its_folder(self) -> bool:
        """Whether the file is still in the same folder, if perhaps written anew. A new folder means another log."""
        return os.path.exists(self.location) and self._folder_inode in (0, os.stat(self._folder).st_ino)

    def _is_in_place(self) -> bool:
        """Whether the path still leads to the very file that was attached."""
        try:
            return os.stat(self.location).st_ino == self._inode
        except OSError:
            return False

    def _attach(self) -> None:
        if self._may_create and not (self.path.exists() and self.path.stat().st_size):
            tables.create(self._connection, self.path)
        self._inode, self._folder_inode = self.path.stat().st_ino, self.path.parent.stat().st_ino
        self._lock.sign("")  # so that a crash from here on ends the lineage
        tables.attach(self._connection, self.path)
        version = self.cache.get("format") or tables.format_of(self._connection, self.path)
        self._tail = Tail(self._tail_path)
        if "format" not in self.cache:  # or else there has been no crash since the last attach
            self._tail.rows = tables.not_yet_stored(self._connection, self._tail.rows)
            if not self._tail.rows:
                self._tail.contents.clear()
        if version < len(schema.MIGRATIONS):
            self._store_tail()  # first, since its rows are in the old format
            tables.migrate(self._connection, version, self.path)
            self._forget()
        self.cache["format"] = len(schema.MIGRATIONS)
        self._may_create = False
        self._last_used = self._queue_checked_at = time.monotonic()
        threading.Thread(target=self._release_when_idle, args=[self._tail], daemon=True, name="agentnb-log").start()

    def _store_tail(self) -> None:
        """Move the tail's events into their table."""
        if self._tail and self._tail.size:
            with uninterrupted():
                tables.keep_wal_private(self.path)
                with tables.transaction(self._connection):
                    tables.insert_events(self._connection, self._tail.rows, self._tail.contents)
                self._tail.clear()

    def _detach(self) -> None:
        if self._tail:
            self._tail.close()
            if self._tail.size:
                self._forget()
        self._tail = None
        try:
            self._connection.execute("DETACH DATABASE IF EXISTS log")
        except duckdb.Error:  # a checkpoint that fails loses nothing, but may leave the connection unusable
            self._connection.close()
            self._connection = tables.connect()
        finally:
            if not self._is_in_place():
                self._forget()
            self._unlock()

    def _release_when_idle(self, tail: Tail) -> None:
        pause = LINGER_SECONDS / LOOKS_WHILE_LINGERING
        while self._tail is tail:
            time.sleep(pause)
            if time.monotonic() - self._last_used >= pause:
                with self._mutex, suppress(OSError):
                    idle = time.monotonic() - self._last_used
                    if self._tail is tail and (idle >= LINGER_SECONDS or (idle >= pause and self._lock.is_wanted)):
                        self.release()
