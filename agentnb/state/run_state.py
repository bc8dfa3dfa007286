"""The one fold for a run's status, approvals, usage and cost. `store/views.sql` is tested to agree with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from agentnb import events as ev
from agentnb.messages import Json, Usage

RunStatus = Literal["running", "paused", "completed", "failed"]
STATUSES: dict[type, RunStatus] = {ev.RunPaused: "paused", ev.RunCompleted: "completed", ev.RunFailed: "failed"}


class Spending(NamedTuple):
    """Tokens and dollars. One unknown price makes a sum's cost unknown."""

    usage: Usage
    cost: float | None

    @classmethod
    def of(cls, steps: Iterable[ev.StepEnd]) -> Self:
        usage, costs = Usage(), []
        for step in steps:
            usage += Usage.of(step.usage)
            costs.append(step.cost)
        return cls(usage, total_cost(costs))


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Add up dollars. The sum is None if any of them is."""
    costs = list(costs)
    return None if None in costs else sum(filter(None, costs), 0.0)


@dataclass
class RunState:
    """Where a run stands after these events. It can be built from any tail of them, and added to as more arrive."""

    is_live: bool = False  # a harness holds its session, which no event tells
    run_id: str | None = None
    started: ev.RunStarted | None = None
    stop: ev.Stop | None = None  # the pause, failure or completion that it stands at
    ms: float | None = None  # its working time, up to its last stop
    steps: int = 0  # that completed
    paid: list[ev.StepEnd] = field(default_factory=list)  # those, and the ones whose reply was discarded
    waiting: dict[str, Json] = field(default_factory=dict)  # by call id, the requests for approval, children's too
    scores: dict[str, ev.RunScored] = field(default_factory=dict)  # the latest under each name
    _is_withdrawn: bool = False

    @classmethod
    def of(cls, events: Iterable[ev.Event]) -> Self:
        state = cls()
        for event in events:
            state.apply(event)
        return state

    @property
    def status(self) -> RunStatus:
        return STATUSES.get(type(self.stop)) or ("running" if self.is_live else "paused")

    @property
    def reason(self) -> ev.PauseReason | Literal["died"] | None:
        """Why it is paused, if it is."""
        if isinstance(self.stop, ev.RunPaused):
            return "superseded" if self._is_withdrawn else self.stop.reason
        return "died" if self.status == "paused" else None

    @property
    def missing_tools(self) -> list[str]:
        """The tools that it paused for want of."""
        return list(self.stop.missing_tools) if isinstance(self.stop, ev.RunPaused) else []

    @property
    def text(self) -> str:
        """The answer, once it has completed."""
        return self.stop.text if isinstance(self.stop, ev.RunCompleted) else ""

    @property
    def error(self) -> str | None:
        return self.stop.error if isinstance(self.stop, ev.RunFailed) else None

    @property
    def agent(self) -> ev.AgentSettings:
        return (self.started and self.started.agent) or {}

    @property
    def approvals(self) -> list[Json]:
        """The calls that wait for a decision. A child's has `within`, the id of this run's call that it is under."""
        return list(self.waiting.values())

    @property
    def spending(self) -> Spending:
        """What its own steps used."""
        return Spending.of(self.paid)

    def waits_for_approval(self, call_id: str, slot: int) -> bool:
        """Tell whether one of its calls, or a child of that call, waits for a decision."""
        return any(is_under(request, call_id, slot) for request in self.waiting.values())

    def apply(self, event: ev.Event) -> None:
        body = event.body
        self.run_id = self.run_id or event.run_id
        if isinstance(body, ev.GoingOn):
            self.stop = None
            if self.waiting:  # children's requests are listed again by the next pause
                decided = body.tool_call_id if isinstance(body, ev.ApprovalDecided) else None
                self.waiting = {
                    id: asked for id, asked in self.waiting.items() if id != decided and "within" not in asked
                }
        elif isinstance(body, ev.StepEnd):
            self.steps += isinstance(body, ev.StepCompleted)
            if isinstance(body, ev.StepCompleted) or body.usage:
                self.paid.append(body)
        elif isinstance(body, ev.CallEnd):
            if self.waiting:
                call = body.tool_call_id, body.slot
                self.waiting = {id: asked for id, asked in self.waiting.items() if not is_under(asked, *call)}
            self._is_withdrawn |= isinstance(body, ev.ToolFailed) and body.withdrawn
        elif isinstance(body, ev.ApprovalRequested):
            self.waiting[body.tool_call_id] = body._asdict()
        elif isinstance(body, ev.Stop):
            self.stop, self.ms, self._is_withdrawn = body, body.ms, False
            if isinstance(body, ev.RunPaused):
                self.waiting |= {request["tool_call_id"]: request for request in body.approvals}
        elif isinstance(body, ev.RunStarted):
            self.started = body
        elif isinstance(body, ev.RunScored) and event.run_id == self.run_id:
            self.scores[body.name] = body


def is_under(request: Json, call_id: str, slot: int) -> bool:
    """Tell whether a request for approval is a call's own or its child's. In a fork, its own has the parent's id."""
    return bool(request["within"] == call_id if "within" in request else request.get("slot") == slot)
