"""A request in the Responses API's form. Each of our blocks becomes an input item, or a part of one."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from agentnb.errors import UsageError
from agentnb.messages import Json, once_each
from agentnb.models.protocol import Request
from agentnb.models.wire import Encoder, blocks_of, encode, join_body, valid_tool_name

HOSTED = {"call_id": None, "execution": "server", "status": "completed"}


def openai_body(request: Request, parameters: Json) -> bytes:
    tools = [_tool(tool) for tool in request.tools]
    deferred = encode({tool["name"]: tool for tool in tools if tool.get("defer_loading")})
    given = {key: value for key, value in (("instructions", request.system), ("tools", tools)) if value}
    return join_body(given | parameters, "input", once_each(_encoder(deferred), request.messages))


def _tool(tool: Json) -> Json:
    if tool.get("type") == "tool_search":
        return {"type": "tool_search"}
    if "input_schema" not in tool:
        return tool
    described = {key: tool[key] for key in ("name", "description", "defer_loading") if tool.get(key)}
    # Left out, strict is on, and makes every optional argument required.
    return {"type": "function", **described, "parameters": tool["input_schema"], "strict": tool.get("strict", False)}


@lru_cache(maxsize=64)
def _encoder(deferred_json: bytes) -> Encoder:
    """The same function for the same tools, since a message remembers its encoding by the function."""
    deferred = json.loads(deferred_json)

    def encode_items(message: Json) -> bytes:
        role, blocks = message["role"], blocks_of(message["content"])
        items = _assistant_items(blocks, deferred) if role == "assistant" else _user_items(role, blocks)
        return b",".join(map(encode, items))

    return encode_items


def _user_items(role: str, blocks: list[Json]) -> Iterator[Json]:
    for are_results, group in groupby(blocks, lambda block: block["type"] == "tool_result"):
        if are_results:
            yield from map(_call_output, group)
        elif parts := _parts(list(group)):
            yield {"role": "developer" if role == "system" else role, "content": parts}


def _call_output(result: Json) -> Json:
    parts = _parts(blocks_of(result.get("content") or []))
    if result.get("is_error"):  # the API has no such flag
        parts.insert(0, {"type": "input_text", "text": "The tool failed:"})
    only_text = all(part["type"] == "input_text" for part in parts)
    output = "\n".join(part["text"] for part in parts) if only_text else parts
    return {"type": "function_call_output", "call_id": result["tool_use_id"], "output": output}


def _parts(blocks: list[Json]) -> list[Json]:
    return [_part(block) for block in blocks if block["type"] in ("text", "image", "document")]


def _part(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text} | {"source": {"type": "text", "data": text}}:
            return {"type": "input_text", "text": text}
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        case {"type": "image", "source": {"type": "base64"} as source}:
            return {"type": "input_image", "image_url": _data_url(source), "detail": "auto"}
        case {"source": {"type": "url", "url": url}}:
            return {"type": "input_file", "file_url": url}
        case {"source": {"type": "base64"} as source}:
            filename = f"{(block.get('title') or 'document').removesuffix('.pdf')}.pdf"
            return {"type": "input_file", "filename": filename, "file_data": _data_url(source)}
    raise UsageError(f"OpenAI cannot read this {block['type']}: its source is of type {block['source']['type']!r}.")


def _data_url(source: Json) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"


def _assistant_items(blocks: list[Json], deferred: Json) -> list[Json]:
    pairs = [(block, item) for block in blocks if (item := _assistant_item(block, deferred))]
    while pairs and pairs[-1][0]["type"] == "reasoning":  # the API refuses reasoning that led to nothing
        pairs.pop()
    # An id ties an item to the reasoning before it. So a turn has its ids only while it is whole.
    ids = [block.get("openai", {}).get("id") for block, _ in pairs]
    if all(ids) and any(block["type"] == "reasoning" for block, _ in pairs):
        return [_identified(item, item_id) for (_, item), item_id in zip(pairs, ids, strict=True)]
    # The work of OpenAI's own tools cannot be sent without its id, so it is left out with its reasoning.
    return [item for block, item in pairs if block["type"] != "reasoning" and not block.get("reasoned")]


def _identified(item: Json, item_id: str) -> Json:
    if "role" not in item:
        return {**item, "id": item_id}
    content = [{"type": "output_text", "text": item["content"], "annotations": []}]
    return {**item, "id": item_id, "status": "completed", "content": content}


def _assistant_item(block: Json, deferred: Json) -> Json | None:
    """Translate a block. None for other providers' thinking, and the work of their other server tools."""
    own: Json = {key: value for key, value in block.get("openai", {}).items() if key != "id"}
    match block["type"]:
        case "text" if block["text"]:
            return {"type": "message", "role": "assistant", "content": block["text"], **own}
        case "reasoning" | "openai_item" if "openai" in block:
            return dict(block["openai"])
        case "tool_use":
            # A tool that a search loaded lives in a namespace of its own name.
            namespace = {"namespace": block["name"]} if block["name"] in deferred else {}
            name = valid_tool_name(block["name"])
            call = {"call_id": block["id"], "name": name, "arguments": encode(block["input"]).decode()}
            return {"type": "function_call", **call, **namespace}
        case "server_tool_use" if deferred and block["name"].startswith("tool_search"):
            return {"type": "tool_search_call", **HOSTED, "arguments": own.get("arguments", block["input"])}
        case "tool_search_tool_result" if deferred:
            names = [reference["tool_name"] for reference in block["content"].get("tool_references", [])]
            tools = [deferred[name] for name in names if name in deferred]
            return {"type": "tool_search_output", **HOSTED, "tools": tools}
    return None
