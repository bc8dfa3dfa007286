"""A LangChain message, from `messages_to_dict`, `dumpd` or `model_dump`."""

from collections.abc import Iterator
from typing import Any

from agentnb.formats.readers import chat, fields
from agentnb.formats.readers.builder import Instruction, Output, Piece, said
from agentnb.formats.readers.conversation import Notes, Reply
from agentnb.formats.readers.fields import count, optional, required, section
from agentnb.messages import Json

NAME = "LangChain messages"
# `tool_calls` lists every call, whichever of these its provider also put in the content.
CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "custom_tool_call", "tool_call_chunk", "invalid_tool_call")


def unwrapped(value: Json) -> Json:
    """Return the message's own fields, with its class as their `type`."""
    if "lc" in value and isinstance(own := value.get("kwargs"), dict) and isinstance(path := value.get("id"), list):
        return own | {"type": path[-1] if path else None}
    return value["data"] | {"type": value.get("type")} if isinstance(value.get("data"), dict) else value


def kind_of(message: Json) -> str:
    return str(message.get("type")).removesuffix("Chunk").removesuffix("Message").lower()


def is_item(value: Json) -> bool:
    return "type" in value and kind_of(message := unwrapped(value)) in ("human", "ai") and "content" in message


def pieces(value: Any, notes: Notes) -> Iterator[Piece]:
    if isinstance(value, dict) and "role" in value:  # a graph's input may mix in plain messages
        yield from chat.pieces(value, notes)
        return
    required(value, "type", str)
    message = unwrapped(value)
    kind, content = kind_of(message), message.get("content")
    if kind == "ai":
        yield reply_in(message, notes)
    elif kind == "human":
        yield said(content, None, notes)
    elif kind == "system":
        yield Instruction(said(content, None, notes).text)
    elif kind in ("tool", "function"):
        text, images = fields.text_and_images(content, notes)
        call_id, name = optional(message, "tool_call_id", str), optional(message, "name", str)
        yield Output(call_id, text, images, None, "failed" if message.get("status") == "error" else None, name)
    elif kind == "chat":
        yield from chat.pieces(message, notes)
    else:
        notes.skip(kind, "message")


def reply_in(message: Json, notes: Notes) -> Reply:
    listed = [*fields.objects(message, "tool_calls"), *fields.objects(message, "invalid_tool_calls")]
    calls = [fields.call(optional(c, "id", str), optional(c, "name", str) or "unnamed", c.get("args")) for c in listed]
    parts = fields.parts_of(message.get("content"))
    parts = [part for part in parts if not (calls and required(part, "type", str) in CALL_BLOCKS)]
    # Before `tool_calls`, calls were kept only in the provider's form.
    older = [] if calls else chat.reply_in(section(message, "additional_kwargs"), None, notes).calls
    about, usage = section(message, "response_metadata"), section(message, "usage_metadata")
    model, cached = fields.model_in(about, "model_name") or fields.model_in(about, "model"), "input_token_details"
    counts = [count(usage, "input_tokens"), count(usage, "output_tokens")]
    counts += [count(section(usage, cached), name) for name in ("cache_read", "cache_creation")]
    stop = fields.stop_reason(optional(about, "stop_reason", str) or optional(about, "finish_reason", str))
    content = [*fields.reply_blocks(parts, notes), *calls, *older]
    return Reply("", None, content, model, stop, *fields.spent(model, counts, cache_included=True))
