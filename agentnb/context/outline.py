"""A run as steps and calls: what timelines and trees are drawn from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from agentnb import events as ev
from agentnb.messages import Json, Usage

Status = Literal["running", "paused", "completed", "failed"]
STATUSES: dict[type, Status] = {ev.RunPaused: "paused", ev.RunCompleted: "completed", ev.RunFailed: "failed"}


@dataclass(slots=True)
class StepSpan:
    opening: ev.Event
    closing: ev.Event | None = None


@dataclass(slots=True)
class CallSpan:
    id: str
    name: str
    input: Json
    opening: ev.Event  # its start; or its request for approval or its refusal, if it never started
    closing: ev.Event | None = None
    children: list["Outline"] = field(default_factory=list)


@dataclass
class Outline:
    """It can be built from any tail of a run's events, and added to as more arrive."""

    run_id: str | None = None
    started: ev.RunStarted | None = None
    events: list[ev.Event] = field(default_factory=list)
    rows: list[StepSpan | CallSpan | ev.Event] = field(default_factory=list)
    calls: dict[str, CallSpan] = field(default_factory=dict)
    stop: ev.Stop | None = None
    live: bool = False
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    _step: StepSpan | None = None

    @classmethod
    def of(cls, events: Iterable[ev.Event]) -> "Outline":
        outline = cls()
        for event in events:
            outline.apply(event)
        return outline

    @property
    def status(self) -> Status | None:
        """None if the events end in the middle: it is running, or its process died."""
        return STATUSES.get(type(self.stop))

    def adopt(self, child: "Outline") -> bool:
        call = self.calls.get((child.started and child.started.parent_tool_call_id) or "")
        if call:
            call.children.append(child)
        return call is not None

    def family(self) -> Iterator["Outline"]:
        """Itself and its descendants."""
        yield self
        for call in self.calls.values():
            for child in call.children:
                yield from child.family()

    def apply(self, event: ev.Event) -> None:
        body = event.body
        self.run_id = self.run_id or event.run_id
        self.events.append(event)
        if isinstance(body, ev.GoingOn):
            self.stop = None
        if isinstance(body, ev.StepStarted):
            self._step = StepSpan(event)
            self.rows.append(self._step)
        elif isinstance(body, ev.StepCompleted | ev.StepFailed):
            if self._step:
                self._step.closing = event
            self.steps += isinstance(body, ev.StepCompleted)
            self.usage, self.cost = ev.spending([event], self.usage, self.cost)
        elif isinstance(body, ev.ToolStarted | ev.ApprovalRequested | ev.ToolCompleted | ev.ToolFailed):
            if not (call := self.calls.get(body.tool_call_id)):
                asked = getattr(body, "input", None) or {}
                call = self.calls[body.tool_call_id] = CallSpan(body.tool_call_id, body.name, asked, event)
                self.rows.append(call)
            if isinstance(body, ev.ToolStarted):
                call.opening = event
            elif not isinstance(body, ev.ApprovalRequested):
                call.closing = event
        elif isinstance(body, ev.RunStarted):
            self.started = body
        elif isinstance(body, ev.Stop):
            self.stop = body
        elif not isinstance(body, ev.ToolResumed):
            self.rows.append(event)
