"""Positions and ranges as users type them, checked against a history and made into edits."""

import operator
import re
from collections.abc import Sequence
from typing import Literal

from agentnb import events as ev
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Item, covered
from agentnb.errors import OutOfRange, UsageError

RANGE = re.compile(r"(-?\d{1,18})?\s*(:)?\s*(-?\d{1,18})?", re.ASCII)
NOT_THE_USERS = ("trim", "arguments")  # edits that a plain undo passes over
Selecting = Literal["slice", "drop", "restore", "pin", "unpin"]
Selection = str | int | slice | range | Sequence[int]


def valid_positions(last: int) -> str:
    return f"positions run from 0 to {last}" if last >= 0 else "the session has no events yet"


def position_in(length: int, position: int, *, or_end: bool = False) -> int:
    """Count `position` from the start. With `or_end`, the place after the last event counts too."""
    try:
        position = operator.index(position)
    except TypeError:
        raise UsageError(
            f"A position is a whole number, not {position!r:.40}: {valid_positions(length - 1)}."
        ) from None
    last = length if or_end else length - 1
    if not -length <= position <= last:
        raise OutOfRange(f"Position {position} is out of range: {valid_positions(last)}.")
    return position + length if position < 0 else position


def ranges_in(length: int, selection: Selection) -> list[list[int]]:
    """Read `"0:4,7,20:"` as half-open ranges."""
    if isinstance(selection, slice) and selection.step in (None, 1):
        selection = ":".join("" if bound is None else str(bound) for bound in (selection.start, selection.stop))
    elif isinstance(selection, range | list | tuple):
        selection = ",".join(map(str, selection))
    ranges = []
    for part in str(selection).split(","):
        found = RANGE.fullmatch(part.strip())
        if not found or not (found[2] or (found[1] and not found[3])):
            raise UsageError(
                f"{part.strip()!r:.40} is not a range. Write, say, 0:4,7,20: ({valid_positions(length - 1)})."
            )
        if not found[2]:
            start = position_in(length, int(found[1]))
            ranges.append([start, start + 1])
            continue
        start = position_in(length, int(found[1] or 0), or_end=True)
        stop = position_in(length, int(found[3] or length), or_end=True)
        if start > stop:
            raise UsageError(f"The range {part.strip()} ends before it starts: {valid_positions(length - 1)}.")
        ranges.append([start, stop])
    return ranges


def positions_named(selection: str, most: int = 100_000) -> list[int]:
    """List the positions that `"0:4,7,20:"` names by number. One that counts from the end names none."""
    named: list[int] = []
    for found in filter(None, (RANGE.fullmatch(part.strip()) for part in selection.split(","))):
        start, stop = (int(bound) if bound else None for bound in (found[1], found[3]))
        if stop is not None and min(start or 0, stop) >= 0:
            named += range(start or 0, stop)[:most]
        elif start is not None and start >= 0:
            named.append(start)
    return named


def items_of(events: Sequence[ev.Event]) -> list[Item]:
    return [item for turn in Transcript.of(events).turns for item in turn.items]


def listed(positions: Sequence[int]) -> str:
    return ("…, " if len(positions) > 12 else "") + ", ".join(map(str, positions[-12:])) if positions else "none"


def select(operation: Selecting, events: Sequence[ev.Event], chosen: Selection) -> ev.ContextEdited:
    ranges = ranges_in(len(events), chosen)
    if operation != "slice":
        items = items_of(events)
        if covered(ranges, len(events)).isdisjoint(at for item in items for at in (item.position, item.opened_at)):
            positions = listed([item.position for item in items])
            raise UsageError(
                f"There is no prompt, reply or result at {chosen}. Those are at: {positions}. To take back an edit or "
                "a summary, use undo."
            )
    return ev.ContextEdited(operation, ranges)


def rewrite(events: Sequence[ev.Event], position: int, text: str) -> ev.ContextEdited:
    position = position_in(len(events), position)
    editable = [item for item in items_of(events) if item.event.kind != "model_reminded"]
    target = next((item for item in editable if position in (item.position, item.opened_at)), None)
    if not target:
        positions = listed([item.position for item in editable])
        raise UsageError(f"Position {position} is no prompt, reply or tool result. Those are at: {positions}.")
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"Give the text to put at position {position}. To leave it out, use drop.")
    return ev.ContextEdited("edit", target=target.position, text=text)


def opening_at(events: Sequence[ev.Event], position: int | None) -> ev.Event:
    """Find the start of the run, step or tool call that `position` belongs to. With no position, of the last run."""
    prompts = list(filter(ev.is_prompt, events))
    if position is None:
        if not prompts:
            raise UsageError("This session has no run to retry.")
        return prompts[-1]
    event = events[position_in(len(events), position)]
    body = event.body
    if isinstance(body, ev.StepEnd):
        return events[body.started]
    if isinstance(body, ev.Stop):
        return [prompt for prompt in prompts if prompt.position < event.position][-1]
    if isinstance(body, ev.ToolCompleted | ev.ToolFailed | ev.ApprovalDecided):
        same_call = [e for e in events if getattr(e.body, "tool_call_id", None) == body.tool_call_id]
        return next((e for e in same_call if e.kind == "tool_started"), same_call[0])
    if isinstance(body, ev.RunStarted | ev.StepStarted | ev.ToolStarted | ev.ApprovalRequested):
        return event
    positions = listed([e.position for e in events if e.kind.endswith("_started")])
    raise UsageError(f"Position {event.position} is no run, step or tool call. Those start at: {positions}.")


def undo(events: Sequence[ev.Event], position: int | None) -> ev.ContextEdited:
    """Make the edit that takes back the one at `position`, or else the user's latest."""
    edits = Transcript.of(events).edits
    if position is None:
        chosen = [edit for edit in edits if edit.payload["operation"] not in NOT_THE_USERS]
    else:
        chosen = [edit for edit in edits if edit.position == position_in(len(events), position)]
    if not chosen:
        raise UsageError(
            f"There is no such edit to undo. Those in force are at: {listed([e.position for e in edits])}."
        )
    return ev.ContextEdited("undo", target=chosen[-1].position)
