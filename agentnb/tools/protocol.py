"""What the harness needs from a tool, and what a tool may ask of the harness."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from agentnb.errors import UsageError
from agentnb.events import Event
from agentnb.messages import Json
from agentnb.state.drafts import Draft
from agentnb.state.progress import Call, Progress
from agentnb.store.store import Store


@dataclass(frozen=True)
class ToolResult:
    output: str = ""
    error: str | None = None  # one that the model can work around
    images: Sequence[Any] = ()
    tables: Sequence[Any] = ()
    sandbox: Json | None = None
    charts: Sequence[Any] = ()
    shares: Sequence[Any] = ()  # tables, which the sandbox gets as variables


@dataclass
class ToolCall:
    """The call that is being made. A tool gets it through a parameter of this type, or from `current_call()`."""

    id: str
    run_id: str
    session_id: str
    _harness: "Host" = field(repr=False)

    @property
    def events(self) -> Sequence[Event]:
        """The session so far."""
        return self._harness.events()

    @property
    def state(self) -> Any:
        """The session's own JSON data, to read and change. The changes are kept if the call completes."""
        return self._harness.draft.value

    @state.setter
    def state(self, value: Any) -> None:
        self._harness.draft.value = value

    def run(self, agent: Any, prompt: str) -> Any:
        """Run `agent` as a child of this call, from any thread, and return its `Run`."""
        return self._harness.run_child(agent, prompt)


# Writes one use of a credential into the call's session.
RecordUse = Callable[[ToolCall, Json], None]


class Host(Protocol):
    @property
    def store(self) -> Store: ...

    @property
    def progress(self) -> Progress: ...

    @property
    def asked(self) -> Call: ...

    @property
    def draft(self) -> Draft: ...

    @property
    def is_trial(self) -> bool:
        """Whether the call belongs to an experiment, which must leave all else as it was."""

    def events(self) -> Sequence[Event]: ...

    def run_child(self, agent: Any, prompt: str) -> Any: ...

    def await_(self, awaitable: Any) -> Any: ...


@runtime_checkable
class Tool(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def definition(self) -> Json:
        """What the model is told: name, description, input_schema."""

    @property
    def idempotent(self) -> bool:
        """Whether a call that a crash cut short may be made again."""

    @property
    def lane(self) -> str | None:
        """The lane whose calls run in order, if any. A step's other calls run at once."""

    def needs_approval(self, input: Json) -> bool: ...

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        """Make the call. Raises `ToolError` for the model to see. Any other exception fails the run."""


running_call: ContextVar[ToolCall | None] = ContextVar("running_call", default=None)


def current_call() -> ToolCall:
    """Return the tool call that this thread or task is working on."""
    if call := running_call.get():
        return call
    raise UsageError("No tool call is running here. In a thread of your own, pass it the tool's `ToolCall`.")
