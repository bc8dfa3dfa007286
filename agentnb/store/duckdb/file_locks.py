"""Operating-system locks on files beside a DuckDB log. They outlast a sleep, and end with a crash."""

import inspect
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from agentnb.errors import LogError

PATIENCE_SECONDS = 60.0  # for a holder that is at work, as on a long query
SUSPENSION_SECONDS = 3.0
QUEUE_SECONDS = 0.5
SHARED = "shared-"
# A lock that is only a file's presence would outlive a crash. filelock 3.13 has neither that fallback nor its switch.
HAS_SOFT_LOCK = "fallback_to_soft" in inspect.signature(BaseFileLock.__init__).parameters
NO_SOFT_LOCK: dict[str, Any] = {"fallback_to_soft": False} if HAS_SOFT_LOCK else {}


def file_lock(path: Path) -> BaseFileLock:
    return FileLock(path, thread_local=False, mode=0o600, **NO_SOFT_LOCK)


def is_locked(lock: BaseFileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        return True


def is_suspended(process: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(process).status() == psutil.STATUS_STOPPED
    return False


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


class AttachLock:
    """The right to attach the file. DuckDB's own lock is dropped when a process closes any other handle on it."""

    def __init__(self, log: Path) -> None:
        self._log, self._holder_path = log, beside(log, "holder")
        self._signature = f"{os.getpid()} {secrets.token_hex(8)}"  # process ids repeat, in containers above all
        self._lock = file_lock(beside(log, "lock"))
        # Held while waiting for the lock, so that its holder sees the wait and cannot come straight back in.
        self._queue = file_lock(beside(log, "queue"))
        self._holder_was_suspended = False  # a failing run tries several writes, and need not wait at each

    def acquire(self) -> bool:
        """Wait for the lock, and return whether nobody else has had it since this object did."""
        try:
            with suppress(Timeout):  # a process that is suspended in the queue must not stop the rest
                self._queue.acquire(QUEUE_SECONDS, poll_interval=0.002)
            self._wait_for_lock()
        finally:
            self._queue.release(force=True)
        if self._holder() == self._signature:
            return True
        with open(self._holder_path, "wb", opener=open_private) as file:
            file.write(self._signature.encode())
        return False

    def release(self) -> None:
        self._lock.release(force=True)

    @property
    def is_wanted(self) -> bool:
        return is_locked(self._queue)

    def _wait_for_lock(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(Timeout):
                self._lock.acquire(0 if self._holder_was_suspended else SUSPENSION_SECONDS, poll_interval=0.001)
                self._holder_was_suspended = False
                return
            holder = self._holder().partition(" ")[0]
            who = f"Process {holder}" if holder.isdigit() else "Another process"
            self._holder_was_suspended = holder.isdigit() and is_suspended(int(holder))
            if self._holder_was_suspended:
                raise LogError(f"{who} holds {self._log}, and is suspended. Resume it or end it.")
            if time.monotonic() > deadline:
                raise LogError(f"{who} has held {self._log} for {PATIENCE_SECONDS:g} s. Wait for it, or end it.")

    def _holder(self) -> str:
        with suppress(OSError, ValueError):
            return self._holder_path.read_text(encoding="ascii")
        return ""


class SessionFileLocks:
    """A lock file for each claimed session.

    Files are locked, probed and deleted only while the log is attached, so a probe never looks like a claim.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, BaseFileLock] = {}

    def acquire(self, session_id: str) -> bool:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        lock = file_lock(self._folder / session_id)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._held[session_id] = lock
        return True

    def release(self, session_id: str) -> None:
        self._held.pop(session_id).release()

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
