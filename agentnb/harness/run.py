"""One prompt, worked as far as it has got."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from agentnb import events as ev
from agentnb.context.plain_text import transcript
from agentnb.harness import output
from agentnb.harness.agent import Agent
from agentnb.messages import Json, Usage, copied
from agentnb.state.changes import SessionState
from agentnb.state.loading import heed_ancestors, load_children
from agentnb.state.run_state import RunState, RunStatus
from agentnb.state.trace import Trace
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import shortened

State = TypeVar("State", bound=RunState)


class Run:
    """A run as it stood when this was made. `usage` and `cost` are its own; the totals add its children's.

    Its children are read when they are asked for, since a compaction adds one to a run that is over.
    """

    def __init__(
        self, store: Store, events: Sequence[ev.Event], agent: Agent | None = None, later: ev.RunStarted | None = None
    ) -> None:
        assert isinstance(events[0].body, ev.RunStarted) and events[0].run_id
        self.events: tuple[ev.Event, ...] = tuple(events)
        self.id: str = events[0].run_id
        self.session_id: str = events[0].session_id
        self.prompt: str = events[0].body.prompt
        self.parent_run_id: str | None = events[0].body.parent_run_id
        self.parent_tool_call_id: str | None = events[0].body.parent_tool_call_id
        self.continues_run_id: str | None = events[0].body.continues_run_id
        self.agent: ev.AgentSettings = copied(events[0].body.agent or {})
        self.replayed = False
        self.unchecked: list[str] = []  # what its tools read that the replay could not check
        self._store = store
        self._later = later  # the next run of the session that it was read from
        self._output_type = agent.output if agent else None

    @classmethod
    def among(cls, store: Store, events: Sequence[ev.Event], started: ev.Event, agent: Agent | None = None) -> "Run":
        """Pick the run that begins with `started` out of a session's events."""
        return cls(
            store,
            [event for event in events[started.position - events[0].position :] if event.run_id == started.run_id],
            agent,
        )

    def read_as(self, output_type: Any) -> None:
        """Say which type `output` should give. The log holds it as JSON."""
        self._output_type = output_type

    @cached_property
    def _state(self) -> RunState:
        state = self._folded(RunState)
        state.is_live = not (state.stop or state.sequel) and self._store.claims.is_live(self.session_id)
        return state

    def _folded(self, kind: type[State]) -> State:
        state = kind.of(self.events)
        if self._later:
            state.give_way_to(self._later)
        heed_ancestors(self._store, state)
        return state

    @property
    def status(self) -> RunStatus:
        return self._state.status

    @property
    def text(self) -> str:
        """The answer. It is empty until the run completes."""
        return self._state.text

    @cached_property
    def output(self) -> Any:
        """The answer as the agent's `output` type."""
        if not isinstance(stop := self._state.stop, ev.RunCompleted):
            return None
        return output.validated(self._output_type, stop.text) if self._output_type else copied(stop.output)

    @property
    def reason(self) -> str | None:
        """Why it paused: stepped, max_steps, budget, interrupt, approval, superseded, continued, or died."""
        return self._state.reason

    @property
    def error(self) -> str | None:
        return self._state.error

    @property
    def failure(self) -> str | None:
        """What kind of thing failed it, such as "tool" or "rate_limited"."""
        return stop.failure if isinstance(stop := self._state.stop, ev.RunFailed) else None

    @property
    def approvals(self) -> list[Json]:
        """The calls that wait for a decision: `tool_call_id`, `name` and `input`."""
        requests = self._state.approvals
        return [{key: copied(request[key]) for key in ("tool_call_id", "name", "input")} for request in requests]

    @property
    def scores(self) -> dict[str, float]:
        """Its scores by name, from `map` or from an import."""
        return {name: score.value for name, score in self._state.scores.items() if score.value is not None}

    @cached_property
    def state(self) -> Any:
        """The session's state as this run left it."""
        has_its_own = getattr(self.events[0].body, "state", None) is not None
        return SessionState.of(self.events if has_its_own else self._history).copy()

    def transcript(self) -> str:
        """Write its prompt, replies and results as text with positions. A continuation starts at its prompt too."""
        if not self.continues_run_id:
            return transcript(self.events)
        history = self._history
        return transcript(history[max(event.position for event in history if ev.is_prompt(event)) :])

    @property
    def _last_work(self) -> ev.Event:
        """Its last event but for scores, which may come much later."""
        return [event for event in self.events if not isinstance(event.body, ev.RunScored)][-1]

    @property
    def _history(self) -> list[ev.Event]:
        """Its session's events, as far as it went."""
        return self._store.read(Point(self.session_id, self._last_work.position + 1))

    @property
    def ms(self) -> float | None:
        return self._state.ms

    @property
    def steps(self) -> int:
        """How many of its own steps completed."""
        return self._state.steps

    @property
    def ended_at(self) -> float | None:
        """When it last did anything, in seconds since the epoch."""
        return self._last_work.timestamp

    @property
    def usage(self) -> Usage:
        return self._state.spending.usage

    @property
    def cost(self) -> float | None:
        """What its own steps cost, in dollars. None if a price is unknown."""
        return self._state.spending.cost

    @property
    def children(self) -> list["Run"]:
        """Its calls' sub-agents, and the runs that summarised it for a compaction."""
        return [Run(self._store, child.events) for child in self.trace().children]

    @property
    def total_usage(self) -> Usage:
        return self.trace().total_spending.usage

    @property
    def total_cost(self) -> float | None:
        return self.trace().total_spending.cost

    def trace(self) -> Trace:
        """Return its steps and calls, with its children under the calls that made them."""
        trace = self._folded(Trace)
        trace.is_live = self._state.is_live
        load_children(self._store, [trace])
        return trace

    @property
    def missing_tools(self) -> list[str]:
        """The tools to give the agent, if a recorded or imported run paused at calls to them."""
        return self._state.missing_tools

    def __repr__(self) -> str:
        reason = " ".join([self.reason or "", *self.missing_tools])
        return f"<Run {self.id} {self.status}: {shortened(self.text or self.error or reason, 80)!r}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from agentnb.views.formatting import not_checked
        from agentnb.views.run import Annotations, run_view

        return run_view(self.trace(), Annotations(not_checked(self.unchecked, self.ended_at)), self.replayed)
