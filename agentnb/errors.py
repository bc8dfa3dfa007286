"""Every error that agentnb raises on purpose. Each message names the cause and, where there is one, the way on."""

from types import UnionType
from typing import Any, Literal

# Why a step or a run failed, as its event records it.
FailureKind = Literal[
    "rate_limited", "unavailable", "stream", "overflow", "thinking_rejected", "refusal", "discarded", "model",
    "tool", "sandbox", "log", "interrupted", "died", "other",
]  # fmt: skip


class AgentnbError(Exception):
    """Something the user can act on. A notebook shows its message, without a traceback."""

    failure: FailureKind | None = None

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class UsageError(AgentnbError, ValueError):
    """A mistake in a call or a command. Nothing was written."""


class OutOfRange(UsageError, IndexError):
    """A position that the session does not have."""


class LogError(AgentnbError):
    """The log cannot be read or written."""

    failure: FailureKind = "log"


class Conflict(LogError):
    """An append did not come at the session's end, or came from a harness that has lost its claim."""


class Disconnected(LogError):
    """The connection to the log was lost, so the last write may or may not have happened."""


class MissingBlob(LogError):
    """The log does not have a blob that was asked for."""


class SessionBusy(AgentnbError):
    """Another harness is working on the session."""


class ToolError(Exception):
    """Raise this in a tool to hand the model an error that it can work around. The run goes on."""


class SandboxError(AgentnbError):
    """The sandbox cannot be started, or cannot give what was asked of it."""

    failure: FailureKind = "sandbox"


class MissingKey(AgentnbError):
    """The model's provider has no credentials."""


class ModelError(AgentnbError):
    """A model call failed."""

    failure: FailureKind = "model"


class ModelUnavailable(ModelError):
    """A fault that a retry or another model may get past: the connection, 402, 408, 429, 5xx or a spend limit."""

    def __init__(
        self, message: str, *, retry: bool = True, retry_after: float | None = None, rate_limited: bool = False
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.retry_after = retry_after
        self.failure = "rate_limited" if rate_limited else "unavailable"


class StreamError(ModelError):
    """The reply broke off after it had begun. What had arrived is no answer."""

    failure = "stream"
    usage: Any = None  # the `Usage` that the server had reported by then
    cost: float | None = None


class ContextOverflow(ModelError):
    """The request is larger than the model accepts."""

    failure = "overflow"
    window: int | None = None  # in tokens, if the server names it


class MediaRejected(ModelError):
    """The model cannot take images, or cannot take PDFs."""

    block_type = "image"


class ThinkingRejected(ModelError):
    """The provider no longer accepts thinking that the request sent back."""

    failure = "thinking_rejected"


class Refusal(ModelError):
    """The model declined to answer."""

    failure = "refusal"


def failure_kind(error: BaseException, otherwise: FailureKind) -> FailureKind:
    """Classify an error. One that is not agentnb's own counts as `otherwise`."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return (error.failure if isinstance(error, AgentnbError) else None) or otherwise


def require(value: object, kind: type | UnionType, takes: str) -> None:
    """Raise `UsageError` unless `value` is of this kind. `takes` says what is wanted, as in "system= takes text"."""
    if not isinstance(value, kind):
        raise UsageError(f"{takes}, not {' '.join(repr(value)[:60].split())}.")
