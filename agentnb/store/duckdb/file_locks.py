"""Operating-system locks on files beside a DuckDB log. They outlast a sleep, and end with a crash."""

import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from agentnb.errors import LogError

PATIENCE_SECONDS = 60.0  # for a holder that is at work, as on a long query
SUSPENSION_SECONDS = 3.0
QUEUE_SECONDS = 0.5
SHARED = "shared-"
HOLDER_BYTES = 256
# A lock that is only a file's presence would outlive a crash. filelock 3.13 has neither that fallback nor its switch.
HAS_SOFT_LOCK = "fallback_to_soft" in inspect.signature(BaseFileLock.__init__).parameters
NO_SOFT_LOCK: dict[str, Any] = {"fallback_to_soft": False} if HAS_SOFT_LOCK else {}


def file_lock(path: Path) -> BaseFileLock:
    return FileLock(path, thread_local=False, mode=0o600, **NO_SOFT_LOCK)


def is_suspended(process: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(process).status() == psutil.STATUS_STOPPED
    return False


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


class QuickLock:
    """The part of `FileLock` that `LogLock` needs, at a tenth of the cost: every append takes it."""

    def __init__(self, path: Path) -> None:
        self.lock_file, self._descriptor = str(path), -1

    def acquire(self, timeout: float, poll_interval: float = 0.001) -> None:
        import fcntl

        deadline = time.monotonic() + timeout
        self._descriptor = open_private(self.lock_file, os.O_RDWR | os.O_CREAT)
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() >= deadline:
                self.release()
                raise Timeout(self.lock_file)
            time.sleep(poll_interval)

    def release(self, force: bool = True) -> None:
        import fcntl

        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have a copy of the descriptor
            os.close(descriptor)


def take_if_free(lock: BaseFileLock | QuickLock) -> bool:
    with suppress(Timeout):
        lock.acquire(0)
        return True
    return False


def is_locked(lock: BaseFileLock | QuickLock) -> bool:
    """Probe a lock. One that has no file gets none."""
    try:
        return os.path.exists(lock.lock_file) and not take_if_free(lock)
    finally:
        lock.release(force=True)


class LogLock:
    """The right to use the file and its tail. DuckDB's own lock is dropped when a process closes any handle on it.

    Each holder can leave a note for the next.
    """

    def __init__(self, log: Path) -> None:
        self._log, self._holder_path = log, str(beside(log, "holder"))
        self._signature = f"{os.getpid()} {secrets.token_hex(8)}"  # process ids repeat, in containers above all
        make_lock = QuickLock if os.name == "posix" else file_lock
        self._lock = make_lock(beside(log, "lock"))
        # Held while waiting for the lock, so that its holder sees the wait and cannot come straight back in.
        self._queue = make_lock(beside(log, "queue"))
        self._note = ""
        self._holder_was_suspended = False  # a failing run tries several writes, and need not wait at each

    def acquire(self, after_others: bool = False) -> tuple[bool, str]:
        """Wait for the lock. Return whether this object was the last to have it, and the last holder's note."""
        try:
            if after_others or not take_if_free(self._lock):
                self._wait_in_queue()
            signature, note = self._holder()
            self._note = note
            if signature != self._signature:
                self.sign("")
        except BaseException:
            self.release()
            raise
        return signature == self._signature, note

    def release(self, note: str | None = None) -> None:
        try:
            if note is not None and note != self._note:
                with suppress(OSError):  # the next holder then assumes nothing
                    self.sign(note)
        finally:
            self._lock.release(force=True)

    @property
    def is_wanted(self) -> bool:
        return is_locked(self._queue)

    def _wait_in_queue(self) -> None:
        try:
            with suppress(Timeout):  # a process that is suspended in the queue must not stop the rest
                self._queue.acquire(QUEUE_SECONDS, poll_interval=0.002)
            self._wait_for_lock()
        finally:
            self._queue.release(force=True)

    def _wait_for_lock(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(Timeout):
                self._lock.acquire(0 if self._holder_was_suspended else SUSPENSION_SECONDS, poll_interval=0.001)
                self._holder_was_suspended = False
                return
            holder = self._holder()[0].partition(" ")[0]
            who = f"Process {holder}" if holder.isdigit() else "Another process"
            self._holder_was_suspended = holder.isdigit() and is_suspended(int(holder))
            if self._holder_was_suspended:
                raise LogError(f"{who} holds {self._log}, and is suspended. Resume it or end it.")
            if time.monotonic() > deadline:
                raise LogError(f"{who} has held {self._log} for {PATIENCE_SECONDS:g} s. Wait for it, or end it.")

    def _holder(self) -> tuple[str, str]:
        """Read the signature and the note of whoever has the lock, or had it last."""
        with suppress(OSError, ValueError), open(self._holder_path, "rb", buffering=0) as file:
            signature, _, note = file.read(HOLDER_BYTES).decode("ascii").partition("\n")
            return signature, note.strip()
        return "", ""

    def sign(self, note: str) -> None:
        """Say who has the lock, with a note for the next."""
        # In place, since some file systems write a truncated file to the disk when it is closed.
        descriptor = open_private(self._holder_path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0))
        try:
            os.write(descriptor, f"{self._signature}\n{note}".ljust(HOLDER_BYTES).encode())
            self._note = note
        finally:
            os.close(descriptor)


class SessionFileLocks:
    """A lock file for each claimed session.

    Files are locked, probed and deleted only under the `LogLock`, so a probe never looks like a claim.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, tuple[BaseFileLock, int]] = {}  # each with its file's inode

    def acquire(self, session_id: str) -> bool:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        lock = file_lock(self._folder / session_id)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._held[session_id] = lock, os.stat(lock.lock_file).st_ino
        return True

    def release(self, session_id: str) -> None:
        self._held.pop(session_id)[0].release()

    def held(self) -> Iterator[str]:
        """List this process's locks, except any whose file was deleted: that keeps nobody out."""
        for session_id, (lock, inode) in list(self._held.items()):
            with suppress(OSError):
                if os.stat(lock.lock_file).st_ino == inode:
                    yield session_id

    def is_locked(self, session_id: str) -> bool:
        """Whether anyone holds the session's lock. If not, its file is deleted."""
        path = self._folder / session_id
        if session_id in self._held or (path.exists() and is_locked(file_lock(path))):
            return True
        path.unlink(missing_ok=True)
        return False

    def locked(self) -> list[str]:
        return [name for name in self._locked("*") if not name.startswith(SHARED)]

    def acquire_shared(self) -> Callable[[], None]:
        self.acquire(name := SHARED + secrets.token_hex(8))  # a file each, since Windows has no shared locks
        return lambda: self.release(name)

    def is_shared_locked(self) -> bool:
        return bool(self._locked(f"{SHARED}*"))

    def _locked(self, pattern: str) -> list[str]:
        return [path.name for path in self._folder.glob(pattern) if self.is_locked(path.name)]
