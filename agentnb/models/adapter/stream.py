"""One streamed request through Pydantic AI, which runs on an event loop of its own, and its faults."""

import asyncio
from collections.abc import Generator
from queue import Empty, SimpleQueue
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai import messages as pai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, StreamedResponse

from agentnb.errors import ModelError
from agentnb.messages import Json
from agentnb.models import http_errors
from agentnb.models.adapter import connection
from agentnb.models.adapter.reply import is_whole, reply_of, spent
from agentnb.models.adapter.request import messages_of, parameters_of
from agentnb.models.hosted import Delta
from agentnb.models.protocol import Reply, Request
from agentnb.support.interrupts import POLL_SECONDS
from agentnb.support.redaction import redact

# The harness retries, so that each attempt is in the log. And the system prompt is the logged one, with nothing added.
SETTINGS = {"max_retries": 0, "framing_announcement": "never"}


def stream(name: str, model: Model, request: Request, settings: Json, timeout: float) -> Generator[Delta | Reply]:
    """Yield deltas in the caller's thread, then the reply. Closing it ends the request."""
    messages, parameters = messages_of(request, name), parameters_of(request)
    chosen: Any = SETTINGS | settings | {"max_tokens": request.max_tokens}
    deltas: SimpleQueue[Delta | None] = SimpleQueue()
    opened: list[StreamedResponse] = []

    async def receive() -> None:
        async with (
            asyncio.timeout(timeout) as deadline,
            model_request_stream(
                model, messages, model_settings=chosen, model_request_parameters=parameters, instrument=False
            ) as events,
        ):
            opened.append(events)
            async for event in events:
                deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                if delta := _delta(event):
                    deltas.put(delta)

    future = asyncio.run_coroutine_threadsafe(receive(), connection.loop())
    future.add_done_callback(lambda _: deltas.put(None))
    has_output = False
    try:
        for delta in iter(lambda: _next(deltas), None):
            has_output = has_output or bool(delta[1])
            yield delta
    finally:
        future.cancel()
    error, response = future.exception(), opened[0].get() if opened else None
    if response and not error and is_whole(response):
        yield reply_of(name, response)
        return
    match error:
        case exceptions.ModelHTTPError(in_stream=False):
            raise http_errors.from_status(name, error.status_code, error.body, error.headers or {})
        case exceptions.ModelConnectionError() if not response:
            raise http_errors.unreachable(name, model.base_url, error)
        case exceptions.UserError():
            raise http_errors.refused_media(f"{name}: {error}") or ModelError(redact(f"{name}: {error}"))
        case TimeoutError():
            trouble: object = http_errors.stalled(timeout)
        case _:
            trouble = getattr(error, "body", None) or (repr(error) if error else "the stream ended early")
    raise http_errors.from_stream(name, trouble, has_output, spent(name, response) if response else None)


def _next(deltas: SimpleQueue[Delta | None]) -> Delta | None:
    while True:
        try:
            return deltas.get(timeout=POLL_SECONDS)
        except Empty:  # a thread notices an interrupt only between waits
            continue


def _delta(event: pai.ModelResponseStreamEvent) -> Delta | None:
    match getattr(event, "delta", None) or (event.part if isinstance(event, pai.PartStartEvent) else None):
        case pai.TextPart(content=text) | pai.TextPartDelta(content_delta=text):
            return "text", text
        case pai.ThinkingPart(content=thought) | pai.ThinkingPartDelta(content_delta=thought):
            return "thinking", thought or ""
        case pai.ToolCallPart(args=arguments) | pai.ToolCallPartDelta(args_delta=arguments):
            return "other", str(arguments or "")
    return None
