"""An item of the Responses API, as the OpenAI Agents SDK and Codex save them."""

from collections.abc import Iterator
from typing import Any

from agentnb.formats.readers import chat, fields
from agentnb.formats.readers.builder import Fragment, Output, Piece
from agentnb.formats.readers.conversation import Notes, Reply
from agentnb.formats.readers.fields import optional, required
from agentnb.messages import Json

NAME = "OpenAI Responses items"
# The provider's own work, beside the items whose type ends in `_call`.
HOSTED = ("tool_search_call", "tool_search_output", "mcp_list_tools", "mcp_approval_request", "compaction")


def is_item(value: Json) -> bool:
    """Whether it is an item that no list of chat messages has."""
    kind = value.get("type")
    if not isinstance(kind, str):
        return value.get("object") == "response" and "output" in value
    if kind.endswith(("_call", "_call_output")):
        return "call_id" in value or (kind != "tool_call" and "id" in value and "status" in value)
    return kind == "reasoning" and "summary" in value


def pieces(item: Any, notes: Notes, time: float | None = None) -> Iterator[Piece]:
    if isinstance(item, dict) and item.get("object") == "response":
        yield reply_in(item, notes)
        return
    kind = (
        "message" if isinstance(item, dict) and "role" in item and not item.get("type") else required(item, "type", str)
    )
    if kind == "message":
        for piece in chat.pieces(item if time is None else item | {"timestamp": time}, notes):
            yield Fragment(piece) if isinstance(piece, Reply) else piece
    elif kind.endswith("_call_output"):
        output = item.get("output")
        text, images = fields.text_and_images([output] if kind == "computer_call_output" else output, notes)
        call_id = optional(item, "call_id", str) or optional(item, "id", str)
        yield Output(call_id, text, images, time, "failed" if item.get("status") == "failed" else None)
    elif blocks := blocks_of(kind, item, notes):
        yield Fragment(Reply("", time, blocks))


def blocks_of(kind: str, item: Json, notes: Notes) -> list[Json]:
    if kind == "message":
        return fields.reply_blocks(item.get("content"), notes)
    if kind == "reasoning":
        parts = fields.objects(item, "summary") or fields.objects(item, "content")
        return [fields.thought("\n\n".join(required(part, "text", str) for part in parts))]
    if kind == "function_call":
        return [fields.call(optional(item, "call_id", str), required(item, "name", str), item.get("arguments"))]
    if kind.endswith("_call") and kind not in HOSTED and (call_id := optional(item, "call_id", str)):
        arguments = item.get("action") or item.get("operation") or {"input": item.get("input", item.get("actions"))}
        return [fields.call(call_id, optional(item, "name", str) or kind.removesuffix("_call"), arguments)]
    if kind.endswith("_call") or kind in HOSTED:
        return [fields.hosted(kind, item)]
    notes.skip(kind, "item")
    return []


def reply_in(response: Json, notes: Notes) -> Reply:
    """Read a whole response."""
    items, model = fields.objects(response, "output"), fields.model_in(response, "model")
    content = [block for item in items for block in blocks_of(required(item, "type", str), item, notes)]
    stop = fields.stop_reason(optional(fields.section(response, "incomplete_details"), "reason", str))
    time = fields.time_of(response.get("completed_at") or response.get("created_at"))
    return Reply("", time, content, model, stop, *fields.usage_and_cost(response, model))
