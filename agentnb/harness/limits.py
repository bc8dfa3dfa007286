"""Steps and dollars, counted over a run and all its children."""

import threading
from collections.abc import Iterator, Sequence

from agentnb import events as ev
from agentnb.harness.agent import Agent
from agentnb.messages import Json
from agentnb.state.progress import Progress
from agentnb.state.run_state import RunState
from agentnb.store.store import Store


class Pause(BaseException):
    """Stops a run so that it can be resumed. Not an `Exception`, as it travels through users' tools."""

    def __init__(self, reason: ev.PauseReason, approvals: Sequence[Json] = (), tools: Sequence[str] = ()) -> None:
        self.reason = reason
        self.approvals = approvals
        self.tools = tools  # that are missing


class Meter:
    def __init__(self, agent: Agent, parent: "Meter | None") -> None:
        self._agent = agent
        self._chain: list[Meter] = [self, *(parent._chain if parent else [])]
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()
        self._steps = 0
        self._cost = 0.0

    def count_so_far(self, store: Store, progress: Progress) -> None:
        """Count what a resumed run has used. Its ancestors have counted that already."""
        nested = (e for e in descendants(store, progress.run_id) if (e.timestamp or 0) > progress.allowance_from)
        paid = [*progress.state.paid[progress.paid_before :], *RunState.of(nested).paid]
        self._steps += len(paid)
        self._cost += sum(step.cost or 0 for step in paid)

    def admit_step(self) -> None:
        with self._lock:
            for meter in self._chain:
                if meter._agent.max_steps is not None and meter._steps >= meter._agent.max_steps:
                    raise Pause("max_steps")
                if meter._agent.budget is not None and meter._cost >= meter._agent.budget:
                    raise Pause("budget")
            for meter in self._chain:
                meter._steps += 1

    def charge(self, cost: float | None) -> None:
        with self._lock:
            for meter in self._chain:
                meter._cost += cost or 0


def descendants(store: Store, run_id: str) -> Iterator[ev.Event]:
    for events in store.child_runs([run_id]):
        yield from events
        if any(event.kind == "tool_started" for event in events):
            yield from descendants(store, events[0].run_id or "")
