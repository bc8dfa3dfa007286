"""A request in the Messages API's form, with its cache markers."""

from collections.abc import Iterator
from functools import lru_cache, partial

from agentnb.messages import THINKING_BLOCKS, Json, once_each, text_block
from agentnb.models.protocol import Request
from agentnb.models.wire import Encoder, blocks_of, encode, join_body

FOREIGN_BLOCKS = frozenset({"reasoning", "openai_item"})
FOREIGN_FIELDS = frozenset({"openai", "cache_control"})


def claude_body(request: Request, parameters: Json, cache: str | None) -> bytes:
    tools = [_tool(tool) for tool in request.tools]
    system = [text_block(request.system)] if request.system.strip() else []
    declared = frozenset(tool.get("name", "") for tool in tools)
    parts = once_each(_encoder(declared), request.messages)
    if cache:
        marker = {"type": "ephemeral", "ttl": cache} if cache == "1h" else {"type": "ephemeral"}
        # Tools come before the system prompt in the cache. Every session of an agent shares both.
        system, tools = (_marked(system, marker), tools) if system else (system, _marked(tools, marker))
        for index in _ends_of_last_requests(request.messages, parts):
            parts[index] = _encode(request.messages[index], declared, marker)
    given = {key: value for key, value in (("tools", tools), ("system", system)) if value}
    return join_body(given | parameters, "messages", parts)


def _ends_of_last_requests(messages: list[Json], parts: list[bytes]) -> Iterator[int]:
    """Where this request ends, to write the cache, and where the one before it ended, to read it.

    The API looks back only 20 blocks from a marker, and one turn can be longer than that.
    """
    earlier = (index for index in reversed(range(len(parts))) if parts[index])
    if (last := next(earlier, None)) is None:
        return
    yield last
    after_reply = messages[last]["role"] == "assistant"
    for index in earlier:
        if messages[index]["role"] == "assistant":
            after_reply = True
        elif after_reply:
            yield index
            return


def _tool(tool: Json) -> Json:
    if tool.get("type") == "tool_search":
        name = f"tool_search_tool_{tool['strategy']}"
        return {"type": f"{name}_20251119", "name": name}
    return tool


@lru_cache(maxsize=256)
def _encoder(declared: frozenset[str]) -> Encoder:
    """The same function for the same tools, since a message remembers its encoding by the function."""
    return partial(_encode, declared=declared)


def _encode(message: Json, declared: frozenset[str], marker: Json | None = None) -> bytes:
    blocks = [_block(block, declared) for block in blocks_of(message["content"]) if _is_sendable(block)]
    if not blocks:
        return b""
    return encode({"role": message["role"], "content": _marked(blocks, marker) if marker else blocks})


def _is_sendable(block: Json) -> bool:
    match block["type"]:
        case "text":  # the API emits blank text, yet refuses it
            return bool(block["text"].strip())
        case "thinking":  # local servers leave theirs unsigned
            return bool(block.get("signature"))
    return block["type"] not in FOREIGN_BLOCKS


def _block(block: Json, declared: frozenset[str]) -> Json:
    if block["type"] in ("tool_use", "tool_result") and FOREIGN_FIELDS.isdisjoint(block):
        return block  # as nearly all of a long history is
    block = {key: value for key, value in block.items() if key not in FOREIGN_FIELDS}
    if block["type"] == "text" and (citations := block.get("citations")):
        # A reply's citation of a document has a field that a request's may not.
        block["citations"] = [{key: value for key, value in cited.items() if key != "file_id"} for cited in citations]
    if block["type"] == "tool_search_tool_result" and (found := block["content"].get("tool_references")):
        # The API refuses a reference to a tool that the agent no longer has.
        kept = [reference for reference in found if reference["tool_name"] in declared]
        block["content"] = {**block["content"], "tool_references": kept}
    return block


def _marked(items: list[Json], marker: Json) -> list[Json]:
    """`items`, with the marker on the last block or tool that may carry one."""
    for index, item in reversed(list(enumerate(items))):
        if item.get("type") not in THINKING_BLOCKS and not item.get("defer_loading"):
            return [*items[:index], {**item, "cache_control": marker}, *items[index + 1 :]]
    return items
