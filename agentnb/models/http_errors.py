"""Turns the providers' errors into ours, whose classes tell the harness what to do next."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from agentnb.errors import ContextOverflow, ModelError, ModelUnavailable, StreamError, ThinkingRejected
from agentnb.support.redaction import redact

# Each is looked for in an error's whole body, codes included: for most, the APIs have only a message.
TOO_LONG = re.compile(
    r"(prompt|input) is too long|context_length_exceeded|maximum context length"
    r"|exceeds? (the )?(available )?context (window|limit|size)",
    re.IGNORECASE,
)
STALE_THINKING = re.compile(
    r"bound to a different conversation|invalid `(signature|data)` in `(redacted_)?thinking`"
    r"|thinking` blocks .* cannot be modified|invalid_encrypted_content"
    r"|without its required ('reasoning'|following) item|item with id 'rs_\w+' not found",
    re.IGNORECASE,
)
OUT_OF_MONEY = re.compile(
    r"spend_limit_reached|insufficient_quota|billing_hard_limit|credit balance|usage limits?\b", re.IGNORECASE
)
LONGEST_MESSAGE = 2000


def from_status(model: str, status: int, body: object, headers: Mapping[str, str]) -> ModelError:
    said, everything = _message_in(body), f"{_message_in(body)} {body}"
    message = f"{model} answered {status}: {said}"
    if status == 402 or (status in (400, 403, 429) and OUT_OF_MONEY.search(everything)):
        return ModelUnavailable(message, retry=False)
    if status == 413 or (status != 429 and TOO_LONG.search(everything)):
        return ContextOverflow(message)
    if status in (408, 429) or status >= 500:
        retry = headers.get("x-should-retry") != "false"
        return ModelUnavailable(
            message, retry=retry, retry_after=_retry_after(headers), rate_limited=status in (429, 529)
        )
    if STALE_THINKING.search(everything):
        return ThinkingRejected(message)
    advice = {401: "\nCheck the key.", 404: "\nCheck the model's name and the base URL."}
    return ModelError(message + advice.get(status, ""))


def from_stream(model: str, body: object) -> ModelError:
    # OpenAI reports a request that is too long only once the stream has begun.
    if TOO_LONG.search(str(body)):
        return ContextOverflow(f"{model}: {_message_in(body)}")
    return StreamError(f"The reply from {model} broke off: {_message_in(body)}")


def _message_in(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return redact(str(body or "no reason was given"))[:LONGEST_MESSAGE]


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, read in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(read(headers[name]))):
                return max(seconds, 0)
    return None
