"""A line is a notebook's agent cells in the order in which they count. The log keeps it as a list of changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentnb.api.commands import Command
from agentnb.messages import Json
from agentnb.store.sessions import Point
from agentnb.store.store import Store

NOWHERE = Point("", 0)


@dataclass(frozen=True)
class Entry:
    """One command of one cell: where it started, and where it ended."""

    cell: str
    name: str  # of the session that it wrote to
    source: str | None  # the session that it started from: the same one, but for `fork` and `new`
    fingerprint: str | None
    code: str | None
    start: Point
    end: Point
    first: int  # the position of the first event that it wrote
    label: str
    is_prompt: bool
    has_run: bool
    writes: bool  # it is not done until it has appended an event
    shared: Sequence[str] = ()
    via: str | None = None  # the cell that had chosen the session, or "" if it chose for itself
    tables: Sequence[str] = ()  # the fingerprints of the tables that its tools change, as it found them
    tables_after: Sequence[str] = ()

    @property
    def happened(self) -> bool:
        return not self.writes or self.end.length > self.first

    @classmethod
    def load(cls, stored: Json) -> "Entry":
        points: Json = {name: Point(*stored[name]) for name in ("start", "end")}
        return cls(**stored | points)


class LineRecord:
    """What the log says of a line. It touches no session."""

    def __init__(self, store: Store, line_id: str) -> None:
        self.store = store
        self.id = line_id
        self._erasure: int | None = None
        self._clear()

    def _clear(self) -> None:
        self._last: tuple[int, str, Json] | None = None  # the latest record that has been read
        self.entries: dict[tuple[str, str], Entry] = {}
        self.known: dict[tuple[Point, str | None], list[Entry]] = {}  # all that were ever on the line
        self.switches: dict[str, str] = {}  # a cell that chose a session -> its name
        self.vias: dict[str, str | None] = {}  # a cell -> the cell that chose its session
        self.current: str | None = None  # the latest such cell
        self.about: Json = {}  # whose line it is
        self._became: dict[str, set[str]] = {}  # a table -> what the tools of its runs have made of it

    def is_on_record(self) -> bool:
        """Not if the log has been replaced since it was read, as by a new one or a backup."""
        if not self._last or self.store.last_erasure() > (self._erasure or 0):  # `refresh` copes with an erasure
            return True
        return self._last in self.store.records("line", self.id, self._last[0] - 1)

    def refresh(self) -> None:
        if (erasure := self.store.last_erasure()) != self._erasure:
            self._erasure = erasure
            self._clear()
        for serial, key, change in self.store.records("line", self.id, self._last[0] if self._last else 0):
            self._last = serial, key, change
            self._apply(change)

    def record(self, **change: Any) -> None:
        self.store.add_record("line", self.id, change)
        self.refresh()

    def _apply(self, change: Json) -> None:
        for cell, name in change.get("cut", ()):
            self.entries.pop((cell, name), None)
        for entry in map(Entry.load, change.get("put", ())):
            self.entries[entry.cell, entry.name] = entry
            self.known.setdefault((entry.start, entry.fingerprint), []).append(entry)
            for before, after in zip(entry.tables, entry.tables_after, strict=False):
                self._became.setdefault(before, set()).add(after)
            if entry.via != "":
                self.vias[entry.cell] = entry.via
        self.switches |= change.get("switches", {})
        self.current = change.get("current", self.current)
        self.about |= change.get("about", {})

    @property
    def home(self) -> str:
        """The notebook's own session."""
        return str(self.about["home"])

    @property
    def names(self) -> set[str]:
        """The sessions that it has written to, or is about to."""
        return {name for _, name in self.entries} | set(self.about.get("names", ()))

    def switch(self, cell: str, name: str) -> None:
        if (self.current, self.switches.get(cell)) != (cell, name):
            self.record(switches={cell: name}, current=cell)

    def shared_before(self, cell: str, prompt: str) -> list[str]:
        return [
            name for entries in self.known.values() for entry in entries if entry.cell == cell for name in entry.shared
        ]

    def name_given_by(self, cell: str, command: Command) -> str | None:
        """The name that a bare `new` made up when it last ran."""
        self.refresh()
        return next(
            (e.name for e in self.entries.values() if (e.cell, e.fingerprint) == (cell, command.fingerprint)), None
        )

    def has_approved(self, cell: str | None, command: Command, start: Point) -> bool:
        """Whether the cell, or with None any cell, has let the call run. A saved cell must never do that twice."""
        return any(
            cell in (entry.cell, None) and entry.label == command.label and (entry.happened or entry.start != start)
            for entries in self.known.values()
            for entry in entries
        )

    def has_same_tables(self, entry: Entry, now: Sequence[str]) -> bool:
        """Only the user's changes count. What runs did to a table, before this one or since, a replay does not redo."""
        pairs = zip(entry.tables, now, strict=False)
        return all(other in self._made_from(one) or one in self._made_from(other) for one, other in pairs)

    def _made_from(self, table: str) -> set[str]:
        reached, new = set[str](), {table}
        while new:
            reached |= new
            new = {later for earlier in new for later in self._became.get(earlier, ())} - reached
        return reached

    def own_name(self, name: str) -> str:
        """What this line calls the session that a cell names."""
        return name

    def _after(self, entry: Entry) -> list[Entry]:
        """The later entries that build on this one."""
        entries, names, later = list(self.entries.values()), {entry.name}, []
        for other in entries[list(self.entries).index((entry.cell, entry.name)) + 1 :]:
            if other.source in names:
                names.add(other.name)
                later.append(other)
        return later
