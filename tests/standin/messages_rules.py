"""The Messages API's rules for parameters, tools and single blocks."""

import re

from tests.standin.common import require, require_unicode

PARAMETERS = {
    *("model", "messages", "max_tokens", "stream", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("cache_control", "metadata", "stop_sequences", "container", "context_management", "mcp_servers"),
    "anthropic_version",
}
FIELDS = {
    "text": {"text", "citations"},
    "image": {"source", "transformations"},
    "document": {"source", "citations", "context", "title"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "toolset_name"},
    "tool_reference": {"tool_name"},
    "tool_addition": {"tool"},
    "server_tool_use": {"id", "name", "input", "caller"},
    "server_tool_result": {"tool_use_id", "content", "caller", "is_error"},
    "mcp_tool_use": {"id", "name", "input", "server_name"},
    "compaction": {"content", "encrypted_content"},
}
THINKING = {"thinking", "redacted_thinking"}
ROLES = {
    "user": {"text", "image", "document", "tool_result"},
    "assistant": {"text", *THINKING, "tool_use", "server_tool_use", "server_tool_result", "mcp_tool_use", "compaction"},
    "system": {"text", "tool_addition"},
    "tool_result": {"text", "image", "document", "tool_reference"},
}
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
LARGEST_IMAGE = 10 * 2**20


def version_of(model):
    found = re.search(r"claude-[a-z]+-(\d+)(?:-(\d)\b)?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def kind_of(block):
    return "server_tool_result" if block["type"].endswith("_tool_result") else block["type"]


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check_parameters(body):
    for name in body:
        require(name in PARAMETERS, f"{name}: Extra inputs are not permitted")
    model, version = body["model"], version_of(body["model"])
    require(1 <= body["max_tokens"] <= (128_000 if version >= (4, 6) else 64_000), "max_tokens: out of range")
    require(body["messages"], "messages: at least one message is required")
    always_thinks = version >= (5, 5) and "haiku" not in model
    refused = {
        "enabled": version >= (4, 7),
        "adaptive": version < (4, 6),
        "disabled": always_thinks or "fable" in model or "mythos" in model,
    }
    thinking = body.get("thinking", {}).get("type")
    require(not refused.get(thinking), f"thinking.type: {thinking} is not supported for this model")
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not (forced and always_thinks), "tool_choice: this model cannot be forced to use a tool")
    effort = body.get("output_config", {}).get("effort", "medium")
    require(effort in ("low", "medium", "high", "xhigh", "max"), f"output_config.effort: {effort} is not a level")


def check_tools(tools):
    require_unicode(tools)
    names = [tool.get("name", "") for tool in tools]
    require(len(names) == len(set(names)), "tools: Tool names must be unique")
    require(not tools or not all(tool.get("defer_loading") for tool in tools), "tools: all tools cannot be deferred")
    for name, tool in zip(names, tools, strict=True):
        require(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name), f"tools: {name!r} is not a valid name")
        require(not (tool.get("defer_loading") and "cache_control" in tool), "tools: cache_control on a deferred tool")
        if tool.get("type", "custom") != "custom":
            require(re.search(r"_\d{8}$", tool["type"]), f"tools: unknown type {tool['type']}")
            continue
        known = {"type", "name", "description", "input_schema", "strict", "defer_loading", "cache_control"}
        require(tool.keys() <= known, f"tools.{name}: Extra inputs are not permitted")
        schema = tool["input_schema"]
        require(schema.get("type") == "object", f"tools.{name}.input_schema.type: must be 'object'")
        require(not schema.keys() & {"oneOf", "anyOf", "allOf"}, f"tools.{name}: no oneOf, anyOf or allOf at the top")


def check_block(block, holder):
    kind = kind_of(block)
    require(kind in ROLES[holder], f"{block['type']} blocks are not permitted in {holder} content")
    extra = block.keys() - FIELDS[kind] - {"type", "cache_control"}
    require(not extra, f"{kind}.{min(extra, default='')}: Extra inputs are not permitted")
    match kind:
        case "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            require(holder == "assistant" or not block.get("citations"), "citations are not permitted on user text")
        case "thinking" | "redacted_thinking":
            require("cache_control" not in block, "cache_control cannot be set on thinking blocks")
            require(block.get("signature") or block.get("data"), "Invalid `signature` in `thinking` block")
        case "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: does not match the pattern")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
        case "server_tool_use":
            require(re.fullmatch(r"srvtoolu_\w+", block["id"]), "server_tool_use.id: does not match the pattern")
        case "image" if block["source"]["type"] == "base64":
            require(block["source"]["media_type"] in IMAGE_TYPES, "image.source.media_type: not supported")
            require(0 < len(block["source"]["data"]) <= LARGEST_IMAGE, "image is empty or exceeds 10 MB maximum")
        case "tool_result":
            _check_result(block)


def _check_result(block):
    content = block.get("content") or []
    if not isinstance(content, str):
        for inner in content:
            check_block(inner, "tool_result")
    kinds = {inner["type"] for inner in blocks_of(content)}
    require(not block.get("is_error") or kinds == {"text"}, "an is_error tool_result must hold text, and only text")
    require("tool_reference" not in kinds or len(kinds) == 1, "tool references cannot be mixed with other content")


def references_in(block):
    if block["type"] == "tool_search_tool_result":
        return [found["tool_name"] for found in block["content"].get("tool_references", [])]
    if block["type"] == "tool_result":
        return [inner["tool_name"] for inner in blocks_of(block.get("content") or []) if "tool_name" in inner]
    return []
