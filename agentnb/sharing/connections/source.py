"""What copying needs from an open connection."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from agentnb.sharing.databases.engine import Table, Unreadable
from agentnb.support.words import size

LARGEST_IN_MEMORY = 2_000_000_000  # a database, and also all that goes as rows


@dataclass
class Facts:
    """How the copy is opened, and how it differs from the original."""

    setup: list[str] = field(default_factory=list)  # statements, for each new connection to it
    as_rows: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # for the model alone
    has_remains: bool = False  # the target's free space may hold what was taken out of it


class Source(Protocol):
    """Reads a connection, and changes nothing of it. Its methods raise the driver's errors, or `Unreadable`."""

    file: Path | None  # None for a database in memory
    facts: Facts

    def write(self, target: Path) -> None:
        """Write a database that is in memory to a file."""

    def add_rows(self, target: Path | None, present: list[Table]) -> None:
        """Add to `target`, as plain tables, all that the connection can read and that is not among `present`.

        With no target, they are named as left behind.
        """


def refuse_if_large(count: int) -> None:
    if count > LARGEST_IN_MEMORY:
        raise Unreadable(
            f"it has over {size(LARGEST_IN_MEMORY)} outside a database file. Write the tables to one and share a "
            "read-only connection to that, which is read in place, or share the result of a query"
        )
