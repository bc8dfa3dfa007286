"""The formats that can be imported, and which of them a file has."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from agentnb.formats.readers import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    inspect_logs,
    managed_agents,
    message_lists,
    mini_swe_agent,
    opentelemetry,
    swe_agent,
)
from agentnb.formats.readers.conversation import Conversation, Malformed, Notes
from agentnb.formats.readers.json_files import Record, Refused, lines_in, records_of
from agentnb.messages import Json


class Reader(Protocol):
    """What a format's module has."""

    NAME: str

    def recognises(self, records: Sequence[Record]) -> bool: ...

    def read(self, records: Sequence[Record], notes: Notes) -> list[Conversation]:
        """Read a file's conversations, or raise `Malformed` or `Refused` if that cannot be done right."""


# The first that recognises a file reads it. Most hold lists of messages somewhere, so those come last.
READERS: list[Reader] = [
    atif,
    inspect_logs,
    gemini_cli,
    swe_agent,
    mini_swe_agent,
    opentelemetry,
    managed_agents,
    claude_code,
    codex,
    message_lists,
]
KNOWN = f"The known formats are {', '.join(reader.NAME for reader in READERS)} and agentnb's exports"
# Formats that look like a known one, by how to tell one of their records.
UNSUPPORTED: dict[str, Callable[[Json], bool]] = {
    "a Qwen Code session": lambda line: (
        "sessionId" in line and isinstance(m := line.get("message"), dict) and "parts" in m
    ),
    "a list of Gemini API contents or AI SDK messages": lambda line: "role" in line and "parts" in line,
}


class Unrecognised(Refused):
    """A file is in no known format."""


def conversations_in(path: Path, notes: Notes) -> list[Conversation]:
    """Read a file in whichever format it has."""
    if path.suffix.lower() != ".eval":
        return conversations_of(path, records_of(path, notes), notes)
    try:
        return named(inspect_logs.read_archive(path, notes), path)
    except Malformed as error:
        raise Refused(path, str(error)) from None


def conversations_of(path: Path, records: Sequence[Record], notes: Notes) -> list[Conversation]:
    if reader := next((reader for reader in READERS if records and reader.recognises(records)), None):
        try:
            conversations = reader.read(records, notes)
        except Malformed as error:
            raise Refused(path, str(error)) from None
        if not conversations:
            raise Unrecognised(path, "it holds no messages")
        return conversations if reader is claude_code else named(conversations, path)
    lines = [record.value for record in lines_in(records)[:100] if isinstance(record.value, dict)]
    for name, is_one in UNSUPPORTED.items():
        if any(map(is_one, lines)):
            raise Refused(path, f"it is {name}, which cannot be read. {KNOWN}")
    raise Unrecognised(path, f"it holds no known format. {KNOWN}")


def named(conversations: list[Conversation], path: Path) -> list[Conversation]:
    """Name conversations after their file, with a number if it has many. One transcript's branches share a name."""
    stem = path.stem.removesuffix(".traj").removesuffix(".atif")
    numbers: dict[tuple[str, str], int] = {}
    for conversation in conversations:
        numbers.setdefault((conversation.family, conversation.owner), len(numbers))
    for conversation in conversations:
        conversation.source = stem
        conversation.name = f"{stem}-{numbers[conversation.family, conversation.owner]}" if len(numbers) > 1 else stem
    return conversations
