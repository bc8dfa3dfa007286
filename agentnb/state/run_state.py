"""The one fold for a run's status, approvals, usage and cost. `store/views.sql` is tested to agree with it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from agentnb import events as ev
from agentnb.messages import Json, Usage
from agentnb.state.fold import Fold

RunStatus = Literal["running", "paused", "completed", "failed"]
Sequel = Literal["superseded", "continued"]  # by a new prompt, or by a run that goes on with it in a fork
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

    @classmethod
    def total(cls, parts: Iterable["Spending"]) -> Self:
        parts = list(parts)
        return cls(sum((part.usage for part in parts), Usage()), total_cost(part.cost for part in parts))


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Add up dollars. The sum is None if any of them is."""
    costs = list(costs)
    return None if None in costs else sum(filter(None, costs), 0.0)


@dataclass
class RunState(Fold):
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
    sequel: Sequel | None = None  # how it was left behind unfinished, which only a later run or an ancestor tells
    withdrawn_at: float = -math.inf  # when a new prompt withdrew its approvals, or an ancestor's
    _stopped_at: float = 0.0
    _is_withdrawn: bool = False

    @property
    def status(self) -> RunStatus:
        return STATUSES.get(type(self.stop)) or ("running" if self.is_live else "paused")

    @property
    def reason(self) -> ev.PauseReason | Literal["died", "continued"] | None:
        """Why it is paused, if it is."""
        if self.status != "paused":
            return None
        if not isinstance(self.stop, ev.RunPaused):
            return self.sequel or "died"
        if self._is_withdrawn:
            return "superseded"
        return self.sequel if self.sequel and self.stop.reason == "approval" else self.stop.reason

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

    def give_way_to(self, later: ev.RunStarted) -> None:
        """Note the run that comes next in a history. A fork writes nothing to close the run that it inherits."""
        if self.status != "completed":
            self.sequel, self.waiting = "continued" if later.continues_run_id else "superseded", {}
            self.withdrawn_at = math.inf

    def heed(self, parent: "RunState") -> None:
        """Stop waiting for decisions, if an ancestor that would have passed them on has since been left behind."""
        self.withdrawn_at = max(self.withdrawn_at, parent.withdrawn_at)
        if self.waiting and isinstance(self.stop, ev.RunPaused) and self._stopped_at <= self.withdrawn_at:
            self.sequel, self.waiting = parent.sequel or "superseded", {}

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
            if is_paid(body):
                self.paid.append(body)
        elif isinstance(body, ev.CallEnd):
            if self.waiting:
                call = body.tool_call_id, body.slot
                self.waiting = {id: asked for id, asked in self.waiting.items() if not is_under(asked, *call)}
            if isinstance(body, ev.ToolFailed) and body.withdrawn:
                self._is_withdrawn, self.withdrawn_at = True, event.timestamp or 0
        elif isinstance(body, ev.ApprovalRequested):
            self.waiting[body.tool_call_id] = body._asdict()
        elif isinstance(body, ev.Stop):
            self.stop, self.ms, self._is_withdrawn = body, body.ms, False
            self._stopped_at = event.timestamp or 0
            if not isinstance(body, ev.RunCompleted):
                self.waiting |= {request["tool_call_id"]: request for request in body.approvals}
        elif isinstance(body, ev.RunStarted):
            self.started = body
        elif isinstance(body, ev.RunScored) and event.run_id == self.run_id:
            self.scores[body.name] = body


def is_paid(step: ev.StepEnd) -> bool:
    """Tell whether a step counts towards spending. One that failed does only if its usage is known."""
    return isinstance(step, ev.StepCompleted) or bool(step.usage)


def is_under(request: Json, call_id: str, slot: int) -> bool:
    """Tell whether a request for approval is a call's own or its child's. In a fork, its own has the parent's id."""
    return bool(request["within"] == call_id if "within" in request else request.get("slot") == slot)
