"""Anthropic's Messages API: the prompt cache, and replies as JSON or as events."""

import json

from tests.standin.common import halves, matching_tools, new_id, pieces, tokens
from tests.standin.messages_history import Histories
from tests.standin.messages_rules import check_parameters, check_tools, version_of
from tests.standin.turns import http_error

LOOKBACK = 20


class MessagesApi:
    def __init__(self):
        self._histories = Histories()
        self._cached = set()

    def check(self, body, window):
        check_parameters(body)
        check_tools(body.get("tools", []))
        end = self._histories.check(body)
        if end.tokens > window:
            raise http_error(400, f"prompt is too long: {end.tokens} tokens > {window} maximum")
        return end

    def answer(self, body, end, turn):
        """The whole response, and its usage in the Messages API's words."""
        content = _content(turn, body, end)
        usage = {**self._input_usage(body, end), "output_tokens": max(1, tokens(content))}
        if searches := sum(block["type"] == "web_search_tool_result" for block in content):
            usage["server_tool_use"] = {"web_search_requests": searches, "web_fetch_requests": 0}
        calls = any(block["type"] == "tool_use" for block in content)
        stop_reason = turn.stop_reason or ("tool_use" if calls else "end_turn")
        refusal = {"type": "refusal", "category": None, "explanation": "The stand-in was told to refuse."}
        response = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "stop_details": refusal if stop_reason == "refusal" else None,
            "usage": usage,
        }
        return response, usage

    def events(self, response, turn):
        unfinished = {"content": [], "stop_reason": None, "stop_details": None}
        usage = {**response["usage"], "output_tokens": 1}
        yield {"type": "message_start", "message": {**response, **unfinished, "usage": usage}}
        for index, block in enumerate(response["content"]):
            last = index == len(response["content"]) - 1
            start, deltas = _streamed(block, turn)
            if last and (turn.cut or (turn.stop_reason == "max_tokens" and block["type"] == "tool_use")):
                deltas = deltas[:1]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            if not (last and turn.cut):
                yield {"type": "content_block_stop", "index": index}
        if turn.error:
            yield self.error(turn.error)
        elif not turn.cut:
            delta = {key: response[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
            yield {"type": "message_delta", "delta": delta, "usage": response["usage"]}
            yield {"type": "message_stop"}

    def error(self, error):
        details = {"details": {"error_code": error.code}} if error.code else {}
        return {"type": "error", "error": {"type": error.type, "message": error.message, **details}}

    def _input_usage(self, body, end):
        smallest = 512 if version_of(body["model"]) >= (5, 0) else 1024
        marked = [prefix for prefix, _ in end.markers if prefix.tokens >= smallest]
        read = max(map(self._cached_tokens, marked), default=0)
        written = marked[-1].tokens - read if marked else 0
        self._cached.update(prefix.cache_key for prefix in marked)
        return {
            "input_tokens": end.tokens - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }

    def _cached_tokens(self, prefix):
        looked = 0
        while prefix.before and looked < LOOKBACK:
            if prefix.cache_key in self._cached:
                return prefix.tokens
            looked += not (prefix.kind == prefix.before.kind and prefix.kind in ("tool_use", "tool_result"))
            prefix = prefix.before
        return 0


def _content(turn, body, prefix):
    content = []
    for scripted in turn.blocks:
        for block in _blocks(scripted, body, prefix):
            content.append(block)
            if block["type"] == "thinking":
                prefix = prefix.plus(block, "assistant", thought=block["signature"])
            elif block["type"] != "text" or block["text"].strip():  # blank text cannot be sent back
                prefix = prefix.plus(block, "assistant")
    return content


def _blocks(scripted, body, prefix):
    match scripted["type"]:
        case "thinking":
            return [{**scripted, "signature": prefix.sign(scripted["thinking"])}]
        case "tool_use":
            return [{"id": new_id("toolu"), **scripted}]
        case "search":
            return _search(scripted["query"], body.get("tools", []))
    return [scripted]


def _search(query, tools):
    name = next((tool["name"] for tool in tools if tool["name"].startswith("tool_search_tool")), "web_search")
    argument = "pattern" if name.endswith("regex") else "query"
    use = {"type": "server_tool_use", "id": new_id("srvtoolu"), "name": name, "input": {argument: query}}
    if name == "web_search":
        page = {"type": "web_search_result", "url": "https://example.com/", "title": query, "encrypted_content": "x"}
        return [use, {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": [page]}]
    references = [{"type": "tool_reference", "tool_name": tool["name"]} for tool in matching_tools(query, tools)]
    found = {"type": "tool_search_tool_search_result", "tool_references": references}
    return [use, {"type": "tool_search_tool_result", "tool_use_id": use["id"], "content": found}]


def _streamed(block, turn):
    """The block as it starts, and its deltas."""
    match block["type"]:
        case "text":
            return {**block, "text": ""}, [{"type": "text_delta", "text": part} for part in pieces(block["text"], turn)]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": part} for part in pieces(block["thinking"], turn)]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
        case "tool_use" | "server_tool_use":
            parts = halves(json.dumps(block["input"]))
            return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    return block, []
