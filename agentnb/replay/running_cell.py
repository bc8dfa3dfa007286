"""One execution of a cell: it carries out each call's plan, and records the calls as the cell's answer."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from agentnb.harness.run import Run
from agentnb.replay import entries, notices
from agentnb.replay.commands import Command
from agentnb.replay.continuation import Continuation
from agentnb.replay.names import SessionNames, end_of
from agentnb.replay.page import NO_PAGE, Page
from agentnb.replay.place import Perform, Place, Plan, Repeat, Replay, Resume
from agentnb.replay.plan import plan
from agentnb.replay.reading import RUNNER, PageReader, SessionState
from agentnb.replay.records import Answer, Answered, Call, Entry, MemoRecord
from agentnb.store.sessions import Point, new_id
from agentnb.support.digests import text_digest


class Played(NamedTuple):
    entry: Entry
    run: Run | None
    replayed: bool


class RunningCell:
    def __init__(self, page: Page, above: PageReader, names: SessionNames, last_call: object = None) -> None:
        self.page, self.above = page, above  # which has read as far as the cell's next call
        self.last_call = last_call  # the kernel's, to tell one that comes straight after itself
        self.notices: list[str] = []  # for the next view
        self.place = ""  # of the latest call, in words
        self.replaced: Entry | None = None  # the prompt that the latest call has overwritten
        self._memo, self._names, self._is_on_a_page = above.memo, names, page is not NO_PAGE
        cell = page.running
        self._earlier = above.answer_of(cell, page)[0] if self._is_on_a_page else None
        self._answer = Answer(new_id("answer"), above.notebook.id, cell.id, cell.text.digest, bool(cell.text.sessions))
        self._followed: dict[str, Entry] = {}  # the tips that it has already moved names to
        self._named: set[int] = set()  # the cells below that it has said are out of date
        self._recorded = 0  # of its calls. None are while they repeat the earlier answer

    @property
    def has_answered(self) -> bool:
        return bool(self._answer.calls)

    @property
    def _shows_earlier(self) -> bool:
        """Whether the answer that it was found to have is the one that it last gave."""
        return not (self._earlier and self.above.has_shown_another(self.page.running, self._earlier))

    def take_notices(self) -> list[str]:
        said, self.notices = self.notices, []
        return list(dict.fromkeys(said))

    # Looking

    def name_of(self, session: str | None) -> str:
        """Name the session that a call with this -s works in."""
        return self.above.name_of(session)

    def below(self) -> PageReader:
        """Read the page to its end, with the calls that this cell made last time and has yet to make."""
        return self._read_on(self.above, self._yet_to_make())

    def _yet_to_make(self) -> tuple[Call, ...]:
        made, earlier = self._answer.calls, self._earlier.calls if self._earlier else ()
        return earlier[len(made) :] if earlier[: len(made)] == made else ()

    def _read_on(self, above: PageReader, calls: tuple[Call, ...]) -> PageReader:
        reader, page = above.copy(), self.page
        for call in calls:
            reader.apply(call, page.index)
        return reader.read(page, range(page.index + 1, len(page.cells)))

    def look(self) -> None:
        """Bring the sessions' names up to date before a view, since the page may have changed since a cell last ran."""
        if self.page.is_whole:
            self.notices += self._names.move_to_tips(self.below(), True, {})

    def end_of(self, name: str) -> Point | None:
        """Find where the page leaves a session whose name does not follow it, as under a runner or in a lesson."""
        name = self.name_of(name)
        tip = None if self._names.follows_page(name, self.above) else self.below().state_of(name).tip
        return tip.end if tip else None

    def point_of(self, session: str | None) -> Point:
        """Find where a call in that session would begin."""
        place = self._place(Call("work", session, self.above.configured))
        return place.foreign_end or place.start

    def read_at(self, session: str | None) -> Point:
        """Find `point_of` for a command that only reads, and note what there is to say of it."""
        point, state = self.point_of(session), self.above.state_of(self.name_of(session))
        self.notices += notices.about_cells_above(self.above, state)
        self.place = notices.as_of(state, self.page)
        return point

    def shared_before(self, session: str | None, prompt: str) -> list[str]:
        """List the names that this prompt, or this cell, has shared."""
        starts, text = self.above.state_of(self.name_of(session)).starts, text_digest(prompt)
        own = (self._memo.entries.get(call.entry or "") for call in (self._earlier.calls if self._earlier else ()))
        alike = (entry for start in starts for entry in self._memo.starting_at(start) if entry.asked["text"] == text)
        parts = (part for entry in (*filter(None, own), *alike) for part in entry.asked)
        return [part.removeprefix("share:") for part in parts if part.startswith("share:")]

    # Calling

    def switch(self, call: Call) -> str:
        """Carry out `use`, `new` or `replay`, and return the session of the cells below."""
        call = self._names.check_new_name(call, self.above, self._is_on_a_page)
        before = None if self._yet_to_make()[:1] == (call,) else self.below()
        records, self.last_call = self._add_call(call, ""), None
        self._memo.add(*records)
        self.above.apply(call)
        if call.verb == "new":
            self._names.open(self.name_of(None), self.above)
        self._update_below(before)
        return self.name_of(None)

    def play(self, command: Command, call: Call, line: str, on_work: Callable[[], None]) -> Played:
        """Replay a prompt or a command, go on with it, or do it. `line` is its options as typed."""
        self.place, self.replaced = "", None
        call, made = self._names.check_new_name(call, self.above, self._is_on_a_page), len(self._answer.calls)
        place = self._place(call, command.kind == "prompt")
        planned = plan(place, command, line, call.anyway)
        is_as_before = isinstance(planned, Replay) and planned.match.entry == place.last and self._shows_earlier
        before = None if is_as_before else self.below()
        self.place, self.last_call = notices.place_of(place, planned), self._this_call()
        self.notices += notices.about(place, planned, self._names.has_foreign_turns(place.session))
        self.replaced = overwritten(place, command) if isinstance(planned, Perform) else None
        if not isinstance(planned, Replay):
            on_work()
        try:
            entry = self._carry_out(planned, place, command, call, line)
        finally:
            for noted in self._answer.calls[made : made + 1]:
                self.above.apply(noted, self.page.index)
                self._update_below(before, None if isinstance(planned, Replay) else call.target or place.session)
        if isinstance(planned, Replay):
            return Played(entry, planned.match.replay(), replayed=True)
        self.notices += notices.unmade_changes(place.above, entry)
        return Played(entry, entries.run_of(self._memo.store, entry), replayed=False)

    def continuation(self) -> Continuation | None:
        """Return the way for a button to go on with the latest call's run, if it stands where that left it."""
        entry = self.above.used.get(self._answer.calls[-1].entry or "") if self._answer.calls else None
        continuation = Continuation(self._names, self.above.copy(), entry) if entry else None
        return continuation if continuation and continuation.is_open() else None

    def end(self) -> None:
        """Finish the cell's answer. It may have made fewer calls than before, as when its loop has got shorter."""
        if self._earlier and self._earlier.calls[len(self._answer.calls) :]:
            before, self._earlier = self.below(), None
            if not self._recorded:
                self._memo.add(Answered(self._answer))
            self._update_below(before)

    def _place(self, call: Call, is_prompt: bool = False) -> Place:
        above, name, made = self.above, self.above.session_of(call), len(self._answer.calls)
        if not self._is_on_a_page and self._names.follows_page(name, above):
            end = end_of(self._memo.store.sessions, name)
            start = end if end and end.length else above.notebook.label(name)
            above.states[None, name] = SessionState((start,), is_new=True)
        state, earlier = above.state_of(name), self._earlier.calls[made:] if self._earlier else ()
        last = self._memo.entries.get(earlier[0].entry or "") if earlier else None
        start = state.starts[0] if state.entry or state.is_new else self._names.base_of(name, above)
        # A kernel that sees no cell above starts a prompt from the top, as Run All needs. A command is no use there.
        if not (state.entry or state.is_new or above.recording) and (call.anyway or not is_prompt):
            start = above.earlier_ends.get(name, start)
        foreign_end = self._names.foreign_end(name, start) if self._is_on_a_page and not above.recording else None
        if foreign_end and self.below().state_of(name).entry not in (state.entry, last):
            foreign_end = None

        def is_built_on(entry: Entry) -> bool:
            later = self._memo.starting_at(entry.end)
            used = self._read_on(above, (call._replace(entry=entry.id), *earlier[1:])).used
            return any(not self.page.is_whole or (other.id in used and other.id not in above.used) for other in later)

        is_repeat = self.last_call == self._this_call() and above.notebook.id != RUNNER
        return Place(self.page, above, name, start, foreign_end, self._earlier, last, is_repeat, is_built_on)

    def _this_call(self) -> object:
        return self.page.running.id or self.page.index, len(self._answer.calls)

    def _carry_out(self, planned: Plan, place: Place, command: Command, call: Call, line: str) -> Entry:
        memo, name = self._memo, call.target or place.session

        def session_at(point: Point) -> str:
            return self._names.session_at(name, point, self.above)

        def records(entry: Entry) -> list[MemoRecord]:
            noted = self._add_call(call._replace(entry=entry.id), entry.session_id)
            return [*noted, *self._names.records_of(entry, place.session, self.above, self._is_on_a_page)]

        hooks = entries.EntryHooks(session_at, records, self.above.written(place.session))
        if isinstance(planned, Perform):
            return entries.perform(memo, command, name, place.start, planned.begin, hooks, line)
        if isinstance(planned, Repeat):
            again = replace(planned.entry, label=command.label, asked=command.parts(planned.entry.begin), line=line)
            return entries.extend(memo, replace(again, session=name), command.prepare(again.end), hooks)
        entry = planned.match.entry
        # It may have followed decisions that have left the page.
        if entry.start not in self.above.state_of(place.session).starts:
            memo.add(entry := replace(entry, id=new_id("entry"), start=place.start))
        if isinstance(planned, Resume) and command.resume:
            return entries.extend(memo, replace(entry, session=name), command.resume(entry.end), hooks)
        if not self._is_on_a_page and self._names.follows_page(name, self.above):
            session_at(entry.end)
        memo.add(*self._add_call(call._replace(entry=entry.id), entry.session_id))
        return entry

    def _add_call(self, call: Call, session_id: str) -> list[MemoRecord]:
        """Add a call to the cell's answer. Returns its record, unless the answer is on record already."""
        answer = self._answer = self._answer._replace(calls=(*self._answer.calls, call))
        if (earlier := self._earlier) and not self._recorded:
            is_same = earlier.source == answer.source and earlier.calls[: len(answer.calls)] == answer.calls
            if is_same and (answer.notebook == RUNNER or self._memo.is_latest(earlier, answer)):
                return []
        kept, self._recorded = self._recorded, len(answer.calls)
        return [Answered(answer._replace(calls=answer.calls[kept:]), session_id, kept)]

    def _update_below(self, before: PageReader | None, worked_in: str | None = None) -> None:
        """Name the cells below that this call leaves out of date, and point the sessions' names at the page's ends."""
        if not self._is_on_a_page or (not before and self._yet_to_make()):  # a loop that replays settles at its end
            return
        after = self.below()
        if before:
            own = after.states.get((self.above.recording, worked_in or ""), SessionState(())).stale
            known = {stale.cell for stale in before.stale()} - {stale.cell for stale in own} | self._named
            newly = [stale for stale in after.stale() if stale.cell > self.page.index and stale.cell not in known]
            self._named |= {stale.cell for stale in newly}
            self.notices += notices.stale_below(self._memo, newly)
            below = {
                n: label for n, label in after.outdated_outputs.items() if n > self.page.index and n not in self._named
            }
            self._named |= below.keys()
            self.notices += notices.about_outputs([*below.values()], "below")
        self.notices += self._names.move_to_tips(after, self.page.is_whole, self._followed)


def overwritten(place: Place, command: Command) -> Entry | None:
    """Find the prompt that the cell had before, if it had only that one and no other cell has it now."""
    last, answer = place.last, place.answer
    if not (last and answer and last.kind == command.kind == "prompt" and last.start == place.start and last.happened):
        return None
    is_gone = len(answer.calls) == 1 and answer.source not in place.page.sources
    return last if is_gone and last.asked["text"] != text_digest(command.text) else None
