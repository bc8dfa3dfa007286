"""What the log remembers of work that may come again: where it started, its fingerprint, and where it ended."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import takewhile
from typing import Literal, NamedTuple

from agentnb import events as ev
from agentnb.digests import Parts, text_digest
from agentnb.harness.run import Run
from agentnb.messages import Json
from agentnb.replay.commands import Kind
from agentnb.replay.reads import Reads
from agentnb.replay.rule import Fingerprint
from agentnb.store.sessions import Point
from agentnb.store.store import Store

ENDINGS = ("run_completed", "context_edited")
CONTINUED_ELSEWHERE = "what its tools read once it was continued from Python"


@dataclass(frozen=True)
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

    def record(self) -> Json:
        return {"entry": asdict(self)}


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

    def record(self, kept: int, session_id: str) -> Json:
        """The first `kept` calls are on record already. `forget` erases the records that mention a session."""
        return {"answer": self._replace(calls=self.calls[kept:]), "kept": kept, "session_id": session_id}


@dataclass
class Notebook:
    id: str
    home: str  # the name of its own session
    path: str | None = None
    lineage: list[str] = field(default_factory=list)  # the notebooks that it is a copy of
    aliases: list[str] = field(default_factory=list)  # what their cells call their own session
    spares: list[str] = field(default_factory=list)  # the names that it made up, for each `new` without one
    recording: str | None = None  # the lesson that it came in
    bases: dict[str, Point] = field(default_factory=dict)  # where each session stood when it first used it
    homes: dict[str, None] = field(default_factory=dict)  # those that were its own, or set in its place
    tips: dict[str, str] = field(default_factory=dict)  # the entry that it last pointed each name at

    def label(self, name: str) -> Point:
        """The start of an empty session. A copy shares it, and so replays the same first cells."""
        return Point(f"{[*self.lineage, self.id][0]}:{name}", 0)

    def base_record(self, name: str, base: Point, is_home: bool, session_id: str) -> Json:
        return {"of": self.id, "name": name, "base": base, "is_home": is_home, "session_id": session_id}

    def tip_record(self, name: str, entry: Entry) -> Json:
        return {"of": self.id, "name": name, "tip": entry.id, "session_id": entry.session_id}


class Memo:
    """The fold of the log's "memo" records, with indexes. In each, the latest comes last."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._erasure = -1
        self._clear()

    def _clear(self) -> None:
        self._last: tuple[int, str, Json] | None = None
        self.notebooks: dict[str, Notebook] = {}
        self.entries: dict[str, Entry] = {}
        self.answers: dict[str, Answer] = {}
        self.by_source: dict[str, dict[str, None]] = defaultdict(dict)
        self.by_cell: dict[str | None, dict[str, None]] = defaultdict(dict)
        self.by_entry: dict[str | None, dict[str, None]] = defaultdict(dict)
        self.history: dict[str, list[str]] = defaultdict(list)  # each notebook's answers, whenever one was recorded
        self._from: dict[Point, dict[str, None]] = defaultdict(dict)
        self._begun: dict[tuple[str, int], str] = {}
        self._open: set[str] = set()
        self.in_effect: set[str] = set()  # the entries whose changes this process's variables have
        self._costs: dict[tuple[str, Point], float | None] = {}

    def open_at(self, end: Point) -> Entry | None:
        """The entry whose unfinished run a session ends with."""
        return next((entry for id in self._open if (entry := self.entries[id]).end == end), None)

    def from_(self, start: Point) -> list[Entry]:
        """The entries that start there, the latest first."""
        return [self.entries[id] for id in reversed(self._from.get(start, {}))]

    def among(self, ids: dict[str, None] | None) -> list[Answer]:
        """The answers of one of the indexes' values, the latest first, but for any that has been forgotten."""
        answers = (self.answers[id] for id in reversed(ids or {}))
        return [a for a in answers if all(call.entry in self.entries for call in a.calls if call.entry)]

    def answered(self) -> list[tuple[Notebook, list[Entry]]]:
        """Each notebook with the entries that its cells have had, the most recently changed first."""

        def entries_of(notebook: Notebook) -> list[Entry]:
            calls = (call for id in dict.fromkeys(self.history[notebook.id]) for call in self.answers[id].calls)
            return [self.entries[id] for id in dict.fromkeys(call.entry for call in calls) if id in self.entries]

        return [(notebook, entries_of(notebook)) for notebook in reversed(self.notebooks.values())]

    def is_latest(self, earlier: Answer, answer: Answer) -> bool:
        """Whether `earlier` is the last that was recorded for the very cell and notebook of `answer`."""
        ids = (id for id in reversed(self.by_cell.get(answer.cell, {})) if self.answers[id].notebook == answer.notebook)
        is_own = (earlier.notebook, earlier.cell) == (answer.notebook, answer.cell)
        return is_own and (not answer.cell or next(ids, None) == earlier.id)

    def cost_of(self, entry: Entry) -> float | None:
        """What an entry's own steps cost, with their sub-agents'. None if a price is unknown."""
        if (entry.id, entry.end) not in self._costs:
            events = self.store.read(entry.end, entry.first)
            calls = {event.body.tool_call_id for event in events if isinstance(event.body, ev.ToolStarted)}
            runs = {event.run_id for event in events if event.run_id and calls}
            children = (Run(self.store, own) for run_id in runs for own in self.store.children(run_id))
            costs = [ev.spending(events)[1], *(run.total_cost for run in children if run.parent_tool_call_id in calls)]
            self._costs[entry.id, entry.end] = None if None in costs else sum(filter(None, costs))
        return self._costs[entry.id, entry.end]

    def add(self, *records: Json) -> None:
        if records:
            with self.store.db.held():
                self.store.add_records("memo", "", records)
                self._read()

    def refresh(self) -> "Memo":
        """Catch up with other processes, and with runs that went on after their entries were recorded."""
        with self.store.db.turn():
            if self.store.db.known.get("memo") != self.store.last_erasure():
                self._read()
            grown = [entry for id in list(self._open) if (entry := self._grown(self.entries[id]))]
        self.add(*(entry.record() for entry in grown))
        return self

    def _read(self) -> None:
        # The last record is read again, to notice a log that has been replaced.
        records = self.store.records("memo", after=self._last[0] - 1 if self._last else 0)
        if self._last and (records[:1] != [self._last] or self._erasure != self.store.last_erasure()):
            self._clear()
            records = self.store.records("memo")
        for record in records[bool(self._last) :]:
            self._last = record
            self._apply(record[2])
        self._erasure = self.store.db.known["memo"] = self.store.last_erasure()

    def _apply(self, record: Json) -> None:
        notebook = self.notebooks.get(record.get("of", ""))
        if stored := record.get("entry"):
            points: Json = {name: Point(*stored[name]) for name in ("start", "begin", "end")}
            self._put(Entry(**stored | points | {"reads": Reads(**stored["reads"])}))
        elif (stored := record.get("reads")) and (entry := self.entries.get(record["of"])):
            self.entries[entry.id] = replace(entry, reads=entry.reads | Reads(**stored))
        elif stored := record.get("answer"):
            answer = Answer(*stored)
            kept = self.answers[answer.id].calls[: record["kept"]] if answer.id in self.answers else ()
            self._index(answer._replace(calls=(*kept, *map(Call._make, answer.calls))), len(kept))
        elif stored := record.get("notebook"):
            vars(self.notebooks.setdefault(record["of"], Notebook(record["of"], ""))).update(stored)
        elif notebook and "spare" in record:
            notebook.spares.append(record["spare"])
        elif notebook and "base" in record:
            notebook.bases[record["name"]] = Point(*record["base"])
            notebook.homes |= {record["name"]: None} if record["is_home"] else {}
        elif notebook and "tip" in record:
            notebook.tips[record["name"]] = record["tip"]
            self.notebooks[notebook.id] = self.notebooks.pop(notebook.id)

    def _put(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        self._from[entry.start][entry.id] = None
        self._begun[entry.session_id, entry.first] = entry.id
        (self._open.discard if entry.state == "closed" else self._open.add)(entry.id)

    def _index(self, answer: Answer, kept: int) -> None:
        self.answers[answer.id] = answer
        self.history[answer.notebook].append(answer.id)
        entries = (self.by_entry[call.entry] for call in answer.calls[kept:])
        for index in (self.by_source[answer.source], self.by_cell[answer.cell], *entries):
            index.pop(answer.id, None)
            index[answer.id] = None

    def _grown(self, entry: Entry) -> Entry | None:
        """The entry with the events that its run has had since, if its process died or Python continued it."""
        store, length = self.store, entry.end.length
        is_built_on = self._begun.get((entry.session_id, length), entry.id) != entry.id
        if is_built_on or (head := store.sessions.head(entry.session_id)).length == length:
            return None
        if store.claims.is_live(entry.session_id):
            return None
        events = store.read(head, length)
        own = [event for event in events if ev.is_prompt(event)][:1] if length == entry.first else []
        own = [e for e in own if entry.kind == "retry" or text_digest(e.payload["prompt"]) == entry.asked["text"]]
        events = list(takewhile(lambda event: event in own or not ev.is_prompt(event), events))
        last = next((e for e in reversed(events) if e.run_id or (entry.kind == "edit" and e.position == length)), None)
        end = Point(entry.session_id, last.position + 1) if last else entry.end
        is_over = end != head or not last or last.kind in ENDINGS
        unwatched = [CONTINUED_ELSEWHERE] if entry.state == "stopped" and entry.reads and last else []
        return replace(
            entry, end=end, state="closed" if is_over else "stopped", reads=entry.reads | Reads({}, unwatched)
        )


_memos = cache(Memo)


def memo_of(store: Store) -> Memo:
    """This process's memo of a log, up to date."""
    return _memos(store).refresh()
