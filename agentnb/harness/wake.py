"""One spell of work on a session, from its claim to its pause, failure or completion."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from agentnb.errors import UsageError
from agentnb.events import Event
from agentnb.harness.agent import Agent
from agentnb.harness.foreign import inheritance_of
from agentnb.harness.journal import Journal
from agentnb.harness.limits import Meter
from agentnb.harness.observing import Observer, observers
from agentnb.harness.toolbox import sql_tool
from agentnb.messages import Json
from agentnb.models.protocol import Model
from agentnb.store.store import Listener
from agentnb.tools.protocol import Tool
from agentnb.tools.search import FoundTools

OnText = Callable[[str], object]
Trial = Literal["no effects", "all tools"]


class Decision(NamedTuple):
    approved: bool
    reason: str = ""


@dataclass(frozen=True)
class Options:
    steps: int | None = None  # pause after this many
    decisions: Mapping[str, Decision] = field(default_factory=dict)  # by the id of the call that waits
    kept_results: Sequence[Event] = ()  # when one call is retried, how the others of its step ended
    approve: bool = False  # an ancestor's every call needs approval, so this run's do too
    on_event: Listener | None = None
    on_delta: Callable[[str, str, str], None] | None = None  # run id, kind, text
    on_text: OnText | None = None  # for this run's own text
    admit: Callable[[], None] | None = None  # called before each step, a child's too. It may raise `Pause`
    trial: Trial | None = None  # set in an experiment's runs, and in their children

    def __post_init__(self) -> None:
        if self.steps is not None and (not isinstance(self.steps, int) or self.steps < 0):
            raise UsageError(f"steps is a whole number, 0 or more, not {self.steps!r}.")
        for name in ("on_event", "on_text"):
            if not ((given := getattr(self, name)) is None or callable(given)):
                raise UsageError(f"{name}= takes a function, not {given!r:.60}.")


def since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)


class Wake:
    def __init__(
        self, journal: Journal, agent: Agent, options: Options, parent: "Wake | None", run_child: Callable[..., Any]
    ) -> None:
        self.journal = journal
        self.progress = journal.progress
        self.agent = agent
        self.options = options
        self.run_child = run_child  # the loop calls tools, and a tool may enter the loop again
        self.depth: int = parent.depth + 1 if parent else 0
        self.meter: Meter = Meter(agent, parent.meter if parent else None)
        self.observers: list[Observer] = list(dict.fromkeys([*(parent.observers if parent else ()), *observers.get()]))
        self._agents_tools = agent.toolbox()
        self.own_tools = agent.own_tools() if self.observers else {}
        self.found_tools = FoundTools(journal.transcript.turns)
        self.inheritance = inheritance_of(journal)
        self.waiting = self.progress.state.approvals
        self.suspended: list[str] = []
        self.waiting_within: list[Json] = []  # the requests for approval under those calls
        self.steps_taken = 0
        self._began = time.perf_counter()

    @cached_property
    def chain(self) -> list[tuple[Model, Json]]:
        """The models that have not failed in this wake, each with its setup. That follows from the agent's `check`."""
        return [(model, self.setup(model)) for model in self.agent.models]

    def setup(self, model: Model) -> Json:
        """Make the agent's setup, with what a recorded or imported session brings."""
        setup = self.inheritance.setup(self.agent, model) if self.inheritance else self.agent.setup(model)
        return setup | {"tools": [*setup["tools"], *(tool.definition for tool in self._sessions_tools.values())]}

    @cached_property
    def toolbox(self) -> dict[str, Tool]:
        return self._agents_tools | self._sessions_tools

    @cached_property
    def _sessions_tools(self) -> dict[str, Tool]:
        """The tools that come with what the session was given. They are first asked for once the run has started."""
        for share in self.progress.started.shares:
            if share["kind"] == "server":  # the model reads its schema, even if it makes no query
                self._note_server(share)
        inherited = [tool["name"] for tool in self.inheritance.tools] if self.inheritance else []
        return sql_tool(self.progress.servers, [*self._agents_tools, *inherited], self._note_server)

    def _note_server(self, share: Json) -> None:
        for observer in self.observers:
            observer.accessed("server", str(share.get("address")))
            observer.call_ends()

    @property
    def gated(self) -> bool:
        return self.agent.approve or self.options.approve or self.progress.gated

    @property
    def ms(self) -> float:
        """The run's working time, over all its wakes."""
        return round((self.progress.state.ms or 0) + since(self._began), 3)
