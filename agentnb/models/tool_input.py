"""A tool call's arguments, from the JSON text that the model wrote."""

import json
import math
from contextlib import suppress

from agentnb.errors import StreamError
from agentnb.messages import Json


def parse_tool_input(model: str, text: str, stop_reason: str) -> Json:
    """Unfinished JSON is never guessed at: it is `{}` where the stop reason says why, and otherwise an error."""
    with suppress(ValueError, RecursionError):
        # NaN and Infinity are not JSON, so sending them back as numbers would fail every later request.
        if isinstance(arguments := json.loads(text or "{}", parse_constant=str, parse_float=_finite), dict):
            return arguments
    if stop_reason in ("tool_use", "end_turn"):
        raise StreamError(f"{model} called a tool with arguments that are not a JSON object.")
    return {}


def _finite(number: str) -> float | str:
    return value if math.isfinite(value := float(number)) else number
