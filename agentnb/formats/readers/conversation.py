"""Another tool's record of a run, in the one shape that every reader gives."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from agentnb.errors import FailureKind
from agentnb.events import CallOutcome
from agentnb.messages import Json

MAX_BRANCHES = 1000
MAX_NESTING = 10  # of sub-agents

Status = Literal["completed", "failed", "interrupt", "max_steps", "budget"]


class Prompt(NamedTuple):
    key: str  # equal keys, after equal histories, are the same thing in two files
    time: float | None
    text: str
    attachments: list[Json]
    is_aside: bool = False  # the harness said it, not the user


class Asked(NamedTuple):
    """What a source knows of the request that led to a reply."""

    time: float | None = None
    setup: Json | None = None  # its system prompt, tools and settings, in place of the conversation's
    model: str | None = None
    max_tokens: int | None = None
    first_token_ms: float | None = None
    sent: Json | None = None  # its messages, if they were not the conversation so far


class Reply(NamedTuple):
    key: str
    time: float | None
    content: list[Json]
    model: str | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    cost: float | None = None
    call_times: tuple[float | None, ...] = ()
    asked: Asked = Asked()
    goes_on: bool = False  # its run does, although it has no calls

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.content if block["type"] == "tool_use"]


class Result(NamedTuple):
    key: str
    time: float | None
    slot: int  # which of the last reply's calls it answers
    text: str
    images: list[Json]
    outcome: CallOutcome | None  # None if it succeeded


class Failure(NamedTuple):
    """The model gave no reply."""

    key: str
    time: float | None
    error: str
    asked: Asked = Asked()
    goes_on: bool = False  # it was tried again
    kind: FailureKind = "model"


class Compaction(NamedTuple):
    key: str
    time: float | None
    summary: str


class Ending(NamedTuple):
    """The source says how the run ended. That changes nothing if its last reply completed it."""

    key: str
    time: float | None
    status: Status
    text: str = ""  # the answer, or the error


class Score(NamedTuple):
    """A verdict on the last run."""

    key: str
    time: float | None
    name: str
    value: float
    model: str | None = None  # that gave it
    reason: str = ""


Item = Prompt | Reply | Result | Failure | Compaction | Ending | Score


@dataclass
class Conversation:
    """One line of history. A transcript with rewinds gives several, which begin alike."""

    items: list[Item]
    family: str  # the same for all that may be this one at another time, or a branch of it
    owner: str = ""  # the transcript that it is from, where several can share a beginning
    name: str | None = None
    source: str = ""  # its file's name
    system: str = ""
    tools: list[Json] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    branches: bool = False  # whether a beginning in common is work in common, or only looks alike
    children: dict[tuple[str, int], list["Conversation"]] = field(default_factory=dict)  # by reply key and slot
    trial: Json = field(default_factory=dict)  # the `agent`, `task` and `trial` that its scores are of


@dataclass
class Notes:
    """What a reader passed over, and what its source did not record."""

    skipped: Counter[str] = field(default_factory=Counter)
    lacking: set[str] = field(default_factory=set)
    other_files: set[Path] = field(default_factory=set)  # that it read as part of this one

    def add(self, other: "Notes") -> None:
        self.skipped.update(other.skipped)
        self.lacking |= other.lacking

    def skip(self, kind: str, what: str) -> None:
        """Count one thing that was passed over, by the kind that its file gives it."""
        self.skipped[f"{ascii(kind[:40])[1:-1]} {what}"] += 1

    def note_gaps(self, item: Item) -> None:
        if item.time is None and type(item) not in (Ending, Score):
            self.lacking.add("times")
        if isinstance(item, Reply) and (item.cost is None or item.usage is None or item.model is None):
            for what, value in (("models", item.model), ("token counts", item.usage), ("costs", item.cost)):
                if value is None:
                    self.lacking.add(what)


def check_branches(count: int) -> None:
    if count > MAX_BRANCHES:
        raise Malformed(f"it has more branches than the limit of {MAX_BRANCHES:,}")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise Malformed(f"its sub-agents nest deeper than the limit of {MAX_NESTING}")


class Malformed(Exception):
    """Something in a file is not what its format says. Whoever knows the file and the line adds them."""
