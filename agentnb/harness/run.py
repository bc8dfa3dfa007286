"""One prompt, worked as far as it has got."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from agentnb import events as ev
from agentnb.context.outline import STATUSES, Outline, Status
from agentnb.harness import output
from agentnb.harness.agent import Agent
from agentnb.messages import Json, Usage, copied
from agentnb.store.store import Store


def stop_of(events: Sequence[ev.Event]) -> ev.Stop | None:
    for event in reversed(events):
        if isinstance(event.body, ev.Stop):
            return event.body
        if isinstance(event.body, ev.GoingOn):
            break
    return None


class Run:
    """A run as it stood when this was made. `usage` and `cost` are its own; the totals add its children's."""

    def __init__(self, store: Store, events: Sequence[ev.Event], agent: Agent | None = None) -> None:
        assert isinstance(events[0].body, ev.RunStarted) and events[0].run_id
        self.events = tuple(events)
        self.id: str = events[0].run_id
        self.session_id: str = events[0].session_id
        self.prompt: str = events[0].body.prompt
        self.parent_run_id: str | None = events[0].body.parent_run_id
        self.parent_tool_call_id: str | None = events[0].body.parent_tool_call_id
        self.continues_run_id: str | None = events[0].body.continues_run_id
        self.agent: Json = copied(events[0].body.agent or {})  # its names and settings
        self.replayed = False
        self.unchecked: list[str] = []  # what its tools read that the replay could not check
        self._store = store
        self._output_type = agent.output if agent else None
        self._stop = stop_of(events)

    @classmethod
    def among(cls, store: Store, events: Sequence[ev.Event], started: ev.Event, agent: Agent | None = None) -> "Run":
        return cls(
            store,
            [event for event in events[started.position - events[0].position :] if event.run_id == started.run_id],
            agent,
        )

    def read_as(self, output_type: Any) -> None:
        """The log holds the output as JSON. Say which type `output` should give."""
        self._output_type = output_type

    @cached_property
    def status(self) -> Status:
        return STATUSES.get(type(self._stop)) or (
            "running" if self._store.claims.is_live(self.session_id) else "paused"
        )

    @property
    def text(self) -> str:
        """The answer. It is empty until the run completes."""
        return self._stop.text if isinstance(self._stop, ev.RunCompleted) else ""

    @cached_property
    def output(self) -> Any:
        """The answer as the agent's `output` type."""
        if not isinstance(stop := self._stop, ev.RunCompleted):
            return None
        return output.validated(self._output_type, stop.text) if self._output_type else copied(stop.output)

    @property
    def reason(self) -> str | None:
        """Why it paused: stepped, max_steps, budget, interrupt, approval, superseded, or died."""
        if isinstance(self._stop, ev.RunPaused):
            return self._stop.reason
        return "died" if self.status == "paused" else None

    @property
    def error(self) -> str | None:
        return self._stop.error if isinstance(self._stop, ev.RunFailed) else None

    @property
    def approvals(self) -> list[Json]:
        """The calls that wait for a decision: `tool_call_id`, `name` and `input`."""
        requests = self._stop.approvals if isinstance(self._stop, ev.RunPaused) else ()
        return [{key: copied(request[key]) for key in ("tool_call_id", "name", "input")} for request in requests]

    @property
    def ms(self) -> float | None:
        return self._stop.ms if self._stop else None

    @property
    def usage(self) -> Usage:
        return ev.spending(self.events)[0]

    @property
    def cost(self) -> float | None:
        """In dollars. None if a price is unknown."""
        return ev.spending(self.events)[1]

    @cached_property
    def children(self) -> list["Run"]:
        return [Run(self._store, events) for events in self._store.children(self.id)]

    @property
    def total_usage(self) -> Usage:
        return ev.spending(self._with_descendants())[0]

    @property
    def total_cost(self) -> float | None:
        return ev.spending(self._with_descendants())[1]

    def outline(self) -> Outline:
        """Its steps and calls, with its children under the calls that made them."""
        outline = Outline.of(self.events)
        outline.live = self.status == "running"
        for child in self.children:
            outline.adopt(child.outline())
        return outline

    def _with_descendants(self) -> list[ev.Event]:
        return [*self.events, *(event for child in self.children for event in child._with_descendants())]

    def __repr__(self) -> str:
        detail = self.text or self.error or self.reason or ""
        return f"<Run {self.id} {self.status}: {detail[:80] + '…' * (len(detail) > 80)!r}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from agentnb.views.run import Margin, run_view
        from agentnb.views.words import not_checked

        return run_view(self.outline(), Margin(not_checked(self.unchecked, self.events[-1].timestamp)), self.replayed)
