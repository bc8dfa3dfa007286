"""What a cell says about its place on the page, and why it stops."""

import time
from collections.abc import Sequence

from agentnb.errors import UsageError
from agentnb.replay.commands import last_run
from agentnb.replay.entries import Match, cost_of
from agentnb.replay.names import FOREIGN_LEFT_OUT
from agentnb.replay.place import Perform, Place, Plan, Replay, Resume
from agentnb.replay.reading import Head, Stale, label_of
from agentnb.replay.rule import Verdict, in_words
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.report import Report
from agentnb.views.run import plain_stop
from agentnb.views.text import gist, readable
from agentnb.views.words import dollars
from agentnb.words import plural

MOST_NAMED = 8
WHY = {
    "edited": "has been edited since it was answered",
    "moved": "was answered from another start",
    "follows": "follows that",
}
UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def quoted(label: str) -> str:
    return f"“{gist(label, 60)}”"


def listed(words: Sequence[str]) -> str:
    more = len(words) - MOST_NAMED
    return ", ".join(words[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def cells_of(stale: Sequence[Stale]) -> list[Stale]:
    """The first of each cell's answers."""
    return list({answer.cell: answer for answer in reversed(stale)}.values())[::-1]


def labels_of(stale: Sequence[Stale]) -> str:
    return listed([quoted(cell.label) for cell in cells_of(stale)])


def last_cost(store: Store, stale: Sequence[Stale]) -> str:
    return dollars(cost_of(store, {answer.entry.id: answer.entry for answer in stale if answer.entry}.values()))


def place_of(place: Place, planned: Plan) -> str:
    """The cell that a call continues from, and where the page came from."""
    head = place.above.head(place.session)
    length = (planned.match.entry.start if isinstance(planned, Replay | Resume) else place.start).length
    if head.entry:
        said = f"Continues from {quoted(label_of(head.entry))}."
    elif length:
        said = f"Continues the session {place.session}, from the {plural(length, 'event')} that it had before."
    else:
        said = f"Opens the session {place.session}."
    return f"{said} {place.page.remark}".strip()


def at_the_end(name: str, length: int) -> str:
    return f"Continuing the session {name}, which has {plural(length, 'event')}." if length else ""


def about(place: Place, planned: Plan, has_foreign_turns: bool) -> list[str]:
    """What a call's view says first."""
    head = place.above.head(place.session)
    said = [*left_out(head), *as_answered(head.stale)]
    if isinstance(planned, Replay | Resume):
        return [*said, *about_match(planned.match, isinstance(planned, Resume))]
    if isinstance(planned, Perform):
        said += ["This cell is not in the recording, so it runs live."] if place.above.recording else []
        said += asked_again(planned.verdict)
        if planned.begin == place.taken_in:
            said.append("Takes in what was added to the session from no page, such as by Python.")
        elif has_foreign_turns and not place.above.recording:
            said.append(FOREIGN_LEFT_OUT.format(place.session))
    return said


def left_out(head: Head) -> list[str]:
    cells = listed([*map(quoted, head.left_out)])
    return [f"Left out, as never run or not in this log: {cells}."] if cells else []


def stale_above(store: Store, stale: Sequence[Stale], remark: str) -> UsageError:
    cells = cells_of(stale)
    them = "it" if len(cells) == 1 else "them"
    lines = [
        f"{plural(len(cells), 'cell')} above {'is' if len(cells) == 1 else 'are'} out of date, so nothing was done:",
        *(f"  {quoted(cell.label)} {WHY[cell.why]}" for cell in cells[:MOST_NAMED]),
        *([f"  and {len(cells) - MOST_NAMED:,} more"] if cells[MOST_NAMED:] else []),
        f"Run {them} (last cost: {last_cost(store, stale)}), undo the change, or add --anyway to continue from the"
        " cell above as it was answered.",
        remark,
    ]
    return UsageError(readable("\n".join(filter(None, lines))))


def as_answered(stale: Sequence[Stale]) -> list[str]:
    return [f"Out of date above, and taken as last answered: {labels_of(stale)}."] if stale else []


def stale_below(store: Store, stale: Sequence[Stale]) -> list[str]:
    if not (count := len(cells_of(stale))):
        return []
    cells = f"{plural(count, 'cell')} below {'is' if count == 1 else 'are'}"
    return [f"{cells} now out of date (last cost: {last_cost(store, stale)}): {labels_of(stale)}."]


def refuse_under_approval(store: Store, at: Point) -> None:
    """A new prompt would cancel the call."""
    if (run := last_run(store, at)) and run.reason != "superseded" and run.approvals:
        _, *waiting = plain_stop(Report(run.outline()))
        raise UsageError(readable("\n".join(["A call above waits for your approval, so nothing was asked.", *waiting])))


def asked_again(verdict: Verdict | None) -> list[str]:
    changes = listed([*map(in_words, [*verdict.differs, *verdict.changed])]) if verdict else ""
    return [f"Changed since it was last answered: {changes}."] if changes else []


def about_match(match: Match, resumes: bool) -> list[str]:
    notices = []
    if changed := listed([*map(in_words, match.verdict.changed)]):
        why = "An approval is never repeated" if match.entry.kind == "decision" else "Its earlier calls stand"
        notices.append(f"Changed since this run: {changed}. {why}; %agent retry starts it afresh.")
    if not resumes and (unchecked := listed(match.verdict.unchecked)):
        age = f"Answered {age_of(match.run.events[-1].timestamp or 0)}. " if match.run else ""
        notices.append(f"{age}Not checked: {unchecked}.")
    return notices


def age_of(timestamp: float) -> str:
    seconds = time.time() - timestamp
    ages = (f"{plural(int(seconds // length), unit)} ago" for unit, length in UNITS if seconds >= length)
    return next(ages, "less than a minute ago")
