"""What sharing needs to know about a kind of database file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol


class Unreadable(Exception):
    """The database cannot be opened, read or copied. The message says why."""


class Table(NamedTuple):
    name: str
    columns: list[str]  # each with its type
    rows: int | None = None  # not counted for a view, or in a database that is read in place
    reads_outside: bool = False  # it is a view that needs more than the database: a file, a frame or a function


class Engine(Protocol):
    """Handles one kind of database file. Its methods raise `Unreadable`."""

    name: str
    journals: tuple[str, ...]  # what is added to the file's name, for the files that recovery needs
    scratch: tuple[str, ...]  # likewise, for those that it does not

    def recognises(self, header: bytes) -> bool: ...

    def is_unrecoverable(self, path: Path) -> bool:
        """Whether the file may be half written, with no journal to undo that."""

    def recover(self, copy: Path) -> None:
        """Move what is committed from the journals into the file, and drop the rest, as after a crash."""

    def copy_under_lock(self, path: Path, copy: Path) -> None:
        """Copy a database that is written to without a pause."""

    def tables(self, path: Path, count_rows: bool) -> list[Table]: ...

    def dump(self, path: Path, with_numbers: bool = True) -> Iterator[bytes]:
        """Yield its schema and its rows, as text or digests that do not depend on how they lie in the file.

        Without `with_numbers`, it may skip the columns that can hold no text.
        """

    def rewrite(self, path: Path, target: Path) -> None:
        """Write it anew, without the remains of deleted and uncommitted rows."""

    def copy_rows(self, path: Path, target: Path) -> list[str]:
        """Write a database that cannot be written anew without its constraints, defaults and indexes.

        Returns the names of whatever else stays behind.
        """


def is_write_locked(path: Path, start: int = 0) -> bool:
    """Whether another process has a write lock on the file, from byte `start` on."""
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        try:
            if os.name == "posix":
                os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False


def beside(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in suffixes]


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
