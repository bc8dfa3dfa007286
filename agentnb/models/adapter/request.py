"""A request in Pydantic AI's terms."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages as pai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentnb.errors import UsageError
from agentnb.messages import Json, once_each
from agentnb.models.protocol import Request
from agentnb.models.wire import blocks_of, encode, valid_tool_name


def parameters_of(request: Request) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool["name"],
            description=tool.get("description"),
            parameters_json_schema=tool["input_schema"],
            strict=tool.get("strict", False),
        )
        for tool in sendable(request.tools)
    ]
    return ModelRequestParameters(function_tools=tools)


def messages_of(request: Request, model: str) -> list[pai.ModelMessage]:
    messages: list[pai.ModelMessage] = []
    called: dict[str, str] = {}
    asked: list[pai.ModelRequestPart] = [pai.SystemPromptPart(sendable(request.system))] if request.system else []
    for message in once_each(sendable, request.messages):
        blocks = blocks_of(message["content"])
        if message["role"] != "assistant":
            asked += _request_parts(blocks, called)
        elif parts := list(_response_parts(blocks, model)):
            called |= {part.tool_call_id: part.tool_name for part in parts if isinstance(part, pai.ToolCallPart)}
            maker = next(filter(None, (part.provider_name for part in parts)), None)
            messages += [pai.ModelRequest(asked), pai.ModelResponse(parts, provider_name=maker)]
            asked = []
    return [message for message in [*messages, pai.ModelRequest(asked)] if message.parts]


def sendable(value: Any) -> Any:
    """Copy JSON data without the lone surrogates that no API takes."""
    return json.loads(encode(value))


def _request_parts(blocks: list[Json], called: dict[str, str]) -> Iterator[pai.ModelRequestPart]:
    for block in blocks:
        if block["type"] == "tool_result":
            call_id, content = block["tool_use_id"], _content(blocks_of(block.get("content") or []))
            outcome: Any = "failed" if block.get("is_error") else "success"
            yield pai.ToolReturnPart(called.get(call_id, "unknown"), content, call_id, outcome=outcome)
    if content := _content(blocks):
        yield pai.UserPromptPart(content)


def _content(blocks: list[Json]) -> str | list[Any]:
    """Translate text and media. Text alone becomes one string, which is all that some servers take."""
    items = [_item(block) for block in blocks if block["type"] in ("text", "image", "document")]
    return "\n\n".join(items) if all(isinstance(item, str) for item in items) else items


def _item(block: Json) -> Any:
    match block:
        case {"type": "text", "text": text} | {"source": {"type": "text", "data": text}}:
            return text
        case {"source": {"type": "base64", "data": data, "media_type": media_type}}:
            return pai.BinaryContent(base64.b64decode(data), media_type=media_type)
        case {"source": {"type": "url", "url": url}}:
            return pai.ImageUrl(url) if block["type"] == "image" else pai.DocumentUrl(url)
    raise UsageError(f"This model cannot read this {block['type']}: its source is of type {block['source']['type']!r}.")


def _response_parts(blocks: list[Json], model: str) -> Iterator[pai.TextPart | pai.ThinkingPart | pai.ToolCallPart]:
    """Translate a reply, less other models' thinking and the work of providers' own tools."""
    seal: Json = {}
    for block in blocks:
        match block:
            case {"type": "reasoning", "model": author, "next_part": fields} if author == model:
                seal = fields
                continue
            case {"type": "reasoning", "model": author, "part": fields} if author == model:
                yield pai.ThinkingPart(block["thinking"], **fields)
            case {"type": "text", "text": text} if text.strip():
                yield pai.TextPart(text, **seal)
            case {"type": "tool_use"}:
                yield pai.ToolCallPart(valid_tool_name(block["name"]), block["input"], block["id"], **seal)
        seal = {}
