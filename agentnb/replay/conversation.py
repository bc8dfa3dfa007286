"""One notebook's conversation: it reads the page, carries out each call's plan, and records the cell's answer."""

import copy
from dataclasses import replace
from typing import NamedTuple

from agentnb.digests import text_digest
from agentnb.harness.run import Run
from agentnb.messages import Json
from agentnb.replay import entries, follow_ups, notices
from agentnb.replay.commands import Command, last_run
from agentnb.replay.continuation import Continuation
from agentnb.replay.memo import Answer, Call, Entry, Notebook, memo_of
from agentnb.replay.names import Names, end_of
from agentnb.replay.page import Cell, Page
from agentnb.replay.place import Perform, Place, Plan, Repeat, Replay, Resume
from agentnb.replay.plan import plan
from agentnb.replay.reading import RUNNER, Head, Reading, label_of
from agentnb.store.sessions import Point, new_id
from agentnb.store.store import Store


class Played(NamedTuple):
    begin: Point
    first: int  # the position of its first event
    end: Point
    run: Run | None
    replayed: bool = False


class Conversation:
    """`turn_to` begins each execution of a cell. One on no page, such as a console's, joins the session's end."""

    def __init__(self, store: Store, notebook_id: str, preferred: list[Notebook]) -> None:
        self.store, self.memo, self._id = store, memo_of(store), notebook_id
        self.names = Names(self.memo, notebook_id)
        self.page: Page | None = None
        self.notices: list[str] = []  # for the next view
        self.place = ""  # of the latest call, in words
        self.entry: Entry | None = None  # of the latest call
        self.replaced: Entry | None = None  # the prompt that the latest call has overwritten
        self._session = ""  # of the latest call
        self._learned: Json = {}  # what a runner has found out about its notebook
        self.above = Reading(self.memo, self.notebook, None, preferred)  # as far as the next call
        self._earlier: Answer | None = None  # the running cell's
        self._answer = Answer("", notebook_id, None, "", False)
        self._recorded = 0  # of its calls. None are while they repeat the earlier answer
        self._last_call: object = None
        self._answered: set[str | None] = set()  # the cells that have made a call in this kernel
        self._left: Reading | None = None  # where an earlier kernel left the page, if this one follows that up

    @property
    def notebook(self) -> Notebook:
        return replace(self.memo.notebooks[self._id], **self._learned)

    @property
    def has_answered(self) -> bool:
        """Whether the running cell has made a call."""
        return bool(self._answer.calls)

    def is_lost(self) -> bool:
        """Whether the log no longer knows the notebook, as when it has been replaced by a new one."""
        return self._id not in self.memo.refresh().notebooks

    def aside(self) -> "Conversation":
        """A conversation for calls from no page, such as a thread's, that begins where the page ends."""
        twin = copy.copy(self)
        twin.notices = []
        twin.turn_to(None, self.above.configured)
        twin.above = twin.above.copy()
        return twin

    def take_notices(self) -> list[str]:
        notices, self.notices = self.notices, []
        return list(dict.fromkeys(notices))

    def continuation(self, run: Run) -> Continuation:
        """The way to go on with the latest call's run, once its cell has ended."""
        end = Point(run.events[-1].session_id, run.events[-1].position + 1)
        return Continuation(
            self.names, self.above.copy(), self._session, self.entry, self.entry.end if self.entry else end
        )

    def note_idle(self, cell: Cell) -> None:
        """Record that a cell ran and made no call, if it would otherwise be taken for an agent cell."""
        memo = self.memo
        answers = [
            *memo.among(memo.by_cell.get(cell.id) if cell.id else None),
            *memo.among(memo.by_source.get(cell.text.digest)),
        ]
        last = next((answer for answer in answers if answer.notebook == self._id), None)
        is_same = last and last.source == cell.text.digest
        if (last and last.calls and (is_same or not last.has_magics)) or (cell.text.sessions and not is_same):
            cell_id = last.cell if last and is_same and cell.id not in memo.by_cell else cell.id
            memo.add(Answer(new_id("answer"), self._id, cell_id, cell.text.digest, False).record(0, ""))

    def starts_again(self, page: Page, configured: str | None, is_prompt: bool) -> bool:
        """Settle whether a page of the order of running is a follow-up. True if it was one, and this cell ends that."""
        top = Reading(self.memo, self.notebook, configured)
        is_new_here = page.index == len(page.cells) - 1 and page.running.id not in self._answered
        if not page.may_follow_up or not is_new_here or (self._answered and not self._left):
            return False
        if follow_ups.is_from_the_top(top, page, is_prompt) and (is_prompt or not self._answered):
            self._left, had_begun, self._answered = None, bool(self._answered), set()
            return had_begun
        self._left = self._left if self._answered else follow_ups.where_it_was_left(top)
        return False

    def _is_remembered(self, head: Head) -> bool:
        return not head.entry or head.entry.id in self.memo.entries

    def turn_to(self, page: Page | None, configured: str | None) -> None:
        if self.page and not page:  # a console works in the session that the page ends in
            self.above = self.below()
        self.page, self._earlier, self._recorded = page, None, 0
        self._answer = self._answer._replace(calls=())
        if page and self._id != RUNNER:  # a runner's page only grows, so it reads on
            top = self._left.copy() if self._left and page.may_follow_up else Reading(self.memo, self.notebook, None)
            top.notebook, top.configured = self.notebook, configured
            self.above = top.read(page, range(page.index))
        self.above.heads = {key: head for key, head in self.above.heads.items() if self._is_remembered(head)}
        self.above.configured = configured
        if page:
            cell = page.running
            self._learned |= self.names.learned_from(cell) if self._id == RUNNER else {}
            self.above.notebook = self.notebook
            self._earlier = self.above.answer_of(cell, page)[0]
            self._answer = Answer(new_id("answer"), self._id, cell.id, cell.text.digest, bool(cell.text.sessions))

    def end_cell(self) -> None:
        """After a cell that ended well. It may have made fewer calls than before, as when its loop has got shorter."""
        if self._earlier and self._earlier.calls[len(self._answer.calls) :] and self._id != RUNNER:
            before = self.below()
            if not self._recorded:
                self.memo.add(self._answer.record(0, ""))
            self._earlier = None
            self._settle(before)

    def below(self) -> Reading:
        """The page read to its end, with the calls that the running cell made last time and has yet to make."""
        rest, made = self.above.copy(), self._answer.calls
        if not self.page:
            return rest
        if self._earlier and self._earlier.calls[: len(made)] == made:
            for call in self._earlier.calls[len(made) :]:
                rest.take(call, self.page.index)
        return rest.read(self.page, range(self.page.index + 1, len(self.page.cells)))

    def end_of(self, name: str) -> Point | None:
        """Where the page leaves a session whose name does not follow it, as under a runner or in a lesson."""
        if not self.page or (self._id != RUNNER and self.names.moves(name, self.above)):
            return None
        rest = self.below()
        head = rest.head(name := rest.session_of(Call("work", name)))
        return head.tip.end if head.tip and not self.names.moves(name, rest) else None

    def last_agent_cell(self) -> str | None:
        """The id of the page's last cell that has or may get an answer. What a click does comes after that."""
        cells = reversed(self.page.cells if self.page else ())
        answered = (
            c
            for c in cells
            if c.text.sessions or any(a.calls for a in self.memo.among(self.memo.by_source.get(c.text.digest)))
        )
        return next((cell.id for cell in answered), None)

    def look(self) -> None:
        """Before a view: a live page may have changed since a cell last ran."""
        if self.page and self.page.origin == "live":
            self.notices += self.names.follow(self.below(), is_whole=True)

    def name_of(self, session: str | None) -> str:
        """The session that a call with this -s works in."""
        return self.above.session_of(Call("work", session, self.above.configured))

    def shared_before(self, session: str | None, prompt: str) -> list[str]:
        """The names that this prompt, or this cell's last, has shared."""
        starts, text = self.above.head(self.name_of(session)).starts, text_digest(prompt)
        own = (self.memo.entries.get(call.entry or "") for call in (self._earlier.calls if self._earlier else ()))
        known = [
            *filter(None, own),
            *(e for start in starts for e in self.memo.from_(start) if e.asked["text"] == text),
        ]
        return [part.removeprefix("share:") for entry in known for part in entry.asked if part.startswith("share:")]

    def read_at(self, session: str | None) -> Point:
        """Where a command that only reads, such as `pull`, finds a session."""
        head = self.above.head(self.name_of(session))
        if self.page:
            self.notices += [*notices.left_out(head), *notices.as_answered(head.stale)]
        self.place = (
            f"As of {notices.quoted(label_of(head.entry))}. {self.page.remark}".strip()
            if self.page and head.entry
            else ""
        )
        return self.point_of(session)

    def point_of(self, session: str | None) -> Point:
        """Where a call in that session would begin."""
        if not self.page:
            return end_of(self.store.sessions, self.name_of(session)) or Point("", 0)
        place = self._place(Call("work", session, self.above.configured))
        return place.taken_in or place.start

    def switch(self, call: Call) -> str:
        """Carry out `use`, `new` or `replay`, and return the session of the cells below."""
        call = self.names.claim(call, self.above, on_a_page=bool(self.page)) if call.verb == "new" else call
        self.above.notebook, before = self.notebook, self.below()
        self.memo.add(*self._noted(call, ""))
        self.above.take(call)
        if call.verb == "new":
            self.names.open(self.name_of(None), self.above)
        self._settle(before)
        return self.name_of(None)

    def play(self, command: Command, call: Call, line: str = "") -> Played:
        """Replay a prompt or a command, go on with it, or do it. `line` is its options as typed."""
        self.place, self.entry, self.replaced, self._session = "", None, None, self.above.session_of(call)
        call = self.names.claim(call, self.above, on_a_page=bool(self.page)) if call.verb == "fork" else call
        if not self.page:
            with command.guard():
                return self._play_at_the_end(command, call)
        before, place, made = self.below(), self._place(call), len(self._answer.calls)
        planned = plan(place, command, line, call.anyway)
        self.place, self._last_call = notices.place_of(place, planned), self._this_call()
        self.notices += notices.about(place, planned, self.names.has_foreign_turns(place.session))
        try:
            entry = self._carry_out(planned, place, command, call, line)
        finally:
            if self._answer.calls[made:]:
                self.above.take(self._answer.calls[made], self.page.index)
                self.entry = self.memo.entries.get(self._answer.calls[made].entry or "")
                self._settle(before)
        if isinstance(planned, Replay):
            return Played(entry.begin, entry.first, entry.end, planned.match.replay(), replayed=True)
        return Played(entry.begin, entry.first, entry.end, entries.run_of(self.store, entry))

    def _carry_out(self, planned: Plan, place: Place, command: Command, call: Call, line: str) -> Entry:
        memo, name = self.memo, call.target or place.session

        def prepare(point: Point) -> str:
            return self.names.prepare(name, point, self.above)

        def records(entry: Entry) -> list[Json]:
            noted = self._noted(call._replace(entry=entry.id), entry.session_id)
            return [*noted, *self.names.records_of(entry, place.session, self.above)]

        if isinstance(planned, Perform):
            last = place.last
            if last and place.answer and last.kind == "prompt" and last.start == place.start:
                is_overwritten = last.asked["text"] != command.parts(planned.begin)["text"]
                is_whole_cell = len(place.answer.calls) == 1 and place.answer.source not in place.page.sources
                self.replaced = last if is_overwritten and is_whole_cell and last.happened else None
            return entries.perform(memo, command, name, place.start, planned.begin, prepare, records, line)
        if isinstance(planned, Repeat):
            entry = replace(planned.entry, label=command.label, asked=command.parts(planned.entry.begin), line=line)
            return entries.extend(memo, entry, command, command.prepare(entry.end), prepare, records)
        entry = planned.match.entry
        if entry.start not in self.above.head(place.session).starts:  # it followed decisions that have left the page
            memo.add((entry := replace(entry, id=new_id("entry"), start=place.start)).record())
        if isinstance(planned, Resume) and command.resume:
            return entries.extend(memo, entry, command, command.resume(entry.end), prepare, records)
        memo.add(*self._noted(call._replace(entry=entry.id), entry.session_id))
        return entry

    def _play_at_the_end(self, command: Command, call: Call) -> Played:
        name, sessions = self.above.session_of(call), self.store.sessions
        self.names.note_base(name, self.above)
        begin = end_of(sessions, name) or Point("", 0)
        if command.kind == "prompt":
            notices.refuse_under_approval(self.store, begin)
        move = command.prepare(begin)
        at = begin if move.fork_at is None else Point(begin.session_id, move.fork_at)
        session_id = self.names.prepare(call.target or name, at, self.above)
        self.above.take(call)
        self._last_call, self.place = None, notices.at_the_end(name, begin.length)
        result = move.do(session_id) if move.do else None
        end = sessions.head(session_id)
        run = (
            result
            if isinstance(result, Run)
            else None
            if command.kind in ("edit", "branch")
            else last_run(self.store, end)
        )
        return Played(begin, at.length, end, run)

    def _place(self, call: Call) -> Place:
        assert self.page
        page, name, made = self.page, self.above.session_of(call), len(self._answer.calls)
        head, had = self.above.head(name), self._earlier.calls[made : made + 1] if self._earlier else ()
        last = self.memo.entries.get(had[0].entry or "") if had else None
        start = head.starts[0] if head.entry or head.is_new else self.names.base_of(name, self.above)
        taken_in = None if self.above.recording else self.names.foreign_end(name, start)
        if taken_in and self.below().head(name).entry not in (head.entry, last):
            taken_in = None

        def is_built_on(entry: Entry) -> bool:
            if not page.is_whole:
                return bool(self.memo.from_(entry.end))
            rest = self.above.copy()
            for later in (call._replace(entry=entry.id), *(self._earlier.calls[made + 1 :] if self._earlier else ())):
                rest.take(later)
            used = rest.read(page, range(page.index + 1, len(page.cells))).used
            return any(other.id in used and other.id not in self.above.used for other in self.memo.from_(entry.end))

        is_repeat = self._last_call == self._this_call() and self._id != RUNNER
        return Place(page, self.above, name, start, taken_in, self._earlier, last, is_repeat, is_built_on)

    def _this_call(self) -> object:
        return self.page and (self.page.running.id or self.page.index, len(self._answer.calls))

    def _noted(self, call: Call, session_id: str) -> list[Json]:
        """Add a call to the running cell's answer. Returns its record, unless the answer is on record already."""
        answer = self._answer = self._answer._replace(calls=(*self._answer.calls, call))
        earlier = self._earlier
        self._answered |= {answer.cell} if self.page else set()
        is_known = earlier and earlier.source == answer.source and earlier.calls[: len(answer.calls)] == answer.calls
        is_latest = earlier and earlier.cell == answer.cell and self.memo.latest_of(self._id, answer.cell, earlier)
        if not self.page or (is_known and not self._recorded and (is_latest or self._id == RUNNER)):
            return []
        kept, self._recorded = self._recorded, len(answer.calls)
        return [answer.record(kept, session_id)]

    def _settle(self, before: Reading) -> None:
        """Name the cells below that have just gone out of date, and point the sessions' names at the page's ends."""
        if self.page:
            after, known = self.below(), {stale.cell for stale in before.stale()}
            newly = [stale for stale in after.stale() if stale.cell > self.page.index and stale.cell not in known]
            self.notices += notices.stale_below(self.store, newly)
            self.notices += self.names.follow(after, self.page.is_whole)
