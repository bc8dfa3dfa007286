"""The vocabulary: every kind of event that a log holds."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, get_args

from agentnb.errors import UsageError
from agentnb.messages import Json, Usage, copied
from agentnb.redaction import redact

PauseReason = Literal["stepped", "max_steps", "budget", "interrupt", "approval", "superseded"]
Operation = Literal["slice", "drop", "pin", "edit", "compact", "undo", "trim", "forget_thinking"]


class RunStarted(NamedTuple):
    prompt: str
    preamble: Sequence[Json] = ()  # what the model reads before the prompt: summaries, attachments, cells
    shares: Sequence[Any] = ()
    agent: Json | None = None  # enough to find the agent again by its names
    fresh: bool = False
    parent_run_id: str | None = None
    parent_tool_call_id: str | None = None
    child_key: str | None = None  # the same each time its parent's call is entered
    continues_run_id: str | None = None


class RunPaused(NamedTuple):
    reason: PauseReason
    ms: float | None
    approvals: Sequence[Json] = ()  # the calls that wait for a decision, in children too
    suspended: Sequence[str] = ()  # the calls that stay open because a child of theirs paused


class RunCompleted(NamedTuple):
    text: str
    ms: float | None
    output: Any = None


class RunFailed(NamedTuple):
    error: str
    ms: float | None
    suspended: Sequence[str] = ()


class StepStarted(NamedTuple):
    step: int
    model: str | None
    max_tokens: int | None
    estimated_tokens: int
    setup: Json | None = None  # the system prompt, tools, settings and phrases, when they differ from the last step's
    sent: Json | None = None  # when user code chose the messages: how many of the last request's it kept, and the rest


class StepCompleted(NamedTuple):
    step: int
    started: int  # the position of its `step_started`
    content: list[Json]
    stop_reason: str
    usage: dict[str, int] | None  # here and throughout, None is what an imported run's source did not record
    cost: float | None
    first_token_ms: float | None
    ms: float | None


class StepFailed(NamedTuple):
    step: int
    started: int
    error: str
    ms: float | None
    usage: dict[str, int] | None = None  # set if a whole reply was paid for and discarded
    cost: float | None = None
    retry_in: float | None = None


class FailedOver(NamedTuple):
    step: int
    from_model: str
    to_model: str
    error: str


class ModelReminded(NamedTuple):
    text: str


class ApprovalRequested(NamedTuple):
    tool_call_id: str
    step: int
    slot: int  # which of its step's calls it is
    name: str
    input: Json
    every_call: bool = False  # all of the run's later calls need approval too


class ApprovalDecided(NamedTuple):
    tool_call_id: str
    slot: int
    approved: bool
    reason: str = ""


class ToolStarted(NamedTuple):
    tool_call_id: str
    step: int
    slot: int
    name: str
    input: Json


class ToolResumed(NamedTuple):
    tool_call_id: str
    slot: int


class ToolCompleted(NamedTuple):
    tool_call_id: str
    step: int
    slot: int
    name: str
    output: str
    ms: float | None
    images: Sequence[Any] = ()
    tables: Sequence[Any] = ()
    sandbox: Json | None = None  # snapshot, confinement, lost, notice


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
    sandbox: Json | None = None
    again: bool = False  # the fault is the tool's own: resuming makes the call again
    input: Json | None = None  # set if the call never started


class ContextEdited(NamedTuple):
    operation: Operation
    ranges: Sequence[Sequence[int]] = ()  # half-open, of positions
    target: int | None = None  # edit, undo: the event meant. trim: results before it become pointers
    text: str | None = None


class Emitted(NamedTuple):
    """An event of the user's own."""

    payload: Json


Body = (
    RunStarted | RunPaused | RunCompleted | RunFailed | StepStarted | StepCompleted | StepFailed | FailedOver
    | ModelReminded | ApprovalRequested | ApprovalDecided | ToolStarted | ToolResumed | ToolCompleted | ToolFailed
    | ContextEdited | Emitted
)  # fmt: skip
Stop = RunPaused | RunCompleted | RunFailed
GoingOn = StepStarted | ToolStarted | ToolResumed  # after one of these, a run no longer stands at its last stop
NO_USAGE = Usage()
CALL_ENDS = (ToolCompleted, ToolFailed)
KINDS = {body: re.sub(r"(?<=.)([A-Z])", r"_\1", body.__name__).lower() for body in get_args(Body)[:-1]}
BODIES = {kind: body for body, kind in KINDS.items()}


class Event(NamedTuple):
    """An immutable record at a position in the session that wrote it. `body` is its payload, typed."""

    session_id: str
    position: int
    kind: str
    run_id: str | None
    timestamp: float | None
    id: int
    body: Body

    @property
    def payload(self) -> Json:
        payload: Json = copied(self.body.payload if isinstance(self.body, Emitted) else self.body._asdict())
        return payload

    @property
    def created_at(self) -> datetime | None:
        return None if self.timestamp is None else datetime.fromtimestamp(self.timestamp, UTC)

    def __repr__(self) -> str:
        payload = json.dumps(fields_of(self.body))
        return f"<{self.position} {self.kind} {payload[:100]}{'…' * (len(payload) > 100)}>"


def is_prompt(event: Event) -> bool:
    """Whether it starts a run of its own, rather than one that continues another in a fork."""
    return isinstance(event.body, RunStarted) and not event.body.continues_run_id


def fields_of(body: Body) -> Json:
    """The payload as it is stored: without the fields that have their default."""
    if isinstance(body, Emitted):
        return body.payload
    defaults = body._field_defaults
    return {
        name: value
        for name, value in zip(body._fields, body, strict=True)
        if name not in defaults or (value != defaults[name] and (value != [] or defaults[name] != ()))
    }


def body_of(kind: str, fields: Json) -> Body:
    return BODIES[kind](**fields) if kind in BODIES else Emitted(fields)


def new_event(session_id: str, position: int, run_id: str | None, body: Body, kind: str | None = None) -> Event:
    """An event that equals what will be read back: plain JSON data, with no key in it."""
    kind = kind or KINDS[type(body)]
    try:
        stored = redact(json.dumps(fields_of(body)))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The payload of a {kind} event must be JSON data: {error}.") from None
    body = body_of(kind, json.loads(stored))
    return Event(session_id, position, kind, run_id, round(time.time(), 6), secrets.randbits(63), body)


def user_body(kind: str, payload: Mapping[str, Any]) -> Emitted:
    if not isinstance(kind, str) or not re.fullmatch(r"[\w.:/-]{1,100}", kind):
        raise UsageError(f"An event's kind is a word of at most 100 characters, such as 'note', not {kind!r}.")
    if kind in BODIES:
        raise UsageError(f"Only agentnb writes {kind} events. Choose a kind of your own, such as 'note'.")
    if not isinstance(payload, Mapping):
        raise UsageError(f"An event's payload is a dict, not {type(payload).__name__}.")
    return Emitted(dict(payload))


def spending(events: Iterable[Event], usage: Usage = NO_USAGE, cost: float | None = 0.0) -> tuple[Usage, float | None]:
    """The tokens and dollars of these events, added to those given. One unknown price makes the sum unknown."""
    for event in events:
        body = event.body
        if isinstance(body, StepCompleted) or (isinstance(body, StepFailed) and body.usage):
            usage += Usage(**{name: count or 0 for name, count in (body.usage or {}).items()})
            cost = None if cost is None or body.cost is None else cost + body.cost
    return usage, cost
