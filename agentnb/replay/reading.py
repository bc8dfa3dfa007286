"""Reads a page from the top: which cells are answered, and where each session then stands. It touches no log."""

import copy
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from agentnb.replay.memo import Memo, Notebook
from agentnb.replay.page import Cell, Page, has_command, has_prompt
from agentnb.replay.records import Answer, Call, Entry
from agentnb.store.sessions import Point

RUNNER = "runner"  # the id of every notebook that a program runs, since the kernel is not told which it is
RECORDING = "recording_"  # how the ids of a lesson and of its entries begin
UNNAMED = "#"  # with a number, it labels a session that a bare `new` makes
Why = Literal["edited", "moved", "follows"]


class Stale(NamedTuple):
    """An answer that is out of date: its cell was edited, it began elsewhere, or it follows one like that."""

    cell: int  # its place on the page
    label: str
    why: Why
    entry: Entry | None


@dataclass(frozen=True)
class SessionState:
    """Where a session stands at one place on the page."""

    starts: tuple[Point, ...]  # one, except before its first cell, which another front end may have recorded
    base: Point | None = None  # the start that its first cell took
    entry: Entry | None = None  # of the nearest answered cell above
    tip: Entry | None = None  # the last that is up to date
    stale: tuple[Stale, ...] = ()
    left_out: tuple[str, ...] = ()  # the cells above that have no answer
    is_new: bool = False  # `new` has just made it


class PageReader:
    """Reads a page from the top, and knows where each session stands so far."""

    def __init__(
        self, memo: Memo, notebook: Notebook, configured: str | None = None, preferred: Iterable[Notebook] = ()
    ) -> None:
        self.memo, self.notebook = memo, notebook
        self.configured = configured  # the session that the settings name
        self.states: dict[tuple[str | None, str], SessionState] = {}  # by recording and name
        self.chosen: str | None = None  # by the nearest `use`, `new` or `fork`
        self.recording: str | None = None  # by the nearest `replay`
        self.used = ChainMap[str, Entry]()  # the entries above, in their order, each under its session's name here
        self.unnamed = 0  # how many bare `new`s are above
        self.writers: tuple[Entry, ...] = ()  # those whose tools changed something
        self.outdated_outputs: dict[int, str] = {}  # the cells whose output is not the answer that counts
        self.earlier_ends: Mapping[str, Point] = {}  # the last kernel's, if the cells above may not have run here
        self._own = {notebook.id, *notebook.lineage}
        self._preferred = list(preferred)
        self._chosen_outside: str | None = None

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.states, twin.outdated_outputs = dict(self.states), dict(self.outdated_outputs)
        twin.used = self.used.new_child()
        return twin

    def without_forgotten(self) -> Self:
        """Make a copy to read on from later, without the sessions that have been forgotten."""
        twin, known = self.copy(), self.memo.entries
        twin.states = {key: state for key, state in self.states.items() if not state.entry or state.entry.id in known}
        twin.used = ChainMap({id: entry for id, entry in self.used.items() if id in known})
        return twin

    def outside_lesson(self) -> Self:
        """Return the same reader, as if any `%agent replay` had ended."""
        twin = copy.copy(self)
        twin.recording = None
        return twin

    def stale(self) -> list[Stale]:
        """List every answer so far that is out of date, in the page's order."""
        return sorted((stale for state in self.states.values() for stale in state.stale), key=lambda stale: stale.cell)

    @property
    def others(self) -> list[Notebook]:
        """The notebooks whose first cells this one may replay. One that has no name may be any of them."""
        notebooks = [*self._preferred, *reversed(self.memo.notebooks.values())]
        is_anonymous = self.recording or not self.notebook.path
        return [n for n in notebooks if n.recording == self.recording and (is_anonymous or not n.path)]

    def session_of(self, call: Call) -> str:
        name = call.session or self.chosen or call.home
        if self.recording and (lessons := self.others) and not (call.session or self.chosen):
            return name if name and name in lessons[0].bases else lessons[0].home
        return self.notebook.home if not name or (name in self.notebook.aliases and not self.recording) else name

    def name_of(self, session: str | None) -> str:
        """Name the session that a call with this -s would work in."""
        return self.session_of(Call("work", session, self.configured))

    def state_of(self, name: str) -> SessionState:
        state = self.states.get((self.recording, name), SessionState(()))
        if state.starts:
            return state
        ends = [self.earlier_ends[name]] if name in self.earlier_ends and not self.recording else []
        return replace(state, starts=(*self._bases(name), *ends))

    def _bases(self, name: str) -> tuple[Point, ...]:
        """List the points from which a session's first cell may have started."""
        own = self.notebook.bases.get(name) if self.notebook.id != RUNNER else None
        is_home = name == (self.others[0].home if self.recording and self.others else self.notebook.home)
        theirs = [n.bases[key] for n in self.others for key in (name, *(n.homes if is_home else ())) if key in n.bases]
        if self.recording:
            return tuple(dict.fromkeys(theirs or filter(None, [own])))
        return tuple(dict.fromkeys([own, *(b for b in theirs if b.length == own.length == 0)] if own else theirs))

    def apply(self, call: Call, cell: int = 0, edited: str | None = None) -> bool:
        """Move past a call. Returns whether it starts where its session stands. `edited` is its cell's text now."""
        if call.verb == "replay":
            self._chosen_outside = self._chosen_outside if self.recording else self.chosen
            self.recording, self.chosen = call.target, None if call.target else self._chosen_outside
            self.states = {
                key: state for key, state in self.states.items() if not key[0]
            }  # a lesson starts from its top
            self.used = ChainMap({id: entry for id, entry in self.used.items() if not id.startswith(RECORDING)})
            return True
        name = self.session_of(call._replace(session=call.target) if call.verb == "use" else call)
        state, entry, fits = self.state_of(name), self.memo.entries.get(call.entry or ""), True
        if call.verb == "new":
            name, state = self._new_session(call.target)
        if entry and not entry.happened and entry.state == "closed" and entry.end == entry.start:
            fits = entry.start in state.starts
            state = replace(state, left_out=(*state.left_out, edited or label_of(entry)))
        elif entry:
            fits = entry.start in state.starts and not self.is_used_above(entry)
            stale = () if call.anyway else state.stale
            why: Why | None = "edited" if edited else "moved" if not fits else "follows" if stale else None
            stale += (Stale(cell, edited or label_of(entry), why, entry),) if why else ()
            base = state.base or (entry.start if fits and entry.start != self.earlier_ends.get(name) else None)
            state = SessionState((entry.end,), base, entry, state.tip if stale else entry, stale, state.left_out)
            target = call.target or name
            self.used[entry.id] = entry if entry.session == target else replace(entry, session=target)
            self.writers += (self.used[entry.id],) if entry.left else ()
        elif edited:
            state = replace(state, stale=(*state.stale, Stale(cell, edited, "edited", None)))
        if call.verb == "fork" and call.target:
            name, state = call.target, replace(state, base=None, tip=None if state.stale else entry)
        self.states[self.recording, name] = state
        self.chosen = self.chosen if call.verb == "work" else name
        return fits

    def _new_session(self, given: str | None) -> tuple[str, SessionState]:
        """Name the session that a `new` makes here, and give the starts that its first cell may have had."""
        auto_names = (self.others[0] if self.recording and self.others else self.notebook).auto_names
        nth, label = self.unnamed, given or f"{UNNAMED}{self.unnamed}"
        name = given or (auto_names[nth] if nth < len(auto_names) else label)
        starts = [notebook.label(label) for notebook in (self.notebook, *self.others)]
        starts += [base for base in self._bases(name) if not base.length]
        if not given:  # another bare `new` above may have come or gone since
            nearby = range(max(nth - 20, 0), min(nth + 20, len(auto_names)))
            starts += [self.notebook.label(f"{UNNAMED}{n}") for n in nearby]
            self.unnamed += 1
        return name, SessionState(tuple(dict.fromkeys(starts)), is_new=True)

    def written(self, name: str) -> dict[str, str]:
        """Give what other sessions' tools above have made of each part. A session's own changes are in its start."""
        return {part: value for entry in self.writers if entry.session != name for part, value in entry.left.items()}

    def is_used_above(self, entry: Entry) -> bool:
        """Whether the entry already opens a session further up. Each new session is asked afresh."""
        return entry.id in self.used and not entry.start.length

    def read(self, page: Page, indexes: Iterable[int]) -> Self:
        """Move past these cells."""
        for index in indexes:
            cell = page.cells[index]
            answer, is_edited = self.answer_of(cell, page)
            answered = {self.session_of(call) for call in answer.calls} if answer and is_edited else set()
            for name in {*map(self.name_of, cell.text.sessions)} - answered if is_edited or not answer else ():
                state = self.state_of(name)
                self.states[self.recording, name] = replace(state, left_out=(*state.left_out, cell.text.gist))
            for call in answer.calls if answer else ():
                self.apply(call, index, cell.text.gist if is_edited else None)
            if answer and not is_edited and self.has_shown_another(cell, answer):
                self.outdated_outputs[index] = cell.text.gist
        return self

    def answer_of(self, cell: Cell, page: Page) -> tuple[Answer | None, bool]:
        """Find the answer that a cell has here, or else the one that it last had, and whether it was edited since."""
        memo = self.memo
        by_id = [a for a in memo.answers_to_cell(cell.id) if a.notebook in self._own]
        same = memo.answers_to_source(cell.text.digest)
        same += [a for a in by_id if not a.source and self._has_same_words(a, cell)]
        if same[1:]:
            same.sort(key=lambda answer: self._rank(answer, cell))
        for answer in same:
            if (answer.calls or answer.notebook in self._own) and self.fits(answer):
                return answer, False
        visible = self._own | {notebook.id for notebook in self.others} if same else set()
        for answer in same:
            if answer.notebook in visible and (answer.cell == cell.id or answer.cell not in page.ids):
                return answer, False
        if by_id and by_id[0].calls and (cell.text.sessions or not by_id[0].has_magics):
            return by_id[0], True
        may_lack_ids = page.origin == "saved" and page.is_whole
        replaced = self._last_answered_here(cell, page) if cell.text.sessions and may_lack_ids else None
        return replaced, bool(replaced)

    def has_shown_another(self, cell: Cell, answer: Answer) -> bool:
        """Whether the cell has had another answer since this one, as it has when an edit is undone."""
        if not answer.cell or len(self.memo.by_cell.get(answer.cell, ())) < 2:
            return False
        # Where ids follow positions, only the source tells that it was this cell.
        own = (a for a in self.memo.answers_to_cell(answer.cell) if answer.cell == cell.id or a.source == answer.source)
        last = next((a for a in own if a.notebook == answer.notebook), answer)
        return [call.entry for call in last.calls] != [call.entry for call in answer.calls]

    def is_agent_cell(self, cell: Cell) -> bool:
        """Whether it has an answer, or may get one."""
        answers = self.memo.answers_to_source(cell.text.digest)
        return bool(cell.text.sessions) or any(answer.calls for answer in answers)

    def _rank(self, answer: Answer, cell: Cell) -> tuple[bool, ...]:
        """Return a key that sorts a cell's own answers first."""
        entry = self.memo.entries.get(answer.calls[0].entry or "") if answer.calls else None
        number = entry.start.session_id.rpartition(":")[2] if entry else ""
        is_anothers = number.startswith(UNNAMED) and number != f"{UNNAMED}{self.unnamed - 1}"
        is_own = answer.notebook in ([notebook.id for notebook in self._preferred] or [self.notebook.id])
        return not is_own, answer.notebook not in self._own, bool(cell.id) and answer.cell != cell.id, is_anothers

    def fits(self, answer: Answer) -> bool:
        """Whether each of an answer's calls starts where its session stands."""
        trial = self.copy()
        return all(trial.apply(call) for call in answer.calls)

    def _has_same_words(self, answer: Answer, cell: Cell) -> bool:
        """Whether the cell still has the very words of an answer whose source was not recorded."""
        entries = ((self.memo.entries.get(call.entry or ""), call) for call in answer.calls)
        return all(
            has_prompt(cell.source, str(entry.asked["text"]))
            if entry and entry.kind == "prompt"
            else has_command(cell.source, entry.label if entry else f"{call.verb} {call.target or ''}")
            for entry, call in entries
        )

    def _last_answered_here(self, cell: Cell, page: Page) -> Answer | None:
        """Find the answer of a vanished cell in whose place this one stands. Without ids, it may be this one's."""
        state = self.state_of(self.name_of(cell.text.sessions[0]))
        entries = (entry for start in state.starts for entry in self.memo.starting_at(start))
        answers = (a for e in entries for a in self.memo.answers_with(e.id) if a.notebook in self._own)
        last = next(answers, None)
        return last if last and last.source not in page.sources and last.cell not in page.ids else None


def label_of(entry: Entry) -> str:
    return entry.label if entry.kind == "prompt" else f"%agent {entry.label}"
