"""A loopback server that stands in for the Messages, Responses, Chat Completions and Gemini APIs, for the real SDKs."""

from tests.standin.server import StandIn
from tests.standin.turns import (
    call,
    cut_stream,
    early_error,
    endless,
    hang_up,
    http_error,
    say,
    search,
    stream_error,
    think,
    turn,
)

__all__ = [
    "StandIn",
    "call",
    "cut_stream",
    "early_error",
    "endless",
    "hang_up",
    "http_error",
    "say",
    "search",
    "stream_error",
    "think",
    "turn",
]
