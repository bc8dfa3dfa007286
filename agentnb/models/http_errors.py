"""Turns the providers' errors into ours, whose classes tell the harness what to do next."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from agentnb.errors import ContextOverflow, MediaRejected, ModelError, ModelUnavailable, StreamError, ThinkingRejected
from agentnb.messages import Usage
from agentnb.support.redaction import redact

# Each is looked for in an error's whole body, codes included: for most, the APIs have only a message.
TOO_LONG = re.compile(
    r"(prompt|input) is too long|context_length_exceeded|maximum context length"
    r"|exceeds? (the )?(available )?context (window|limit|size)|input token count .* exceeds",
    re.IGNORECASE,
)
WINDOW = re.compile(r"(?:context (?:length is|size) \(?|tokens allowed \(|tokens > )(\d{3,})")
REFUSED_MEDIA = {
    "image": re.compile(
        r"image(s|[ _]inputs?|_url)? (is|are) (not|only) supported|support (for )?(image|vision|multimodal)"
        r"(s| inputs?)?(?! ?(format|type|/))\b|not a multimodal model|unknown variant image_url",
        re.IGNORECASE,
    ),
    "document": re.compile(
        r"(pdf|document|file)(s| inputs?)? (is|are) (not|only) supported|not support (pdf|document|file)"
        r"|unsupported content\[\]\.type|unknown (variant|part type:) (file|document)",
        re.IGNORECASE,
    ),
}
STALE_THINKING = re.compile(
    r"bound to a different conversation|(invalid|corrupt\w*|missing a).{0,30}(signature|encrypted.content)"
    r"|(thinking|thought|reasoning).{0,40}(signature|cannot be modified)|invalid data in redacted_thinking"
    r"|without its required ('reasoning'|following) item|item with id 'rs_\w+' not found",
    re.IGNORECASE,
)
OUT_OF_MONEY = re.compile(
    r"spend_limit_reached|insufficient_quota|billing_hard_limit|credit balance|usage limits?\b", re.IGNORECASE
)
LONGEST_MESSAGE = 2000
# The status that an error inside a stream would have had, by a word of its type or code.
TWINS = {
    "overloaded": 529,
    "rate_limit": 429,
    "too_many_requests": 429,
    "quota": 429,
    "billing": 402,
    "invalid": 400,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
}


class Reported(Exception):
    """An event of a stream that tells of an error."""

    def __init__(self, body: object) -> None:
        self.body = body


def from_status(model: str, status: int, body: object, headers: Mapping[str, str]) -> ModelError:
    said = _message_in(body)
    everything = f"{said} {body}".replace("`", "")
    message = f"{model} answered {status}: {said}"
    if status == 402 or (status in (400, 403, 429) and OUT_OF_MONEY.search(everything)):
        return ModelUnavailable(message, retry=False)
    if status == 413 or (status != 429 and TOO_LONG.search(everything)):
        return _overflow(message)
    if rejected := refused_media(message):  # llama.cpp says so with a 500
        return rejected
    if status in (408, 429) or status >= 500:
        retry = headers.get("x-should-retry") != "false"
        return ModelUnavailable(
            message, retry=retry, retry_after=_retry_after(headers), rate_limited=status in (429, 529)
        )
    if status not in (401, 403) and STALE_THINKING.search(everything):
        return ThinkingRejected(message)
    advice = {401: "\nCheck the key.", 404: "\nCheck the model's name and the base URL."}
    return ModelError(message + advice.get(status, ""))


def from_stream(model: str, body: object, has_output: bool, spent: tuple[Usage, float | None] | None) -> ModelError:
    """Classify a stream that did not finish. Until there is output, it is the HTTP error that it might have been."""
    if TOO_LONG.search(str(body)):
        return _overflow(f"{model}: {_message_in(body)}")
    if has_output:
        error = StreamError(f"The reply from {model} broke off: {_message_in(body)}")
        error.usage, error.cost = spent or (None, None)
        return error
    if isinstance(body, dict):
        return from_status(model, _twin_status(body), body, {})
    return ModelUnavailable(f"{model} gave no reply: {_message_in(body)}")


def stalled(seconds: float) -> str:
    return f"it made no progress for {seconds:g} seconds. A slow model needs a longer timeout=."


def unreachable(model: str, url: str | None, error: BaseException) -> ModelUnavailable:
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    server = urlsplit(url or "").netloc.rpartition("@")[2]
    advice = "Check that its server is running, and its base URL."
    return ModelUnavailable(redact(f"Cannot reach {model} at {server}: {str(error).rstrip('.')}. {advice}"))


def refused_media(message: str) -> MediaRejected | None:
    for block_type, pattern in REFUSED_MEDIA.items():
        if pattern.search(message.replace("`", "")):
            error = MediaRejected(redact(message))
            error.block_type = block_type
            return error
    return None


def _overflow(message: str) -> ContextOverflow:
    error = ContextOverflow(message)
    error.window = int(found[1]) if (found := WINDOW.search(message)) else None
    return error


def _twin_status(body: dict[str, object]) -> int:
    inner = error if isinstance(error := body.get("error"), dict) else body
    if isinstance(code := inner.get("code"), int) and code >= 400:
        return code
    kinds = (str(inner.get("code")), str(inner.get("type")))
    return next((status for kind in kinds for word, status in TWINS.items() if word in kind), 500)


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
