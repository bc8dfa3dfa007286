"""How a job's row stands, as its task reports it and as the log has it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.harness.run import Run
from agentnb.state.progress import derived_id
from agentnb.state.run_state import total_cost
from agentnb.store.store import Store

SESSIONS_AT_A_TIME = 200
# The ways to stop that are the agent's own doing. Any other, such as an outage, says nothing about the agent.
OWN_STOPS = ("max_steps", "approval", "tool", "refusal", "overflow")


class Result(NamedTuple):
    status: str = "pending"
    text: str = ""
    cost: float | None = 0.0
    error: str | None = None  # why it failed, or why it paused
    run_id: str | None = None
    ended_at: float | None = None
    steps: int = 0
    stop: str | None = None  # the reason for its pause, or the kind of its failure

    @classmethod
    def of(cls, run: Run, cost: float | None) -> "Result":
        why = run.error or run.reason
        return cls(run.status, run.text, cost, why, run.id, run.ended_at, run.steps, run.reason or run.failure)

    @property
    def is_outcome(self) -> bool:
        """Whether the agent has come to an end of its own making, good or bad."""
        return self.status == "completed" or self.stop in OWN_STOPS


def turn_key(session_id: str, turn: int) -> str:
    """Make the `child_key` of a later turn in a row's conversation."""
    return f"{session_id}/{turn}"


def users_session(session_id: str) -> str:
    """Make the id of the session in which an agent plays the user of this one."""
    return derived_id("ses", session_id, "user")


def runs_in(store: Store, session_ids: Sequence[str]) -> dict[str, list[Run]]:
    """Read each session's own first run, and the later turns of that conversation. Runs added by hand are left out."""
    runs: dict[str, list[ev.Event]] = {}
    sessions: dict[str, list[list[ev.Event]]] = {}
    for event in store.own_events(session_ids):
        if isinstance(event.body, ev.RunStarted) and event.run_id:
            earlier = sessions.setdefault(event.session_id, [])
            if not earlier or event.body.child_key == turn_key(event.session_id, len(earlier)):
                earlier.append(runs.setdefault(event.run_id, []))
        if event.run_id in runs:
            runs[event.run_id].append(event)
    return {session_id: [Run(store, events) for events in own] for session_id, own in sessions.items()}


def results_in(store: Store, session_ids: Sequence[str]) -> Iterator[tuple[str, Result]]:
    """Yield the result of each session that has begun: its last turn's, with the steps and cost of all."""
    for start in range(0, len(session_ids), SESSIONS_AT_A_TIME):
        some = session_ids[start : start + SESSIONS_AT_A_TIME]
        found = runs_in(store, [*some, *map(users_session, some)])
        parents = store.with_children([run.id for runs in found.values() for run in runs])
        for session_id in filter(found.__contains__, some):
            runs = found[session_id]
            paid = [*runs, *found.get(users_session(session_id), ())]
            cost = total_cost(run.total_cost if run.id in parents else run.cost for run in paid)
            yield session_id, Result.of(runs[-1], cost)._replace(steps=sum(run.steps for run in runs))
