"""What the log remembers of work that may come again: where it started, its fingerprint, and where it ended."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import get_args

from agentnb import events as ev
from agentnb.replay.reads import Reads
from agentnb.replay.records import (
    Answer,
    Answered,
    AutoName,
    Base,
    Call,
    Entry,
    MemoRecord,
    MoreReads,
    NewNotebook,
    Renamed,
    Tip,
)
from agentnb.state.loading import work_in
from agentnb.state.trace import spending_of
from agentnb.store.records import Stored
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.digests import text_digest

ENDINGS = ("run_completed", "context_edited")
CONTINUED_ELSEWHERE = "what its tools read once it was continued from Python"


@dataclass
class Notebook:
    """What the memo knows of a notebook: its `NewNotebook` record, and what has been recorded of it since."""

    id: str
    home: str
    path: str | None = None
    lineage: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    auto_names: list[str] = field(default_factory=list)
    recording: str | None = None
    bases: dict[str, Point] = field(default_factory=dict)  # by session name
    homes: dict[str, None] = field(default_factory=dict)  # the sessions that were its own, or set in its place
    tips: dict[str, str] = field(default_factory=dict)  # by session name

    def label(self, name: str) -> Point:
        """Return the start of an empty session. A copy shares it, and so replays the same first cells."""
        return Point(f"{[*self.lineage, self.id][0]}:{name}", 0)


class Memo:
    """The fold of the log's `MemoRecord`s, with indexes. In each, the latest comes last."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._erasure = -1
        self._version: object = None  # the log's, when it was last read
        self._clear()

    def _clear(self) -> None:
        self._last: Stored[MemoRecord] | None = None
        self.notebooks: dict[str, Notebook] = {}
        self.entries: dict[str, Entry] = {}
        self.answers: dict[str, Answer] = {}
        self.by_source: dict[str, dict[str, None]] = defaultdict(dict)
        self.by_cell: dict[str | None, dict[str, None]] = defaultdict(dict)
        self._by_entry: dict[str | None, dict[str, None]] = defaultdict(dict)
        self.history: dict[str, list[str]] = defaultdict(list)  # each notebook's answers, whenever one was recorded
        self._from: dict[Point, dict[str, None]] = defaultdict(dict)
        self._begun: dict[tuple[str, int], str] = {}
        self._open: set[str] = set()
        self.in_effect: set[str] = set()  # the entries whose changes this process's variables have
        self._costs: dict[tuple[str, Point], float | None] = {}

    def unfinished_at(self, end: Point) -> Entry | None:
        """Find the entry whose unfinished run a session ends with."""
        return next((entry for id in self._open if (entry := self.entries[id]).end == end), None)

    def starting_at(self, start: Point) -> list[Entry]:
        """List the entries that start there, the latest first."""
        return [self.entries[id] for id in reversed(self._from.get(start, {}))]

    def answers_to_source(self, digest: str) -> list[Answer]:
        return self._answers_in(self.by_source.get(digest))

    def answers_to_cell(self, cell_id: str | None) -> list[Answer]:
        return self._answers_in(self.by_cell.get(cell_id)) if cell_id else []

    def answers_with(self, entry_id: str) -> list[Answer]:
        return self._answers_in(self._by_entry.get(entry_id))

    def _answers_in(self, ids: dict[str, None] | None) -> list[Answer]:
        """List the answers with these ids, the latest first. Any that was forgotten is left out."""
        answers = (self.answers[id] for id in reversed(ids or {}))
        return [a for a in answers if all(call.entry in self.entries for call in a.calls if call.entry)]

    def calls_of(self, notebook: Notebook) -> list[Call]:
        return [call for id in dict.fromkeys(self.history[notebook.id]) for call in self.answers[id].calls]

    def answered(self) -> list[tuple[Notebook, list[Entry]]]:
        """Pair each notebook with the entries that its cells have had, the most recently changed first."""

        def entries_of(notebook: Notebook) -> list[Entry]:
            ids = dict.fromkeys(call.entry for call in self.calls_of(notebook))
            return [self.entries[id] for id in ids if id in self.entries]

        return [(notebook, entries_of(notebook)) for notebook in reversed(self.notebooks.values())]

    def is_latest(self, earlier: Answer, answer: Answer) -> bool:
        """Whether `earlier` is the last that was recorded for the very cell and notebook of `answer`."""
        ids = (id for id in reversed(self.by_cell.get(answer.cell, {})) if self.answers[id].notebook == answer.notebook)
        is_own = (earlier.notebook, earlier.cell) == (answer.notebook, answer.cell)
        return is_own and (not answer.cell or next(ids, None) == earlier.id)

    def cost_of(self, entry: Entry) -> float | None:
        """Add up what an entry's own steps cost, with their sub-agents'. None if a price is unknown."""
        if (entry.id, entry.end) not in self._costs:
            traces = work_in(self.store, self.store.read(entry.end, entry.first))
            self._costs[entry.id, entry.end] = spending_of(traces).cost
        return self._costs[entry.id, entry.end]

    def add(self, *records: MemoRecord) -> None:
        if records:
            with self.store.exclusive():
                self.store.records.add(*records)
                self._read()

    def refresh(self) -> "Memo":
        """Catch up with other processes, and with runs that went on after their entries were recorded."""
        with self.store.reading():
            if self._version is not self.store.version():
                self._read()
            grown = [entry for id in list(self._open) if (entry := self._extended(self.entries[id]))]
        self.add(*grown)
        return self

    def _read(self) -> None:
        # The last record is read again, to notice a log that has been replaced.
        records = self.store.records.read(*get_args(MemoRecord), after=self._last.serial - 1 if self._last else 0)
        if self._last and (records[:1] != [self._last] or self._erasure != self.store.last_erasure()):
            self._clear()
            records = self.store.records.read(*get_args(MemoRecord))
        for record in records[bool(self._last) :]:
            self._last = record
            self._apply(record.value)
        self._erasure, self._version = self.store.last_erasure(), self.store.version()

    def _apply(self, record: MemoRecord) -> None:
        match record:
            case Entry():
                self._put(record)
            case MoreReads() if entry := self.entries.get(record.entry):
                self.entries[entry.id] = replace(entry, reads=entry.reads | record.reads)
            case Answered(answer):
                kept = self.answers[answer.id].calls[: record.kept] if answer.id in self.answers else ()
                self._index(answer._replace(calls=(*kept, *answer.calls)), len(kept))
            case NewNotebook(id, home, path, lineage, aliases, auto_names, recording):
                self.notebooks.setdefault(id, Notebook(id, home, path, lineage, aliases, [*auto_names], recording))
            case Renamed() | AutoName() | Base() | Tip() if record.notebook in self.notebooks:
                self._update(self.notebooks[record.notebook], record)

    def _update(self, notebook: Notebook, record: Renamed | AutoName | Base | Tip) -> None:
        match record:
            case Renamed():
                notebook.path = record.path
            case AutoName():
                notebook.auto_names.append(record.name)
            case Base():
                notebook.bases[record.name] = record.point
                notebook.homes |= {record.name: None} if record.is_home else {}
            case Tip():
                notebook.tips[record.name] = record.entry
                self.notebooks[notebook.id] = self.notebooks.pop(notebook.id)

    def _put(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        self._from[entry.start][entry.id] = None
        self._begun[entry.session_id, entry.first] = entry.id
        (self._open.discard if entry.state == "closed" else self._open.add)(entry.id)

    def _index(self, answer: Answer, kept: int) -> None:
        self.answers[answer.id] = answer
        self.history[answer.notebook].append(answer.id)
        entries = (self._by_entry[call.entry] for call in answer.calls[kept:])
        for index in (self.by_source[answer.source], self.by_cell[answer.cell], *entries):
            index.pop(answer.id, None)
            index[answer.id] = None

    def _extended(self, entry: Entry) -> Entry | None:
        """Extend the entry with the events that its run has had since, if its process died or Python continued it."""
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


def memo_of(store: Store) -> Memo:
    """Return this process's memo of a log, up to date."""
    return store.derived(Memo).refresh()
