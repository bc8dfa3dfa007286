"""The vocabulary: every kind of event that a log holds."""

import json
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar

from agentnb.errors import FailureKind, UsageError
from agentnb.messages import Json, copied
from agentnb.support.redaction import redact
from agentnb.support.words import shortened

T = TypeVar("T", bound=type)
PauseReason = Literal["stepped", "max_steps", "budget", "interrupt", "approval", "missing_tool", "superseded"]
CallOutcome = Literal["failed", "denied", "skipped", "interrupted", "unknown"]
Operation = Literal[
    "slice", "drop", "restore", "pin", "unpin", "edit", "arguments", "compact", "undo", "trim", "forget_thinking"
]

BODIES: dict[str, Any] = {}  # each kind's class
KINDS: dict[type, str] = {}


def kind(name: str) -> Callable[[T], T]:
    """Declare the name under which the log stores a class of event. A released name never changes."""

    def declare(body: T) -> T:
        BODIES[name], KINDS[body] = body, name
        return body

    return declare


class AgentSettings(TypedDict, total=False):
    """What a run records of its agent, to show it and to make it again. An imported run has none of it."""

    name: str
    models: list[str]
    system: str | None
    instructions: str | None
    tools: list[str]
    sandbox: bool | Literal["unconfined"]
    max_steps: int | None
    budget: float | None
    approve: bool
    retries: int
    max_result_chars: int | None
    origin: Json | None  # the options of the magic that put it together
    custom: bool  # it has middleware, a context function or an output type
    plain: bool  # these settings are the whole agent


@kind("run_started")
class RunStarted(NamedTuple):
    prompt: str
    preamble: Sequence[Json] = ()  # what the model reads before the prompt: summaries, attachments, cells
    shares: Sequence[Any] = ()
    agent: AgentSettings | None = None
    fresh: bool = False
    parent_run_id: str | None = None
    parent_tool_call_id: str | None = None
    child_key: str | None = None  # the same each time its parent's call is entered
    continues_run_id: str | None = None
    state: Any = None  # if given, it replaces the session's state


@kind("run_paused")
class RunPaused(NamedTuple):
    reason: PauseReason
    ms: float | None
    approvals: Sequence[Json] = ()  # the calls that wait for a decision, in children too
    suspended: Sequence[str] = ()  # the calls that stay open because a child of theirs paused
    missing_tools: Sequence[str] = ()  # that a recorded or imported session calls, and the agent lacks


@kind("run_completed")
class RunCompleted(NamedTuple):
    text: str
    ms: float | None
    output: Any = None


@kind("run_failed")
class RunFailed(NamedTuple):
    error: str
    ms: float | None
    suspended: Sequence[str] = ()
    failure: FailureKind = "other"
    approvals: Sequence[Json] = ()  # the calls of children that wait for a decision


@kind("run_scored")
class RunScored(NamedTuple):
    """A verdict on the event's run, given after it stopped. The latest under each name counts."""

    name: str
    value: float | None  # None if the scorer raised, or if this name no longer applies
    model: str | None = None  # set if a model judged it, rather than code or a person
    reason: str = ""  # the judge's explanation, or the scorer's error
    criterion: str | None = None  # the sentence that the judge was given


@kind("step_started")
class StepStarted(NamedTuple):
    step: int
    model: str | None
    max_tokens: int | None
    estimated_tokens: int
    setup: Json | None = None  # the system prompt, tools, settings and phrases, when they differ from the last step's
    sent: Json | None = None  # when user code chose the messages: how many of the last request's it kept, and the rest


@kind("step_completed")
class StepCompleted(NamedTuple):
    step: int
    started: int  # the position of its `step_started`
    content: list[Json]
    stop_reason: str
    usage: dict[str, int | None] | None  # here and throughout, None is what an imported run's source did not record
    cost: float | None
    first_token_ms: float | None
    ms: float | None


@kind("step_failed")
class StepFailed(NamedTuple):
    step: int
    started: int
    error: str
    ms: float | None
    usage: dict[str, int | None] | None = None  # set if a whole reply was paid for and discarded
    cost: float | None = None
    retry_in: float | None = None
    failure: FailureKind = "model"


@kind("failed_over")
class FailedOver(NamedTuple):
    step: int
    from_model: str
    to_model: str
    error: str


@kind("model_reminded")
class ModelReminded(NamedTuple):
    text: str


@kind("approval_requested")
class ApprovalRequested(NamedTuple):
    tool_call_id: str
    step: int
    slot: int  # which of its step's calls it is
    name: str
    input: Json
    every_call: bool = False  # all of the run's later calls need approval too


@kind("approval_decided")
class ApprovalDecided(NamedTuple):
    tool_call_id: str
    slot: int
    approved: bool
    reason: str = ""


@kind("tool_started")
class ToolStarted(NamedTuple):
    tool_call_id: str
    step: int
    slot: int
    name: str
    input: Json


@kind("tool_resumed")
class ToolResumed(NamedTuple):
    tool_call_id: str
    slot: int


@kind("tool_completed")
class ToolCompleted(NamedTuple):
    tool_call_id: str
    step: int
    slot: int
    name: str
    output: str
    ms: float | None
    images: Sequence[Any] = ()
    tables: Sequence[Any] = ()
    charts: Sequence[Any] = ()
    shares: Sequence[Any] = ()  # tables that it returned, which the sandbox gets as variables
    sandbox: Json | None = None  # snapshot, confinement, lost, notice
    changes: Sequence[Json] | None = None  # to the session's state. None if the call never looked at it
    bulk: Json | None = None  # blob, characters: a very long output, of which `output` then has only the ends


@kind("tool_failed")
class ToolFailed(NamedTuple):
    tool_call_id: str
    step: int
    slot: int
    name: str
    error: str
    ms: float | None
    output: str = ""
    images: Sequence[Any] = ()
    tables: Sequence[Any] = ()
    charts: Sequence[Any] = ()
    sandbox: Json | None = None
    again: bool = False  # the fault is the tool's own: resuming makes the call again
    input: Json | None = None  # set if the call never started
    outcome: CallOutcome = "failed"
    withdrawn: bool = False  # it, or a call of its children, waited for an approval that a new prompt has withdrawn
    changes: Sequence[Json] | None = None  # empty if it looked at the session's state, which a failure never changes
    bulk: Json | None = None


@kind("context_edited")
class ContextEdited(NamedTuple):
    operation: Operation
    ranges: Sequence[Sequence[int]] = ()  # half-open, of positions
    target: int | None = None  # edit, undo: the event meant. trim: results before it become pointers
    text: str | None = None
    summary_session_id: str | None = None  # compact: the session whose run wrote the text
    hidden: bool = False  # drop: `recall` does not find these positions either
    slot: int | None = None  # arguments: which call of the reply at `target`
    input: Json | None = None  # arguments: what that call is made with instead
    names_first_gap: bool = False  # compact, in format 1: where it is split, the model was told only its first range


@kind("credential_used")
class CredentialUsed(NamedTuple):
    credential: str = ""
    action: str = ""
    tool_call_id: str | None = None  # None for the listing of an MCP server's tools


class Emitted(NamedTuple):
    """An event of the user's own."""

    payload: Json


Body = (
    RunStarted | RunPaused | RunCompleted | RunFailed | StepStarted | StepCompleted | StepFailed | FailedOver
    | ModelReminded | ApprovalRequested | ApprovalDecided | ToolStarted | ToolResumed | ToolCompleted | ToolFailed
    | ContextEdited | CredentialUsed | RunScored | Emitted
)  # fmt: skip
Stop = RunPaused | RunCompleted | RunFailed
GoingOn = StepStarted | ToolStarted | ToolResumed | ApprovalDecided  # after one, a run has left its last stop
StepEnd = StepCompleted | StepFailed
CallEnd = ToolCompleted | ToolFailed


class Event(NamedTuple):
    """An immutable record at a position in the session that wrote it. `body` is its payload, typed."""

    session_id: str
    position: int
    kind: str
    run_id: str | None
    timestamp: float | None
    id: int
    body: Body
    unknown_fields: Json | None = None  # of the payload, which a later version or another program wrote

    @property
    def payload(self) -> Json:
        """Return a copy of every field."""
        fields = self.body.payload if isinstance(self.body, Emitted) else self.body._asdict()
        payload: Json = copied(fields | (self.unknown_fields or {}))
        return payload

    @property
    def stored_payload(self) -> Json:
        """The payload without the fields that have their default."""
        fields = fields_of(self.body)
        return fields | self.unknown_fields if self.unknown_fields else fields

    @property
    def created_at(self) -> datetime | None:
        return None if self.timestamp is None else datetime.fromtimestamp(self.timestamp, UTC)

    def __repr__(self) -> str:
        return f"<{self.position} {self.kind} {shortened(json.dumps(self.stored_payload), 100)}>"


def is_prompt(event: Event) -> bool:
    """Tell whether an event starts a run of its own, rather than one that continues another in a fork."""
    return isinstance(event.body, RunStarted) and not event.body.continues_run_id


def fields_of(body: Body) -> Json:
    """List the fields that differ from their default."""
    if isinstance(body, Emitted):
        return body.payload
    fields = body._asdict()
    for name, default in body._field_defaults.items():
        if (value := fields[name]) is default or value == default or (value == [] and default == ()):
            del fields[name]
    return fields


def parse_payload(kind: str, payload: Json) -> tuple[Body, Json | None]:
    """Split a stored payload into its typed body and any fields that this version does not know."""
    if not (declared := BODIES.get(kind)):
        return Emitted(payload), None
    try:
        return declared(**payload), None
    except TypeError:
        unknown = {name: value for name, value in payload.items() if name not in declared._fields}
        return declared(**{name: value for name, value in payload.items() if name not in unknown}), unknown


def new_event(session_id: str, position: int, run_id: str | None, body: Body, kind: str | None = None) -> Event:
    """Make an event that equals what will be read back: plain JSON data, with no key in it."""
    kind = kind or KINDS[type(body)]
    try:
        stored = redact(json.dumps(fields_of(body)))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The payload of a {kind} event must be JSON data: {error}.") from None
    head = (session_id, position, kind, run_id, round(time.time(), 6), secrets.randbits(63))
    return Event(*head, *parse_payload(kind, json.loads(stored)))


def user_body(kind: str, payload: Mapping[str, Any]) -> Emitted:
    """Check an event of the user's own."""
    if not isinstance(kind, str) or not re.fullmatch(r"[\w.:/-]{1,100}", kind):
        raise UsageError(f"An event's kind is a word of at most 100 characters, such as 'note', not {kind!r}.")
    if kind in BODIES:
        raise UsageError(f"Only agentnb writes {kind} events. Choose a kind of your own, such as 'note'.")
    if not isinstance(payload, Mapping):
        raise UsageError(f"An event's payload is a dict, not {type(payload).__name__}.")
    return Emitted(dict(payload))
