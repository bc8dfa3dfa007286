"""What a cell says about its place on the page, and why it stops."""

from collections.abc import Sequence

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.replay.entries import Match
from agentnb.replay.memo import Memo
from agentnb.replay.names import FOREIGN_LEFT_OUT
from agentnb.replay.page import NO_PAGE, Page
from agentnb.replay.place import Perform, Place, Plan, Replay, Resume
from agentnb.replay.reading import PageReader, SessionState, Stale, label_of
from agentnb.replay.reads import is_outside
from agentnb.replay.records import Entry
from agentnb.replay.rule import Verdict, in_words
from agentnb.state.run_state import total_cost
from agentnb.support.words import first_few, listed, plural
from agentnb.views.formatting import dollars, not_checked
from agentnb.views.report import Report
from agentnb.views.run import plain_stop
from agentnb.views.text import gist, readable, sentence

WHY = {
    "edited": "has been edited since it was answered",
    "moved": "was answered from another start",
    "follows": "follows that",
}
NOT_IN_THIS_KERNEL = (
    "The session's earlier answers are left out, as their cells have not run in this kernel. To follow them up, run"
    " them first, which is free, or add --anyway."
)


def quoted(label: str) -> str:
    return f"“{gist(label, 60)}”"


def cells_of(stale: Sequence[Stale]) -> list[Stale]:
    """Keep the first of each cell's answers."""
    return list({answer.cell: answer for answer in reversed(stale)}.values())[::-1]


def labels_of(stale: Sequence[Stale]) -> str:
    return listed([quoted(cell.label) for cell in cells_of(stale)])


def last_cost(memo: Memo, stale: Sequence[Stale]) -> str:
    costs = [*map(memo.cost_of, {answer.entry.id: answer.entry for answer in stale if answer.entry}.values())]
    return dollars(total_cost(costs))


def place_of(place: Place, planned: Plan) -> str:
    """Say which cell a call continues from, and where the page came from."""
    state = place.above.state_of(place.session)
    length = (planned.match.entry.start if isinstance(planned, Replay | Resume) else place.start).length
    if place.page is NO_PAGE and not place.above.recording:
        said = f"Continues from the end of the session {place.session}." if length else ""
    elif state.entry:
        said = sentence(f"Continues from {quoted(label_of(state.entry))}")
    elif length:
        said = f"Continues the session {place.session}, from the {plural(length, 'event')} that it had."
    else:
        said = f"Opens the session {place.session}."
    return f"{said} {place.page.remark}".strip()


def about(place: Place, planned: Plan, has_foreign_turns: bool) -> list[str]:
    """List the notices that a call's view begins with."""
    state = place.above.state_of(place.session)
    said = about_cells_above(place.above, state)
    if isinstance(planned, Replay | Resume):
        return [*said, *about_match(planned.match, isinstance(planned, Resume))]
    if isinstance(planned, Perform):
        said += ["This cell is not in the recording, so it runs live."] if place.above.recording else []
        is_from_the_top = not state.entry and place.above.earlier_ends.get(place.session, place.start) != place.start
        if is_from_the_top and not (place.last or place.above.recording or state.is_new):
            said.append(NOT_IN_THIS_KERNEL)
        said += asked_again(planned.verdict)
        if planned.begin == place.foreign_end:
            said.append("Takes in what was added to the session from no page, such as by Python.")
        elif has_foreign_turns and not place.above.recording and place.page is not NO_PAGE:
            said.append(FOREIGN_LEFT_OUT.format(place.session))
    return said


def about_cells_above(above: PageReader, state: SessionState) -> list[str]:
    """Name the cells above that do not count as they stand."""
    left_out = f"Left out, as never run or not in this log: {listed([*map(quoted, state.left_out)])}."
    as_answered = sentence(f"Out of date above, and taken as last answered: {labels_of(state.stale)}")
    said = [text for text, cells in ((left_out, state.left_out), (as_answered, state.stale)) if cells]
    return [*said, *about_outputs([*above.outdated_outputs.values()], "above")]


def about_outputs(labels: Sequence[str], where: str) -> list[str]:
    """Name the cells whose outputs are not the answers that now count."""
    cells = listed([*map(quoted, labels)])
    return [f"An earlier answer now counts for {cells}, {where}. To see it, run that again, for free."] if cells else []


def as_of(state: SessionState, page: Page) -> str:
    return f"{sentence(f'As of {quoted(label_of(state.entry))}')} {page.remark}".strip() if state.entry else ""


def stale_above(memo: Memo, stale: Sequence[Stale], remark: str) -> UsageError:
    cells = cells_of(stale)
    them = "it" if len(cells) == 1 else "them"
    lines = [
        f"{plural(len(cells), 'cell')} above {'is' if len(cells) == 1 else 'are'} out of date, so nothing was done:",
        *(f"  {line}" for line in first_few([f"{quoted(cell.label)} {WHY[cell.why]}" for cell in cells])),
        f"Run {them} (last cost: {last_cost(memo, stale)}), undo the change, or add --anyway to continue from the"
        " cell above as it was answered.",
        remark,
    ]
    return UsageError(readable("\n".join(filter(None, lines))))


def stale_below(memo: Memo, stale: Sequence[Stale]) -> list[str]:
    if not (count := len(cells_of(stale))):
        return []
    cells = f"{plural(count, 'cell')} below {'is' if count == 1 else 'are'}"
    return [sentence(f"{cells} now out of date (last cost: {last_cost(memo, stale)}): {labels_of(stale)}")]


def unmade_changes(above: PageReader, entry: Entry) -> list[str]:
    """Warn of variables that a run saw without the changes that tools above once made, since replays skip those."""
    skipped = (part for writer in above.writers if writer.id not in above.memo.in_effect for part in writer.left)
    read = dict.fromkeys(in_words(part) for part in skipped if not is_outside(part) and part in entry.reads.values)
    return [f"This run saw {listed([*read])} without the changes that replayed runs above once made."] if read else []


def under_approval(run: Run) -> UsageError:
    _, *waiting = plain_stop(Report(run.trace()))
    return UsageError(readable("\n".join(["A call above waits for your approval, so nothing was asked.", *waiting])))


def asked_again(verdict: Verdict | None) -> list[str]:
    changes = listed([*map(in_words, [*verdict.differs, *verdict.changed])]) if verdict else ""
    return [f"Changed since it was last answered: {changes}."] if changes else []


def about_match(match: Match, resumes: bool) -> list[str]:
    notices = []
    if changed := listed([*map(in_words, match.verdict.changed)]):
        why = "An approval is never repeated" if match.entry.kind == "decision" else "Its earlier calls stand"
        notices.append(f"Changed since this run: {changed}. {why}; %agent retry starts it afresh.")
    answered_at = match.run.events[-1].timestamp if match.run else None
    return notices if resumes else [*notices, *not_checked(match.verdict.unchecked, answered_at)]
