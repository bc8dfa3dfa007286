"""What it takes to do a run, a step or a tool call again."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from agentnb import events as ev
from agentnb.context.edits import listed, opening_at
from agentnb.context.transcript import Transcript
from agentnb.errors import UsageError, require
from agentnb.messages import Json
from agentnb.state.progress import Progress


@dataclass(frozen=True)
class Retry:
    position: int  # where to fork
    started: ev.RunStarted
    is_whole_run: bool
    edits: list[ev.ContextEdited]  # those that the user has just made, and is retrying to see the effect of
    kept_results: list[ev.Event]  # how the other calls of its step ended, so that they are not made twice

    @classmethod
    def of(cls, events: Sequence[ev.Event], position: int | None, input: Json | None = None) -> "Retry":
        """Plan a retry. With `input`, it is of a tool call, which gets those arguments instead."""
        opening = opening_at(events, position)
        at, started = opening.position, Progress.of(events[: opening.position + 1]).started
        last_work = max(event.position for event in events if event.run_id)
        latest = [e.body for e in Transcript.of(events).edits if e.position > last_work and e.position > at]
        undone = (e.body for e in events[last_work:] if isinstance(e.body, ev.ContextEdited))
        edits = [edit for edit in undone if edit.operation == "undo" and (edit.target or 0) < at]
        for edit in latest:
            assert isinstance(edit, ev.ContextEdited)
            ranges = [[start, min(stop, at)] for start, stop in edit.ranges if start < at]
            if edit.operation == "edit" and edit.target == at and edit.text:
                started = started._replace(prompt=edit.text)
            elif edit.operation == "edit" and (edit.target or 0) < at:
                edits.append(edit)
            elif edit.operation == "slice" or (ranges and edit.operation not in ("compact", "trim")):
                edits.append(edit._replace(ranges=ranges))
        if input is not None:
            edits.append(other_arguments(opening, events, input))
        is_whole_run = opening.kind == "run_started" and not started.continues_run_id
        started = started._replace(parent_run_id=None, parent_tool_call_id=None, child_key=None)
        return cls(at, started, is_whole_run, edits, siblings_of(opening, events))


def other_arguments(opening: ev.Event, events: Sequence[ev.Event], input: Json) -> ev.ContextEdited:
    require(input, dict, "input= takes a dict of the call's arguments")
    if not isinstance(call := opening.body, ev.ToolStarted | ev.ApprovalRequested):
        calls = listed([event.position for event in events if event.kind == "tool_started"])
        raise UsageError(f"input= is for a tool call, and position {opening.position} is none. Calls are at: {calls}.")
    try:
        input = json.loads(json.dumps(input, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"input= must be JSON data: {error}.") from None
    reply = Progress.of(events[: opening.position]).reply_position
    return ev.ContextEdited("arguments", target=reply, slot=call.slot, input=input)


def siblings_of(opening: ev.Event, events: Sequence[ev.Event]) -> list[ev.Event]:
    """Find how the step's other calls ended, except those that built on this one in the sandbox or in the state."""
    if not isinstance(call := opening.body, ev.ToolStarted | ev.ApprovalRequested):
        return []
    same_step = itertools.takewhile(lambda event: event.kind != "step_started", events[opening.position :])
    closings = [(event, event.body) for event in same_step if isinstance(event.body, ev.CallEnd)]
    in_sandbox = call.name in ("python", "bash")
    used_state = any(body.slot == call.slot and body.changes is not None for _, body in closings)

    def builds_on_it(body: ev.CallEnd) -> bool:
        return bool(in_sandbox and body.sandbox) or (used_state and body.slot > call.slot and body.changes is not None)

    return [
        event
        for event, body in closings
        if body.slot != call.slot and not getattr(body, "again", False) and not builds_on_it(body)
    ]
