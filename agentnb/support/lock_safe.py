"""Reads the user's files without dropping their locks.

On POSIX, closing any descriptor of a file drops every record lock that the process has on it, which is how DuckDB and
SQLite keep other writers out. So a file that this process may have locked is opened only in a subprocess.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Another thread may open and lock one of these at any moment, so it is no help to know that none has it open now.
DATABASE_SUFFIXES = frozenset({".db", ".db3", ".ddb", ".duckdb", ".sqlite", ".sqlite3"})
BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from agentnb.support.lock_safe import serve; serve()"


class Reader:
    """Calls functions that open files. It serves one piece of work, and starts its subprocess only if that needs it."""

    def __init__(self) -> None:
        self._open_files = open_files()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()

    def call(self, function: Callable[..., T], path: Path, *arguments: Any) -> T:
        """Return `function(path, *arguments)`, from the subprocess if `path` may be locked."""
        if self._may_be_locked(path):
            return self.call_in_subprocess(function, path, *arguments)
        return function(path, *arguments)

    def call_in_subprocess(self, function: Callable[..., T], *arguments: Any) -> T:
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-c", BOOTSTRAP, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Jupyter interrupts a kernel's whole process group
        )
        assert process.stdin and process.stdout
        result: T
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError):
            raise ChildProcessError(0, f"The process that read it ended with status {process.wait()}") from None
        if error:
            raise error
        return result

    @contextmanager
    def readable(self, path: Path) -> Iterator[Path]:
        """Yield `path` if this process can safely open it, and otherwise a temporary copy."""
        if not self._may_be_locked(path):
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="agentnb-") as folder:
            yield self.call_in_subprocess(_copy_into, path, Path(folder))

    def _may_be_locked(self, path: Path) -> bool:
        status = path.stat()
        return (status.st_dev, status.st_ino) in self._open_files or path.suffix.lower() in DATABASE_SUFFIXES


def _copy_into(path: Path, folder: Path) -> Path:
    return shutil.copyfile(path, folder / path.name)


def open_files() -> set[tuple[int, int]]:
    """List the device and inode of each file that this process has open. None on Windows, where closing is safe."""
    found = set()
    for descriptor in os.listdir("/dev/fd") if os.name == "posix" else ():
        with suppress(OSError):  # it has been closed since
            status = os.fstat(int(descriptor))
            found.add((status.st_dev, status.st_ino))
    return found


def serve() -> None:
    """Answer a `Reader`'s calls until it goes away."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump((function(*arguments), None), replies)
        except Exception as error:
            pickle.dump((None, error), replies)
        replies.flush()
