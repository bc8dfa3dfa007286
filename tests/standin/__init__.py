"""A loopback server that stands in for the Messages and Responses APIs, reached through the real SDKs."""

from tests.standin.server import StandIn
from tests.standin.turns import call, cut_stream, hang_up, http_error, say, search, stream_error, think, turn

__all__ = ["StandIn", "call", "cut_stream", "hang_up", "http_error", "say", "search", "stream_error", "think", "turn"]
