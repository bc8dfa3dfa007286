"""Another tool's record of a run, in the one shape that every reader gives."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agentnb.messages import Json


class Prompt(NamedTuple):
    key: str  # equal keys, after equal histories, are the same thing in two files
    time: float | None
    text: str
    attachments: list[Json]
    is_aside: bool = False  # the harness said it, not the user


class Reply(NamedTuple):
    key: str
    time: float | None
    content: list[Json]
    model: str | None
    stop_reason: str | None
    usage: Json | None
    cost: float | None
    call_times: tuple[float | None, ...] = ()

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.content if block["type"] == "tool_use"]


class Result(NamedTuple):
    key: str
    time: float | None
    slot: int  # which of the last reply's calls it answers
    text: str
    images: list[Json]
    is_error: bool


class Failure(NamedTuple):
    """The model gave no reply."""

    key: str
    time: float | None
    error: str


class Compaction(NamedTuple):
    key: str
    time: float | None
    summary: str


Item = Prompt | Reply | Result | Failure | Compaction


@dataclass
class Conversation:
    """One line of history. A transcript with rewinds gives several, which begin alike."""

    items: list[Item]
    family: str  # the same for all that may be this one at another time, or a branch of it
    owner: str = ""  # the transcript that it is from, where several can share a beginning
    name: str | None = None
    system: str = ""
    metadata: Json = field(default_factory=dict)
    branches: bool = False  # whether a beginning in common is work in common, or only looks alike
    children: dict[tuple[str, int], list["Conversation"]] = field(default_factory=dict)  # by reply key and slot


@dataclass
class Notes:
    """What a reader passed over, and what its source did not record."""

    skipped: Counter[str] = field(default_factory=Counter)
    lacking: set[str] = field(default_factory=set)
    other_files: set[Path] = field(default_factory=set)  # that it read as part of this one

    def add(self, other: "Notes") -> None:
        self.skipped.update(other.skipped)
        self.lacking |= other.lacking

    def note_gaps(self, item: Item) -> None:
        if item.time is None:
            self.lacking.add("times")
        if isinstance(item, Reply):
            recorded = {"models": item.model, "token counts": item.usage, "costs": item.cost}
            self.lacking.update(what for what, value in recorded.items() if value is None)


class Malformed(Exception):
    """Something in a file is not what its format says. Whoever knows the file and the line adds them."""
