"""Reading a page from the top: which cells are answered, and where each session then stands. It touches no log."""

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
class Head:
    """Where a session stands at one place on the page."""

    starts: tuple[Point, ...]  # one, but before its first cell, which may have been recorded under another front end
    base: Point | None = None  # the start that its first cell took
    entry: Entry | None = None  # of the nearest answered cell above
    tip: Entry | None = None  # the last that is up to date
    stale: tuple[Stale, ...] = ()
    left_out: tuple[str, ...] = ()  # the cells above that have no answer
    is_new: bool = False  # `new` has just made it


class Reading:
    """The state of a reader who has come so far down the page."""

    def __init__(
        self, memo: Memo, notebook: Notebook, configured: str | None = None, preferred: Iterable[Notebook] = ()
    ) -> None:
        self.memo, self.notebook = memo, notebook
        self.configured = configured  # the session that the settings name
        self.heads: dict[tuple[str | None, str], Head] = {}  # by recording and name
        self.chosen: str | None = None  # by the nearest `use`, `new` or `fork`
        self.recording: str | None = None  # by the nearest `replay`
        self.used = ChainMap[str, Entry]()  # the entries above, in their order, each under its session's name here
        self.unnamed = 0
        self.writers: tuple[Entry, ...] = ()  # those whose tools changed something
        self.misshown: dict[int, str] = {}  # the cells that count with an earlier answer than the one in their output
        self.left: Mapping[str, Point] = {}  # where sessions stood, if the cells above may not have run in this kernel
        self._own = {notebook.id, *notebook.lineage}
        self._preferred = list(preferred)
        self._chosen_outside: str | None = None

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.heads, twin.used, twin.misshown = dict(self.heads), self.used.new_child(), dict(self.misshown)
        return twin

    def remembered(self) -> Self:
        """A copy to read on from later, without the sessions that have been forgotten."""
        twin, known = self.copy(), self.memo.entries
        twin.heads = {key: head for key, head in self.heads.items() if not head.entry or head.entry.id in known}
        twin.used = ChainMap({id: entry for id, entry in self.used.items() if id in known})
        return twin

    def outside(self) -> Self:
        """The same, as if any replay had ended."""
        twin = copy.copy(self)
        twin.recording = None
        return twin

    def stale(self) -> list[Stale]:
        """Every answer so far that is out of date, in the page's order."""
        return sorted((stale for head in self.heads.values() for stale in head.stale), key=lambda stale: stale.cell)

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
        """The session that a call with this -s would work in."""
        return self.session_of(Call("work", session, self.configured))

    def head(self, name: str) -> Head:
        head = self.heads.get((self.recording, name), Head(()))
        if head.starts:
            return head
        left = [self.left[name]] if name in self.left and not self.recording else []
        return replace(head, starts=(*self._bases(name), *left))

    def _bases(self, name: str) -> tuple[Point, ...]:
        own = self.notebook.bases.get(name) if self.notebook.id != RUNNER else None
        is_home = name == (self.others[0].home if self.recording and self.others else self.notebook.home)
        theirs = [n.bases[key] for n in self.others for key in (name, *(n.homes if is_home else ())) if key in n.bases]
        if self.recording:
            return tuple(dict.fromkeys(theirs or filter(None, [own])))
        return tuple(dict.fromkeys([own, *(b for b in theirs if b.length == own.length == 0)] if own else theirs))

    def take(self, call: Call, cell: int = 0, edited: str | None = None) -> bool:
        """Action past a call. Returns whether it starts where its session stands. `edited` is its cell's text now."""
        if call.verb == "replay":
            self._chosen_outside = self._chosen_outside if self.recording else self.chosen
            self.recording, self.chosen = call.target, None if call.target else self._chosen_outside
            self.heads = {key: head for key, head in self.heads.items() if not key[0]}  # a lesson starts from its top
            self.used = ChainMap({id: entry for id, entry in self.used.items() if not id.startswith(RECORDING)})
            return True
        name = self.session_of(call._replace(session=call.target) if call.verb == "use" else call)
        head, entry, fits = self.head(name), self.memo.entries.get(call.entry or ""), True
        if call.verb == "new":
            auto_names = (self.others[0] if self.recording and self.others else self.notebook).auto_names
            unnamed = f"{UNNAMED}{self.unnamed}"
            name = call.target or [*auto_names[self.unnamed : self.unnamed + 1], unnamed][0]
            starts = [notebook.label(call.target or unnamed) for notebook in (self.notebook, *self.others)]
            starts += [base for base in self._bases(name) if not base.length]
            # Another bare `new` above may have come or gone since.
            starts += (
                []
                if call.target
                else [
                    self.notebook.label(f"{UNNAMED}{n}")
                    for n in range(len(auto_names))[max(self.unnamed - 20, 0) : self.unnamed + 20]
                ]
            )
            head = Head(tuple(dict.fromkeys(starts)), is_new=True)
            self.unnamed += not call.target
        if entry and not entry.happened and entry.state == "closed" and entry.end == entry.start:
            fits, head = entry.start in head.starts, replace(head, left_out=(*head.left_out, edited or label_of(entry)))
        elif entry:
            fits = entry.start in head.starts and not self.is_taken(entry)
            stale = () if call.anyway else head.stale
            why: Why | None = "edited" if edited else "moved" if not fits else "follows" if stale else None
            stale += (Stale(cell, edited or label_of(entry), why, entry),) if why else ()
            base = head.base or (entry.start if fits and entry.start != self.left.get(name) else None)
            head = Head((entry.end,), base, entry, head.tip if stale else entry, stale, head.left_out)
            target = call.target or name
            self.used[entry.id] = entry if entry.session == target else replace(entry, session=target)
            self.writers += (self.used[entry.id],) if entry.left else ()
        elif edited:
            head = replace(head, stale=(*head.stale, Stale(cell, edited, "edited", None)))
        if call.verb == "fork" and call.target:
            name, head = call.target, replace(head, base=None, tip=None if head.stale else entry)
        self.heads[self.recording, name] = head
        self.chosen = self.chosen if call.verb == "work" else name
        return fits

    def written(self, name: str) -> dict[str, str]:
        """What the tools of other sessions' cells above have made of each part. A session's own are in its start."""
        return {part: value for entry in self.writers if entry.session != name for part, value in entry.left.items()}

    def is_taken(self, entry: Entry) -> bool:
        """Whether it opens a session further up. Each new session is asked afresh."""
        return entry.id in self.used and not entry.start.length

    def read(self, page: Page, indexes: Iterable[int]) -> Self:
        """Action past these cells."""
        for index in indexes:
            cell = page.cells[index]
            answer, is_edited = self.answer_of(cell, page)
            answered = {self.session_of(call) for call in answer.calls} if answer and is_edited else set()
            for name in {*map(self.name_of, cell.text.sessions)} - answered if is_edited or not answer else ():
                head = self.head(name)
                self.heads[self.recording, name] = replace(head, left_out=(*head.left_out, cell.text.gist))
            for call in answer.calls if answer else ():
                self.take(call, index, cell.text.gist if is_edited else None)
            if answer and not is_edited and self.has_shown_another(cell, answer):
                self.misshown[index] = cell.text.gist
        return self

    def answer_of(self, cell: Cell, page: Page) -> tuple[Answer | None, bool]:
        """The answer that a cell has here, or else the one that it last had, and whether it was edited since."""
        memo = self.memo
        by_id = [a for a in memo.among(memo.by_cell.get(cell.id)) if a.notebook in self._own] if cell.id else []
        same = [
            *memo.among(memo.by_source.get(cell.text.digest)),
            *(a for a in by_id if not a.source and self._is_spelled_out(a, cell)),
        ]
        if same[1:]:
            same.sort(key=lambda answer: self._distance(answer, cell))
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
        ids = self.memo.by_cell.get(answer.cell, {}) if answer.cell else {}
        if len(ids) < 2:
            return False
        # Where ids follow positions, only the source tells that it was this cell.
        own = (a for a in self.memo.among(ids) if answer.cell == cell.id or a.source == answer.source)
        last = next((a for a in own if a.notebook == answer.notebook), answer)
        return [call.entry for call in last.calls] != [call.entry for call in answer.calls]

    def is_agent_cell(self, cell: Cell) -> bool:
        """Whether it has an answer, or may get one."""
        answers = self.memo.among(self.memo.by_source.get(cell.text.digest))
        return bool(cell.text.sessions) or any(answer.calls for answer in answers)

    def _distance(self, answer: Answer, cell: Cell) -> tuple[bool, ...]:
        """Orders a cell's answers, its own first. It keeps the latest first among equals."""
        entry = self.memo.entries.get(answer.calls[0].entry or "") if answer.calls else None
        number = entry.start.session_id.rpartition(":")[2] if entry else ""
        is_anothers = number.startswith(UNNAMED) and number != f"{UNNAMED}{self.unnamed - 1}"
        is_own = answer.notebook in ([notebook.id for notebook in self._preferred] or [self.notebook.id])
        return not is_own, answer.notebook not in self._own, bool(cell.id) and answer.cell != cell.id, is_anothers

    def fits(self, answer: Answer) -> bool:
        trial = self.copy()
        return all(trial.take(call) for call in answer.calls)

    def _is_spelled_out(self, answer: Answer, cell: Cell) -> bool:
        """Whether the cell still has the very words of an answer whose source was not recorded."""
        entries = ((self.memo.entries.get(call.entry or ""), call) for call in answer.calls)
        return all(
            has_prompt(cell.source, str(entry.asked["text"]))
            if entry and entry.kind == "prompt"
            else has_command(cell.source, entry.label if entry else f"{call.verb} {call.target or ''}")
            for entry, call in entries
        )

    def _last_answered_here(self, cell: Cell, page: Page) -> Answer | None:
        """Where ids cannot be relied on, a cell that stands in the place of one that is gone may be that one."""
        head = self.head(self.name_of(cell.text.sessions[0]))
        entries = (entry for start in head.starts for entry in self.memo.from_(start))
        answers = (a for e in entries for a in self.memo.among(self.memo.by_entry.get(e.id)) if a.notebook in self._own)
        last = next(answers, None)
        return last if last and last.source not in page.sources and last.cell not in page.ids else None


def label_of(entry: Entry) -> str:
    return entry.label if entry.kind == "prompt" else f"%agent {entry.label}"
