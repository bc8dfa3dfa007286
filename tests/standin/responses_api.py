"""OpenAI's Responses API: its rules for input, and replies as JSON or as events."""

import json
import re

from tests.standin.common import digest, halves, matching_tools, new_id, pieces, require, require_unicode, tokens
from tests.standin.turns import http_error

PARAMETERS = {
    *("model", "input", "instructions", "tools", "tool_choice", "stream", "store", "include", "reasoning", "text"),
    *("max_output_tokens", "metadata", "parallel_tool_calls", "prompt_cache_key", "service_tier", "temperature"),
}
FIELDS = {
    "message": {"role", "content", "phase"},
    "reasoning": {"summary", "content", "encrypted_content"},
    "function_call": {"call_id", "name", "arguments", "namespace"},
    "function_call_output": {"call_id", "output"},
    "tool_search_call": {"call_id", "execution", "arguments"},
    "tool_search_output": {"call_id", "execution", "tools"},
    "web_search_call": {"action"},
    "additional_tools": {"role", "tools"},
}
INPUT_PARTS = {"input_text", "input_image", "input_file"}
INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
SMALLEST_CACHED = 1024
# The id of an item that came straight after reasoning ends in this. The API takes the two together or not at all.
REASONED = "_r"


class ResponsesApi:
    def __init__(self):
        self._cached = set()

    def check(self, body, window):
        for name in body:
            require(name in PARAMETERS, f"Unknown parameter: '{name}'.")
        require_unicode(body)
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens: below the minimum of 16")
        tools = body.get("tools", [])
        _check_tools(tools)
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        _check_items(items, body)
        head = [body["model"], body.get("instructions", ""), [tool for tool in tools if not tool.get("defer_loading")]]
        prefixes = [(digest(head), tokens(head))]
        for item in items:
            prefixes.append((digest(prefixes[-1][0], item), prefixes[-1][1] + tokens(item)))
        if prefixes[-1][1] > window:
            raise http_error(
                400, "Your input exceeds the context window of this model.", code="context_length_exceeded"
            )
        return prefixes

    def answer(self, body, prefixes, turn):
        """The whole response, and its usage in the Messages API's words."""
        output, (key, total) = _output(turn, body), prefixes[-1]
        read = max((size for key, size in prefixes if key in self._cached and size >= SMALLEST_CACHED), default=0)
        self._cached.add(key)
        produced, reason = max(1, tokens(output)), INCOMPLETE.get(turn.stop_reason)
        response = {
            "id": new_id("resp"),
            "object": "response",
            "model": body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": {
                "input_tokens": total,
                "input_tokens_details": {"cached_tokens": read},
                "output_tokens": produced,
            },
        }
        cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": 0}
        return response, {"input_tokens": total - read, **cache, "output_tokens": produced}

    def events(self, response, turn):
        started = {**response, "status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": started}
        for index, item in enumerate(response["output"]):
            cut = turn.cut and index == len(response["output"]) - 1
            yield {"type": "response.output_item.added", "output_index": index, "item": _begun(item)}
            place = {"item_id": item["id"], "output_index": index}
            yield from (event | place for event in _deltas(item, turn, cut))
            if not cut:
                yield {"type": "response.output_item.done", "output_index": index, "item": item}
        if turn.error:
            failed = {**started, "status": "failed", **self.error(turn.error)}
            yield {"type": "response.failed", "response": failed}
        elif not turn.cut:
            yield {"type": f"response.{response['status']}", "response": response}

    def error(self, error):
        return {"error": {"type": error.type, "message": error.message, "code": error.code, "param": None}}


def _check_tools(tools):
    kinds = {tool["type"] for tool in tools}
    require(kinds <= {"function", "tool_search", "web_search"}, f"tools: invalid type among {sorted(kinds)}")
    for tool in tools:
        require("input_schema" not in tool and "strategy" not in tool, "tools: unknown parameter")
        require(not tool.get("defer_loading") or "tool_search" in kinds, "Deferred tools require tools.tool_search.")
        if tool["type"] == "function":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", tool["name"]), f"tools: {tool['name']!r} is not a valid name")


def _check_items(items, body):
    require(items, "input: at least one item is required")
    deferred = {tool["name"] for tool in body.get("tools", []) if tool.get("defer_loading")}
    loaded, open_calls = set(), set()
    for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        require(kind in FIELDS, f"input: invalid type '{kind}'")
        require(item.keys() <= FIELDS[kind] | {"type", "id", "status"}, f"input: unknown parameter in {kind}")
        if item.get("id", "").endswith(REASONED):
            require(
                before.get("type") == "reasoning", f"Item was provided without its required 'reasoning' item: {kind}"
            )
        match kind:
            case "message":
                _check_parts(
                    item["content"], {"output_text", "refusal"} if item["role"] == "assistant" else INPUT_PARTS
                )
            case "reasoning":
                require(
                    "id" not in item or "id" in after, "'reasoning' was provided without its required following item"
                )
                require(body.get("store", True) or item.get("encrypted_content"), "Items are not persisted")
            case "tool_search_output":
                loaded |= {tool["name"] for tool in item["tools"]}
            case "function_call":
                require(len(item["call_id"]) <= 64, "input.call_id: string too long")
                require(isinstance(item["arguments"], str), "input.arguments: expected a string")
                require(
                    item["name"] not in deferred & loaded or "namespace" in item, "Missing namespace for function_call"
                )
                open_calls.add(item["call_id"])
            case "function_call_output":
                require(item["call_id"] in open_calls, f"No tool call found for function call output {item['call_id']}")
                open_calls.remove(item["call_id"])
                _check_parts(item["output"], INPUT_PARTS)
    require(not open_calls, f"No tool output found for function call {min(open_calls, default='')}")


def _check_parts(content, allowed):
    for part in [] if isinstance(content, str) else content:
        require(part["type"] in allowed, f"input: invalid content type '{part['type']}'")
        require("file_data" not in part or part.get("filename"), "input: file_data needs a filename")


def _output(turn, body):
    output = []
    phase = "commentary" if any(block["type"] == "tool_use" for block in turn.blocks) else "final_answer"
    for block in turn.blocks:
        for prefix, item in _items(block, body, phase):
            reasoned = output and output[-1]["type"] == "reasoning" and item["type"] != "reasoning"
            output.append({"id": new_id(prefix) + (REASONED if reasoned else ""), "status": "completed", **item})
    if turn.stop_reason == "max_tokens" and output and output[-1]["type"] == "function_call":
        output[-1] |= {"status": "incomplete", "arguments": halves(output[-1]["arguments"])[0]}
    return output


def _items(block, body, phase):
    tools = body.get("tools", [])
    match block["type"]:
        case "text":
            content = [{"type": "output_text", "text": block["text"], "annotations": []}]
            yield "msg", {"type": "message", "role": "assistant", "phase": phase, "content": content}
        case "thinking":
            summary = [{"type": "summary_text", "text": block["thinking"]}]
            sealed = digest(summary) if "reasoning.encrypted_content" in body.get("include", []) else None
            yield "rs", {"type": "reasoning", "summary": summary, "encrypted_content": sealed}
        case "tool_use":
            name, arguments = block["name"], json.dumps(block["input"])
            item = {"type": "function_call", "call_id": block.get("id", new_id("call")), "name": name}
            deferred = any(tool.get("name") == name and tool.get("defer_loading") for tool in tools)
            yield "fc", {**item, "arguments": arguments, **({"namespace": name} if deferred else {})}
        case "search" if {"type": "tool_search"} in tools:
            hosted, found = {"call_id": None, "execution": "server"}, matching_tools(block["query"], tools)
            yield "tsc", {"type": "tool_search_call", **hosted, "arguments": {"paths": block["query"].split()}}
            yield "tso", {"type": "tool_search_output", **hosted, "tools": found}
        case "search":
            yield "ws", {"type": "web_search_call", "action": {"type": "search", "query": block["query"]}}


def _begun(item):
    """Return an item as it is announced, without what its deltas will bring."""
    empty = {"message": {"content": []}, "reasoning": {"summary": []}, "function_call": {"arguments": ""}}
    return item | empty.get(item["type"], {}) | {"status": "in_progress"}


def _deltas(item, turn, cut):
    match item["type"]:
        case "message":
            [part], kind, place = item["content"], "output_text", {"content_index": 0}
            yield {"type": "response.content_part.added", "part": part | {"text": ""}, **place}
            deltas = pieces(part["text"], turn)
        case "reasoning":
            [part], kind, place = item["summary"], "reasoning_summary_text", {"summary_index": 0}
            yield {"type": "response.reasoning_summary_part.added", "part": part | {"text": ""}, **place}
            deltas = pieces(part["text"], turn)
        case "function_call":
            kind, place, deltas = "function_call_arguments", {}, halves(item["arguments"])
        case _:
            return
    for delta in deltas[:1] if cut else deltas:
        yield {"type": f"response.{kind}.delta", "delta": delta, **place}
    if not cut:
        whole = "arguments" if item["type"] == "function_call" else "text"
        yield {"type": f"response.{kind}.done", whole: "".join(deltas), **place}
