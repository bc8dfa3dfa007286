"""What a prompt or a command does at its place on the page: stop, replay, go on, or be done anew. It writes nothing."""

from agentnb.errors import UsageError
from agentnb.replay import entries, lessons, notices, positions
from agentnb.replay.commands import Command, last_run
from agentnb.replay.entries import Match
from agentnb.replay.names import is_prefix
from agentnb.replay.page import NO_PAGE, Page
from agentnb.replay.place import Perform, Place, Plan, Repeat, Replay, Resume
from agentnb.replay.reading import RUNNER
from agentnb.replay.records import Answer, Entry
from agentnb.store.sessions import Point


def plan(place: Place, command: Command, line: str, anyway: bool) -> Plan:
    memo, state = place.above.memo, place.above.state_of(place.session)
    if state.stale and not anyway:
        raise notices.stale_above(memo, state.stale, place.page.remark)
    here = place.last if place.last and place.last.start in state.starts else None
    if here and place.is_repeat and is_repeatable(place, command, here, line):
        return Repeat(here)

    starts = with_decisions(place, state.starts) if command.decisions else state.starts
    candidates = (here, *(entry for start in starts for entry in memo.starting_at(start)))
    known = [entry for entry in candidates if entry and not place.above.is_used_above(entry)]
    written = place.above.written(place.session)
    match = entries.find_match(memo, command, known, written)
    if isinstance(match, Match):
        if not entries.is_broken(match.run) or lessons.is_recorded(match.entry) or place.is_built_on(match.entry):
            return Replay(match)
        # Another front end, or a copy of the notebook, may have finished the run.
        end = match.entry.end
        further = (entry for entry in known if entry.end != end and is_prefix(memo.store.sessions, end, entry.end))
        finished = entries.find_match(memo, command, further, written)
        if isinstance(finished, Match) and not entries.is_broken(finished.run):
            return Replay(finished)
        return Resume(match)

    if command.decisions:
        begin = next((at for at in (place.foreign_end, *starts) if at and waits(place, command, at)), place.start)
    elif here and here.kind != "decision" and here.start == place.start:
        begin = place.foreign_end or here.begin
    else:
        begin = place.foreign_end or place.start
    check_can_perform(place, command, begin, line, anyway)
    return Perform(begin, match.verdict)


def is_repeatable(place: Place, command: Command, entry: Entry, line: str) -> bool:
    """Whether `step` or `retry` goes on from where it ended. A decision does if its call waits there."""
    run = entries.run_of(place.above.memo.store, entry)
    if not run or entry.kind != command.kind or lessons.next_recorded(place.above, place.session, [entry.end]):
        return False
    if command.kind == "retry":
        return entry.line == line and not entries.is_broken(run)
    if command.decisions:
        return waits(place, command, entry.end)
    return command.kind == "step" and run.status != "completed"


def with_decisions(place: Place, starts: tuple[Point, ...]) -> list[Point]:
    """List these starts, and where decisions led from them. People edit one cell to approve call after call."""
    memo, reached = place.above.memo, list(starts)
    for start in reached:
        decided = (entry for entry in memo.starting_at(start) if entry.kind == "decision" and entry.happened)
        reached += [entry.end for entry in decided if entry.end not in reached]
    return reached


def waits(place: Place, command: Command, at: Point) -> bool:
    run = last_run(place.above.memo.store, at)
    return run is not None and any(call["tool_call_id"] in command.decisions for call in run.approvals)


def has_approved(place: Place, command: Command) -> bool:
    """Whether this may be the cell that let the call run before. A saved cell must never do that twice."""
    memo = place.above.memo
    approvals = [e for e in memo.entries.values() if (e.kind, e.label) == (command.kind, command.label) and e.happened]
    answers = (answer for entry in approvals for answer in memo.answers_with(entry.id))
    return place.page is not NO_PAGE and not all(is_another_cell(answer, place.page) for answer in answers)


def is_another_cell(answer: Answer, page: Page) -> bool:
    """Whether the ids prove that it is not the running cell's."""
    are_sure = page.origin == "live" or answer.cell in page.ids
    return bool(page.running.id and answer.cell and answer.cell != page.running.id and are_sure)


def check_can_perform(place: Place, command: Command, begin: Point, line: str, anyway: bool) -> None:
    """Raise `UsageError` if doing the command anew would be wrong."""
    above, page, last, store = place.above, place.page, place.last, place.above.memo.store
    state = above.state_of(place.session)
    if recorded := lessons.next_recorded(above, place.session, state.starts):
        raise lessons.mismatch(above, command, recorded)
    is_first = not (state.is_new or state.entry)
    if page.is_guessed and is_first and (begin.length or any(map(above.memo.starting_at, state.starts))):
        raise UsageError("This cell is not in the saved notebook, so its place is unknown. Save, and run it again.")
    if command.kind == "prompt" and (run := last_run(store, begin)) and run.approvals:
        raise notices.under_approval(run)
    if any(decision.approved for decision in command.decisions.values()) and has_approved(place, command):
        raise UsageError("This cell approved that call on another branch. To allow it again, use a new cell.")
    if not (last and place.answer and last.label == command.label and last.line in (line, "")):
        return
    if is_another_cell(place.answer, page):
        return
    if command.positions and last.begin != begin and not anyway:
        then, now = store.read(last.begin), store.read(begin)
        # A runner cannot tell whose cell it was.
        is_own = above.notebook.id != RUNNER or positions.share_a_prompt(then, now)
        if is_own and (shift := positions.shifted(then, now, command.positions)):
            raise UsageError(f"{shift} Nothing was done. Correct the command, or add --anyway.")
