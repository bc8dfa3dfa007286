"""What a test tells the stand-in to answer. The same turn plays on every API."""

from dataclasses import dataclass, field, replace

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class HttpError(Exception):
    status: int
    message: str
    type: str
    code: str | None = None
    headers: dict = field(default_factory=dict)


class BrokenRule(Exception):
    """The request is one that the real API refuses."""


class HangUp:
    pass


@dataclass(frozen=True)
class Turn:
    blocks: list
    stop_reason: str | None = None
    delay: float = 0
    pace: float = 0
    cut: str | None = None  # "clean", "broken" or "error": how the stream ends, halfway through its last block
    error: HttpError | None = None
    pings: bytes = b""  # sent again and again after the last event, in place of the stream's end


def say(text):
    return {"type": "text", "text": text}


def think(text):
    return {"type": "thinking", "thinking": text}


def call(name, /, **input):
    return {"type": "tool_use", "name": name, "input": input}


def search(query):
    """A hosted search and its result: over the deferred tools if the request has a tool search, else of the web."""
    return {"type": "search", "query": query}


def turn(*blocks, stop_reason=None, delay=0, pace=0):
    """A reply that starts after `delay` seconds and waits `pace` between events.

    With `stop_reason="max_tokens"`, a closing tool call stops inside its JSON.
    """
    return Turn(_as_blocks(blocks), stop_reason, delay, pace)


def http_error(status, message="The stand-in was told to fail.", type=None, headers=None, code=None):
    return HttpError(status, message, type or ERROR_TYPES.get(status, "api_error"), code, headers or {})


def stream_error(*blocks, message="Overloaded", type="overloaded_error", code=None):
    """A 200 stream with an error event halfway through the last block."""
    return Turn(
        _as_blocks(blocks or ["The answer is about to"]), cut="error", error=HttpError(200, message, type, code)
    )


def early_error(message="Overloaded", type="overloaded_error", code=None):
    """A 200 stream with an error event before any output."""
    return Turn([], cut="error", error=HttpError(200, message, type, code))


def endless(given, pings=b": keep-alive\n\n"):
    """The turn, whole or cut, and then only pings."""
    return replace(as_turn(given), pings=pings)


def cut_stream(*blocks, broken=False):
    """A 200 stream that stops halfway through the last block: as if complete, or with the connection `broken`."""
    return Turn(_as_blocks(blocks or ["The answer is about to"]), cut="broken" if broken else "clean")


def hang_up():
    """Close the connection without a response."""
    return HangUp()


def as_turn(given):
    if isinstance(given, Turn | HttpError | HangUp):
        return given
    return turn(*given) if isinstance(given, list | tuple) else turn(given)


def _as_blocks(blocks):
    return [say(block) if isinstance(block, str) else block for block in blocks]
