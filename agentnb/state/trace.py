"""A run as spans, with the runs that it started: what timelines, trees and totals are made from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, Literal

from agentnb import events as ev
from agentnb.messages import Json
from agentnb.state.run_state import RunState, RunStatus, Sequel, Spending, is_paid

CallStatus = Literal["running", "waiting", "paused", "completed"] | ev.CallOutcome


@dataclass(slots=True)
class Standing:
    """What a span's status needs of its run, which the two share.

    A span that held its trace would make a cycle, and each trace's outputs would stay in memory until a collection.
    """

    is_live: bool = False
    sequel: Sequel | None = None
    waiting: dict[str, Json] = field(default_factory=dict)


def in_standing(name: str) -> Any:
    """Make an attribute that a trace keeps in its `Standing`."""
    return property(attrgetter(f"standing.{name}"), lambda trace, value: setattr(trace.standing, name, value))


@dataclass(slots=True, eq=False)
class StepSpan:
    """One attempt at a model call."""

    run: Standing = field(repr=False)
    opening: ev.Event
    closing: ev.Event | None = None

    @property
    def status(self) -> RunStatus:
        if self.closing:
            return "failed" if isinstance(self.closing.body, ev.StepFailed) else "completed"
        return "running" if self.run.is_live else "paused"


@dataclass(slots=True, eq=False)
class CallSpan:
    """One tool call."""

    run: Standing = field(repr=False)
    id: str
    name: str
    input: Json
    opening: ev.Event  # its start; or its request for approval or its refusal, if it never started
    closing: ev.Event | None = None
    children: list["Trace"] = field(default_factory=list)

    @property
    def status(self) -> CallStatus:
        if self.closing:
            return status_at_end(self.closing.body)
        if self.run.sequel == "superseded" and isinstance(self.opening.body, ev.ApprovalRequested):
            return "skipped"
        return "waiting" if self.id in self.run.waiting else "running" if self.run.is_live else "paused"


def status_at_end(closing: ev.Body) -> CallStatus:
    """Find the status that its closing event gives a call."""
    return closing.outcome if isinstance(closing, ev.ToolFailed) else "completed"


Row = StepSpan | CallSpan | ev.Event


@dataclass
class Trace(RunState):
    events: list[ev.Event] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # its spans, and the events that are no part of one
    calls: dict[str, CallSpan] = field(default_factory=dict)
    children: list["Trace"] = field(default_factory=list)  # its calls' sub-agents, and the writers of its summaries
    _step: StepSpan | None = None

    is_live, sequel, waiting = in_standing("is_live"), in_standing("sequel"), in_standing("waiting")

    @cached_property
    def standing(self) -> Standing:
        return Standing()

    @property
    def is_summary(self) -> bool:
        """Whether it is the run that wrote a compaction's summary: the child of a run, but of no call."""
        return bool(self.started and self.started.parent_run_id and not self.started.parent_tool_call_id)

    @property
    def total_spending(self) -> Spending:
        """What it and its descendants used."""
        return spending_of([self])

    @property
    def last_work(self) -> ev.Event:
        """Its last event but for scores, which may come much later."""
        return next((e for e in reversed(self.events) if not isinstance(e.body, ev.RunScored)), self.events[0])

    def spending_from(self, position: int) -> Spending:
        """Add up what it used from a position on, with the children of the calls that had not ended by then."""
        steps = (e.body for e in self.events if e.position >= position and isinstance(e.body, ev.StepEnd))
        calls = (call for call in self.calls.values() if not call.closing or call.closing.position >= position)
        children = [child for call in calls for child in call.children]
        return Spending.total([Spending.of(filter(is_paid, steps)), spending_of(children)])

    def adopt(self, child: "Trace") -> bool:
        """Take in a child run, unless the call that started it lies beyond these events."""
        call = self.calls.get((child.started and child.started.parent_tool_call_id) or "")
        if call:
            call.children.append(child)
            child.heed(self)
        elif not child.is_summary:
            return False
        self.children.append(child)
        return True

    def family(self) -> Iterator["Trace"]:
        """Yield itself and its descendants."""
        yield self
        for child in self.children:
            yield from child.family()

    def apply(self, event: ev.Event) -> None:
        super().apply(event)
        body = event.body
        self.events.append(event)
        if isinstance(body, ev.StepStarted):
            self._step = StepSpan(self.standing, event)
            self.rows.append(self._step)
        elif isinstance(body, ev.StepEnd):
            if self._step:
                self._step.closing = event
        elif isinstance(body, ev.ToolStarted | ev.ApprovalRequested | ev.CallEnd):
            if not (call := self.calls.get(body.tool_call_id)):
                asked = getattr(body, "input", None) or {}
                call = CallSpan(self.standing, body.tool_call_id, body.name, asked, event)
                self.calls[call.id] = call
                self.rows.append(call)
            if isinstance(body, ev.ToolStarted):
                call.opening = event
            elif not isinstance(body, ev.ApprovalRequested):
                call.closing = event
        elif not isinstance(body, ev.RunStarted | ev.Stop | ev.ToolResumed):
            self.rows.append(event)


def traces_of(events: Iterable[ev.Event], is_live: bool = False) -> list[Trace]:
    """Fold a history into a trace for each run, and one for the events of none. `is_live` is about the last run."""
    traces: dict[str | None, Trace] = {}
    for event in events:
        if event.run_id not in traces:
            traces[event.run_id] = Trace()
        traces[event.run_id].apply(event)
    runs = [trace for trace in traces.values() if trace.run_id]
    for earlier, later in pairwise(runs):
        if later.started:
            earlier.give_way_to(later.started)
    if runs:
        runs[-1].is_live = is_live
    return list(traces.values())


def spending_of(traces: Iterable[Trace]) -> Spending:
    """Add up what these runs and their descendants used."""
    return Spending.of(step for trace in traces for run in trace.family() for step in run.paid)
