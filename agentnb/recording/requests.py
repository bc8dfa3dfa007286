"""Reads a request's body, at the cost of what it adds to an earlier one."""

from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from agentnb.formats.readers import chat, fields, responses
from agentnb.formats.readers.conversation import Malformed, Notes
from agentnb.formats.readers.exchanges import History
from agentnb.formats.readers.json_files import parsed, without_keys
from agentnb.messages import Json
from agentnb.recording.exchange import Exchange

# Only these are kept: other parameters can hold tokens, as `mcp_servers` does, or say who the user is.
SETTINGS = (
    "temperature", "top_p", "top_k", "seed", "stop", "stop_sequences", "thinking", "reasoning", "reasoning_effort",
    "output_config", "response_format", "text", "tool_choice", "parallel_tool_calls",
)  # fmt: skip
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
UNCLIPPED = 2**31 - 1  # the model saw each result whole
KEPT_HISTORIES = 64

split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Request(NamedTuple):
    history: History
    model: str | None
    setup: Json
    max_tokens: int | None
    after: str | None  # the response or conversation that the server puts before its messages
    conversation: str | None


class Requests:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._histories: deque[tuple[bytes, History]] = deque(maxlen=KEPT_HISTORIES)  # each without its last bracket
        self._tools = lru_cache(maxsize=KEPT_HISTORIES)(lambda raw: fields.definitions(parsed(without_keys(raw))))

    def read(self, exchange: Exchange) -> Request:
        parts = {name: bytes(raw) for name, raw in split(exchange.request).items()}
        history = self._history(parts.pop("input" if exchange.api == "responses" else "messages", b"[]"), exchange)
        tools = self._tools(parts.pop("tools", None) or parts.pop("functions", b"[]"))
        body = parsed(without_keys(msgspec.json.encode({name: msgspec.Raw(raw) for name, raw in parts.items()})))
        system = fields.text_and_media(body.get("system") or body.get("instructions"), self._notes)[0]
        setup = {
            "system": "\n\n".join(filter(None, [system, *history.system])),
            "tools": tools,
            "settings": {name: body[name] for name in SETTINGS if body.get(name) is not None},
            "max_result_chars": UNCLIPPED,
        }
        conversation: Any = body.get("conversation")
        conversation = conversation.get("id") if isinstance(conversation, dict) else conversation
        model = fields.model_in(body, "model") or exchange.model_in_path
        limit = next(filter(None, (fields.count(body, name) for name in LIMITS)), None)
        return Request(history, model, setup, limit, body.get("previous_response_id") or conversation, conversation)

    def _history(self, raw: bytes, exchange: Exchange) -> History:
        start, rest = None, raw
        for earlier in self._histories:
            if raw.startswith(earlier[0]) and raw[len(earlier[0]) : len(earlier[0]) + 1] == b",":
                start, rest = earlier[1], b"[" + raw[len(earlier[0]) + 1 :]
                self._histories.remove(earlier)
                break
        messages, history = parsed(without_keys(rest)) or [], History(start)
        dialect = responses if exchange.api == "responses" else chat
        for message in [{"role": "user", "content": messages}] if isinstance(messages, str) else messages:
            try:
                history.extend(dialect.pieces(message, self._notes))
            except Malformed as error:  # every later request repeats it, and they are still worth having
                self._notes.skipped[f"message in which {error}"] += 1
        if raw.endswith(b"}]"):
            self._histories.appendleft((raw[:-1], history))
        return history
