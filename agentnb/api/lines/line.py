"""Playing a cell on its line: it costs nothing, never shows a stale answer, and never corrupts the history."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from agentnb import events as ev
from agentnb.api import commands
from agentnb.api.commands import Command, Move, last_run
from agentnb.api.lines.record import NOWHERE, Entry, LineRecord
from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.interrupts import uninterrupted
from agentnb.store.sessions import LEFT_BEHIND, Point
from agentnb.store.store import Store


@dataclass
class Played:
    entry: Entry
    run: Run | None = None
    replayed: bool = False
    cut: list[Entry] = field(default_factory=list)  # the later cells that no longer count


class Match(NamedTuple):
    entry: Entry
    run: Run | None
    resumes: bool  # its run died, failed or hit a limit

    def replay(self) -> Played:
        if self.run:
            self.run.replayed = True
        return Played(self.entry, self.run, replayed=True)


class Line(LineRecord):
    def start_of(self, cell: str, name: str) -> Point | None:
        """Where the cell would start. None if its session does not exist yet."""
        if entry := self.entries.get((cell, name)):
            return entry.start
        return self.head(name) if self.store.sessions.named(name) else None

    def drop_unreached(self, cell_id: str, magics: int) -> list[Entry]:
        """Cut the line at the magics that a cell used to run and now has not, as when its loop has got shorter."""
        cut: list[Entry] = []
        for entry in list(self.entries.values()):
            nth = entry.cell.removeprefix(f"{cell_id}#").partition("/")[0]
            if nth.isdigit() and int(nth) > magics and entry.source == entry.name and entry not in cut:
                gone = [entry, *self._after(entry)]
                with self.store.db.transaction():
                    self.stand_at(entry.name, entry.start)
                    self.record(cut=[(other.cell, other.name) for other in gone])
                cut += gone
        return cut

    def may_make(self, name: str, cell: str) -> bool:
        """A cell may set a name that is free, or that it made itself, perhaps in a batch, which knew no cell's id."""
        if not self.store.sessions.named(name):
            return True
        batches = (line for line in all_lines(self.store) if line.about.get("batch") and line.id != self.id)
        own = [entry for entries in self.known.values() for entry in entries if entry.name == name]
        makers = (
            [entry for entry in own if entry.cell == cell] if own else [e for b in batches for e in b.entries.values()]
        )
        return any(entry.name == name != entry.source for entry in makers)

    def play(
        self, cell: str, name: str, command: Command, source: str | None, via: str | None = None, advance: bool = False
    ) -> Played:
        """Do `command`, or replay it. With `advance`, a run that it stepped takes more steps."""
        self.refresh()
        entry = self.entries.get((cell, name))
        in_place = entry and entry.source == source
        if entry and in_place and (match := self.match(entry, command, advance)):
            if match.entry != entry:
                self.record(put=[vars(match.entry)])
            return self._again(match, command)
        start = entry.start if entry and in_place else self.head(source) if source else NOWHERE
        cut = self._after(entry) if entry else []
        for known in reversed(self.known.get((start, command.fingerprint), []) if source == name else []):
            if match := self.match(known, command):
                entry = replace(match.entry, cell=cell, name=name, source=source, via=via)
                self._rearrange(entry, cut)
                return replace(self._again(match._replace(entry=self.entries[cell, name]), command), cut=cut)
        move = command.prepare(start)
        if command.approves and self.has_approved(cell, command, start):
            raise UsageError("This cell approved that call on another branch. To allow it again, use a new cell.")
        first = start.length if move.fork_at is None else move.fork_at
        entry = Entry(
            cell=cell,
            name=name,
            source=source,
            fingerprint=command.fingerprint,
            code=None,
            start=start,
            end=Point(start.session_id, first),
            first=first,
            label=commands.label_of(command.label),
            is_prompt=command.is_prompt,
            has_run=bool(command.resume),
            writes=bool(move.do),
            shared=command.shared,
            via=via,
        )
        return self._perform(entry, command, move, cut)

    def match(self, entry: Entry, command: Command, advance: bool = False) -> Match | None:
        """How `entry` stands now, if it is still what `command` would give."""
        if not command.fingerprint or command.fingerprint != entry.fingerprint:
            return None
        if not entry.has_run:
            return Match(entry, None, resumes=False) if entry.happened else None
        on_line = self.entries.get((entry.cell, entry.name)) == entry
        following = next((other for other in self._after(entry) if other.name == entry.name), None) if on_line else None
        left_to_a_command = following is not None and not following.is_prompt and not advance
        run = self._run_of(entry)
        is_open = not run or run.status != "completed"
        was_asked_to_stop = run and run.reason == "stepped" and not entry.is_prompt and not advance
        if is_open and not was_asked_to_stop and (on_line or not run):
            entry = replace(entry, end=self._furthest(entry, following))
            run = self._run_of(entry)
        if not run or not entry.happened:
            return None
        if run.status == "completed":
            is_current = command.decisions or self._is_current(entry, command, command.code(entry.start))
            return Match(entry, run, resumes=False) if is_current else None
        if entry.is_prompt and self._is_outdated(entry, run, command, on_line):
            return None
        return Match(entry, run, resumes=not (left_to_a_command or was_asked_to_stop or run.reason == "approval"))

    def _is_current(self, entry: Entry, command: Command, code: str | None) -> bool:
        return code is not None and code == entry.code and self._has_its_tables(entry, command, entry.start)

    def _has_its_tables(self, entry: Entry, command: Command, start: Point) -> bool:
        return not entry.tables or self.has_same_tables(entry, command.tables(start))

    def _is_outdated(self, entry: Entry, run: Run, command: Command, on_line: bool) -> bool:
        """Whether the code has changed under a run that later commands finished, or that was left behind."""
        code = command.code(entry.start)
        if self._is_current(entry, command, code):
            return False
        if not on_line:
            return run.status != "failed"
        followers = (other for other in self._after(entry) if other.name == entry.name)
        workers = [other for other in takewhile(lambda other: not other.is_prompt, followers) if other.has_run]
        if not (workers and (last := self._run_of(workers[-1])) and last.status == "completed"):
            return False
        is_same_code = code and (workers[-1].code or "").startswith(code)
        return not (is_same_code and self._has_its_tables(workers[-1], command, entry.start))

    def _again(self, match: Match, command: Command) -> Played:
        entry = match.entry
        if not match.resumes or not command.resume:
            return match.replay()
        return self._perform(entry, command, command.resume(entry.end), self._after(entry))

    def _perform(self, entry: Entry, command: Command, move: Move, cut: list[Entry]) -> Played:
        """The entry is on record before its work begins, so that a cell that dies is known when it comes again."""
        entry = replace(entry, code=command.code(entry.start), tables=command.tables(entry.start), tables_after=())
        with self.store.db.held():
            session_id = self._rearrange(entry, cut)
            entry = self.entries[entry.cell, entry.name]
        try:
            result = move.do(session_id) if move.do else None
        finally:
            with uninterrupted():
                end = self.store.sessions.head(session_id)
                if end != entry.end:
                    entry = replace(entry, end=end, tables_after=command.tables(entry.start) if entry.tables else ())
                    self.record(put=[vars(entry)])
        return Played(entry, result if isinstance(result, Run) else self._run_of(entry), cut=cut)

    def _rearrange(self, entry: Entry, cut: list[Entry]) -> str:
        """Take `cut` off the line, put `entry` on it, and stand at its end."""
        with self.store.db.transaction():
            session_id = self.stand_at(entry.name, entry.end)
            entry = replace(entry, end=Point(session_id, entry.end.length))
            self.store.add_record("line", self.id, {"cut": [(e.cell, e.name) for e in cut], "put": [vars(entry)]})
        self.refresh()
        return session_id

    def head(self, name: str) -> Point:
        sessions = self.store.sessions
        with self.store.db.held():
            return sessions.canonical(sessions.head(sessions.open(name)))

    def stand_at(self, name: str, point: Point) -> str:
        """Point `name` at a session that ends at `point`."""
        sessions = self.store.sessions
        current = sessions.named(name)
        if current:
            self.store.claims.require_idle(current)
            if point != NOWHERE and sessions.canonical(sessions.head(current)) == sessions.canonical(point):
                return current
        owner = sessions.canonical(point) if point != NOWHERE else None
        former = owner and owner == sessions.head(owner.session_id) and sessions.name_of(owner.session_id)
        if owner and former and LEFT_BEHIND.fullmatch(former) and former.rpartition("~")[0] == name:
            session_id = owner.session_id
        else:
            seen_from = current and owner and sessions.canonical(Point(current, point.length)) == owner
            session_id = sessions.create(Point(current, point.length) if current and seen_from else owner)
        sessions.move_name(name, session_id)
        return session_id

    def _run_of(self, entry: Entry) -> Run | None:
        """None too if its process died before the run began."""
        if not entry.has_run or (entry.is_prompt and entry.end.length == entry.first):
            return None
        run = last_run(self.store, entry.end)
        if not run or not entry.is_prompt:
            return run
        return run if run.events[0].position >= entry.first and commands.label_of(run.prompt) == entry.label else None

    def _furthest(self, entry: Entry, following: Entry | None) -> Point:
        """Its run may have gone on after its end was recorded: the process died, or it was resumed from elsewhere."""
        sessions = self.store.sessions
        limit = following.start if following else sessions.head(entry.end.session_id)
        end = sessions.canonical(entry.end)
        if limit.length <= end.length or sessions.canonical(Point(limit.session_id, end.length)) != end:
            return entry.end
        starts = [event.position for event in self.store.read(limit, entry.first) if ev.is_prompt(event)]
        others = [position for position in starts if position > entry.first] if not entry.is_prompt else starts[1:]
        length = others[0] if others else limit.length
        return Point(limit.session_id, length) if length > end.length else entry.end


def all_lines(store: Store) -> list[Line]:
    """The most recently changed first."""
    lines = [Line(store, line_id) for line_id in store.record_keys("line")]
    for line in lines:
        line.refresh()
    return lines
