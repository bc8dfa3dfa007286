"""Every error that agentnb raises on purpose. Each message names the cause and, where there is one, the way on."""

from types import UnionType


class AgentnbError(Exception):
    """Something the user can act on. A notebook shows its message, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class UsageError(AgentnbError, ValueError):
    """A mistake in a call or a command. Nothing was written."""


class OutOfRange(UsageError, IndexError):
    """A position that the session does not have."""


class LogError(AgentnbError):
    """The log cannot be read or written."""


class Conflict(LogError):
    """An append did not come at the session's end, or came from a harness that has lost its claim."""


class SessionBusy(AgentnbError):
    """Another harness is working on the session."""


class ToolError(Exception):
    """Raise this in a tool to hand the model an error that it can work around. The run goes on."""


class SandboxError(AgentnbError):
    """The sandbox cannot be started, or cannot give what was asked of it."""


class MissingKey(AgentnbError):
    """The model's provider has no credentials."""


class ModelError(AgentnbError):
    """A model call failed."""


class ModelUnavailable(ModelError):
    """A fault that a retry or another model may get past: the connection, 402, 408, 429, 5xx or a spend limit."""

    def __init__(self, message: str, *, retry: bool = True, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry = retry
        self.retry_after = retry_after


class StreamError(ModelError):
    """The reply broke off after it had begun. What had arrived is no answer."""


class ContextOverflow(ModelError):
    """The request is larger than the model accepts."""


class ThinkingRejected(ModelError):
    """The provider no longer accepts thinking that the request sent back."""


class Refusal(ModelError):
    """The model declined to answer."""


def require(value: object, kind: type | UnionType, takes: str) -> None:
    """`takes` says what is wanted, as in "system= takes text"."""
    if not isinstance(value, kind):
        raise UsageError(f"{takes}, not {' '.join(repr(value)[:60].split())}.")
