"""A run as spans, with the runs that it started: what timelines, trees and totals are made from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from agentnb import events as ev
from agentnb.messages import Json
from agentnb.state.run_state import RunState, RunStatus, Spending

CallStatus = Literal["running", "waiting", "paused", "completed"] | ev.CallOutcome


@dataclass(slots=True, eq=False)
class StepSpan:
    """One attempt at a model call."""

    run: RunState = field(repr=False)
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

    run: RunState = field(repr=False)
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

    @property
    def is_summary(self) -> bool:
        """Whether it is the run that wrote a compaction's summary: the child of a run, but of no call."""
        return bool(self.started and self.started.parent_run_id and not self.started.parent_tool_call_id)

    @property
    def total_spending(self) -> Spending:
        """What it and its descendants used."""
        return spending_of([self])

    def adopt(self, child: "Trace") -> bool:
        """Take in a child run, unless the call that started it lies beyond these events."""
        call = self.calls.get((child.started and child.started.parent_tool_call_id) or "")
        if call:
            call.children.append(child)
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
            self._step = StepSpan(self, event)
            self.rows.append(self._step)
        elif isinstance(body, ev.StepEnd):
            if self._step:
                self._step.closing = event
        elif isinstance(body, ev.ToolStarted | ev.ApprovalRequested | ev.CallEnd):
            if not (call := self.calls.get(body.tool_call_id)):
                asked = getattr(body, "input", None) or {}
                call = self.calls[body.tool_call_id] = CallSpan(self, body.tool_call_id, body.name, asked, event)
                self.rows.append(call)
            if isinstance(body, ev.ToolStarted):
                call.opening = event
            elif not isinstance(body, ev.ApprovalRequested):
                call.closing = event
        elif not isinstance(body, ev.RunStarted | ev.Stop | ev.ToolResumed):
            self.rows.append(event)


def traces_of(events: Iterable[ev.Event], is_live: bool = False) -> list[Trace]:
    """Fold events into a trace for each run, and one for those that belong to none. `is_live` is about the last run."""
    traces: dict[str | None, Trace] = {}
    for event in events:
        if event.run_id not in traces:
            traces[event.run_id] = Trace()
        traces[event.run_id].apply(event)
    if last := next(filter(None, reversed(traces)), None):
        traces[last].is_live = is_live
    return list(traces.values())


def spending_of(traces: Iterable[Trace]) -> Spending:
    """Add up what these runs and their descendants used."""
    return Spending.of(step for trace in traces for run in trace.family() for step in run.paid)
