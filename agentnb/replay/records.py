"""The records that make up the memo. A `session_id` is there so that `forget` erases a record with its session."""

from dataclasses import field
from typing import Literal, NamedTuple

from agentnb.replay.commands import Kind
from agentnb.replay.reads import Reads
from agentnb.replay.rule import Fingerprint
from agentnb.store.records import record
from agentnb.store.sessions import Point
from agentnb.support.digests import Parts


@record("entry")
class Entry:
    """One prompt or command. Its points are canonical. An empty start has a label in place of a session's id."""

    id: str
    kind: Kind
    label: str
    session: str  # the name that it worked under
    start: Point
    begin: Point  # the same, unless it took in turns that were added from no page
    session_id: str  # that it wrote to
    first: int  # the position of the first event that it wrote
    end: Point
    state: Literal["working", "stopped", "closed"]  # until it is closed, its run may go on past `end`
    asked: Parts
    reads: Reads = field(default_factory=Reads)
    left: dict[str, str] = field(default_factory=dict)  # what its tools made of the parts that they changed
    found: dict[str, str] = field(default_factory=dict)  # what other sessions' cells above had left of those it read
    is_partial: bool = False
    writes: bool = True  # it has not happened until it has appended an event
    line: str = ""  # the magic's options, as typed

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.asked, self.reads, self.is_partial)

    @property
    def happened(self) -> bool:
        return not self.writes or self.end.length > self.first


class Call(NamedTuple):
    """One magic that a cell ran."""

    verb: Literal["work", "use", "new", "fork", "replay"]
    session: str | None = None  # its -s
    home: str | None = None  # the session that the settings named
    target: str | None = None  # the session or the recording that it chooses for the cells below
    entry: str | None = None
    anyway: bool = False


class Answer(NamedTuple):
    """One execution of a cell."""

    id: str
    notebook: str
    cell: str | None  # its id
    source: str  # a digest. It is empty if the source was not recorded
    has_magics: bool  # in its own text, rather than in a function that it calls
    calls: tuple[Call, ...] = ()


@record("entry_reads")
class MoreReads:
    """What an entry's tools read in one more call."""

    entry: str
    reads: Reads
    session_id: str


@record("answer")
class Answered:
    """An answer, or the rest of one."""

    answer: Answer
    session_id: str = ""
    kept: int = 0  # how many of its calls are on record already, and so left out here


@record("notebook")
class NewNotebook:
    id: str
    home: str  # the name of its own session
    path: str | None = None
    lineage: list[str] = field(default_factory=list)  # the notebooks that it is a copy of
    aliases: list[str] = field(default_factory=list)  # what their cells call their own session
    auto_names: list[str] = field(default_factory=list)  # made up for each `new` without a name
    recording: str | None = None  # the lesson that it came in
    session_id: str = ""


@record("notebook_path")
class Renamed:
    notebook: str
    path: str


@record("auto_name")
class AutoName:
    notebook: str
    name: str


@record("base")
class Base:
    """Where a session stood when a notebook first used it."""

    notebook: str
    name: str
    point: Point
    is_home: bool
    session_id: str = ""


@record("tip")
class Tip:
    """The entry that a notebook last pointed a name at."""

    notebook: str
    name: str
    entry: str
    session_id: str


MemoRecord = Entry | MoreReads | Answered | NewNotebook | Renamed | AutoName | Base | Tip
