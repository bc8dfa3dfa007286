"""A notebook whose cells replay from an export, with no model and no sandbox."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agentnb.api.commands import Command
from agentnb.api.lines.batch import BatchLine
from agentnb.api.lines.line import Line, Match, Played
from agentnb.api.lines.record import NOWHERE, Entry
from agentnb.errors import UsageError
from agentnb.formats.bundle import Bundle
from agentnb.formats.importer import Importer
from agentnb.formats.json_files import Refused
from agentnb.messages import Json
from agentnb.store.store import Store

# Given a cell and the recorded one that it should have been: what differs.
Explain = Callable[[Command, Entry], Sequence[str]]


class RecordedLine(Line):
    """A line as an export has it. It is not in the log."""

    def __init__(self, store: Store, home: str, entries: Sequence[Entry]) -> None:
        super().__init__(store, "recorded")
        self.about = {"home": home}
        self.entries = {(entry.cell, entry.name): entry for entry in entries}


class ReplayLine(BatchLine):
    """Cells replay in their recorded order, and any that has replayed can again.

    While a session has recorded cells left, any other cell is an error. After them it runs live, as an exercise does.
    """

    def __init__(
        self, store: Store, lines: Sequence[RecordedLine], explain: Explain, say: Callable[[str], None]
    ) -> None:
        super().__init__(store, lines[0].home, only_home=True)
        self._recorded = list(lines)
        self._candidates = [(line, list(line.entries.values())) for line in lines]
        self._explain, self._say = explain, say
        self._done: dict[str, Entry] = {}  # by the cell that replayed it
        if first := next((e for e in lines[0].entries.values() if e.name == e.source == self.home), None):
            self.heads[self.home] = first.start

    def play(
        self, cell: str, name: str, command: Command, source: str | None, via: str | None = None, advance: bool = False
    ) -> Played:
        if via != "":
            self.vias[cell] = via
        return super().play(cell, name, command, source, via, advance)

    def _take_if_unused(self, name: str) -> None:
        """Its sessions are the recording's."""

    def _replay(self, cell: str, name: str, command: Command, source: str | None) -> Played | None:
        if (cell, name) in self.entries:  # it has run live before
            return None
        if entry := self._done.get(cell) or self._advance(name, command) or self._earlier(name, command):
            if not (match := self._as_recorded(entry, command)):
                raise self._mismatch(command, entry)
            self._done[cell] = replace(entry, name=name)
            return match._replace(entry=replace(entry, cell=cell, name=name, source=source)).replay()
        if waiting := self._waiting(*self._candidates[0], name):
            raise self._mismatch(command, waiting[0], waiting[1:])
        self._say("This cell is not in the recording, so it runs live.")
        return None

    def _waiting(self, line: Line, rest: list[Entry], name: str) -> list[Entry]:
        return [entry for entry in rest if entry.name == (line.home if name == self.home else name)]

    def _advance(self, name: str, command: Command) -> Entry | None:
        """Follows each recorded notebook whose next cell this is."""
        found = [
            (line, rest, entry)
            for line, rest in self._candidates
            if (entry := self._next_in(line, rest, name, command)) and self._as_recorded(entry, command)
        ]
        if not found:
            return None
        self._candidates = [
            (line, [other for other in rest if other.name != entry.name or other in rest[rest.index(entry) + 1 :]])
            for line, rest, entry in found
        ]
        self.heads[name] = found[0][2].end
        return found[0][2]

    def _earlier(self, name: str, command: Command) -> Entry | None:
        """Without cell ids, a prompt that is run again is known only by its fingerprint."""
        same = (e for e in reversed(self._done.values()) if (e.name, e.fingerprint) == (name, command.fingerprint))
        return next(same, None) if command.is_prompt else None

    def _as_recorded(self, entry: Entry, command: Command) -> Match | None:
        if not command.fingerprint or command.fingerprint != entry.fingerprint:
            return None
        run = self._run_of(entry)
        if entry.is_prompt and (not run or (run.status == "completed" and entry.code != command.code(entry.start))):
            return None
        return Match(entry, run, resumes=False)

    def _mismatch(self, command: Command, entry: Entry, later: Sequence[Entry] = ()) -> UsageError:
        if command.fingerprint and any(other.fingerprint == command.fingerprint for other in later):
            differences: Sequence[str] = [f"It comes later. First run: {entry.label}"]
        else:
            differences = self._explain(command, entry)
        lines = ["This cell does not match the recording.", *differences, "To run cells live: %agent replay off"]
        return UsageError("\n".join(lines))


def load(store: Store, path: Path) -> tuple[Bundle, list[RecordedLine]]:
    """Import the export, and give the notebooks that it recorded."""
    if path.suffix.lower() != ".duckdb":
        raise UsageError(f"A recording is a .duckdb file that %agent export wrote, not {path.name}.")
    bundle = Importer(store).take_log(path)
    try:
        lines = [RecordedLine(store, str(line["home"]), checked(line["entries"], bundle)) for line in bundle.lines]
    except (LookupError, TypeError, ValueError):
        raise Refused(path, "its record of a notebook's cells is damaged") from None
    if not lines:
        raise UsageError(f"{path} has no notebook's cells. Write it with %agent export, in the notebook to replay.")
    return bundle, lines


def checked(stored: list[Json], bundle: Bundle) -> list[Entry]:
    from pydantic import TypeAdapter

    entries = TypeAdapter(list[Entry]).validate_python(stored)
    if not all(bundle.has(e.end) and (e.start == NOWHERE or bundle.has(e.start)) for e in entries):
        raise ValueError("a cell's events are not in the file")
    return entries
