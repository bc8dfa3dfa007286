"""The formats that can be imported from JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from agentnb.formats.readers import claude_code, message_lists
from agentnb.formats.readers.conversation import Conversation, Notes
from agentnb.formats.readers.json_files import Record, records_of


class Reader(Protocol):
    """What a format's module has."""

    NAME: str  # of one file's content

    def recognises(self, records: Sequence[Record]) -> bool: ...

    def read(self, records: Sequence[Record], notes: Notes) -> list[Conversation]:
        """Raises `Refused` for a file that it cannot read right."""


READERS: list[Reader] = [claude_code, message_lists]  # the first that recognises a file reads it


def conversations_in(path: Path, notes: Notes) -> list[Conversation]:
    """Read a file in whichever format it has."""
    records = records_of(path, notes)
    return next((reader.read(records, notes) for reader in READERS if reader.recognises(records)), [])
