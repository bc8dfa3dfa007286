"""Chat Completions: OpenAI's rules for messages, and replies as JSON or as chunks.

Thinking comes as `reasoning_content`, as from llama.cpp and vLLM. A model named "maker/name" answers as OpenRouter's
do: with signed `reasoning_details`, and a cost.
"""

import json
import re

from tests.standin.common import digest, halves, new_id, pieces, require, require_unicode, tokens
from tests.standin.turns import http_error

PARAMETERS = {
    *(
        "model",
        "messages",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "stream",
        "stream_options",
        "response_format",
    ),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "seed", "n", "user", "metadata", "store"),
    *("reasoning_effort", "reasoning", "usage", "prompt_cache_key", "service_tier"),
}
PARTS = {"user": {"text", "image_url", "file"}, "assistant": {"text", "refusal"}}
FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}
ROUTED_PRICE = 2e-6  # dollars a token


class ChatApi:
    def check(self, body, window):
        for name in body:
            require(name in PARAMETERS, f"Unrecognized request argument supplied: {name}")
        require_unicode(body)
        require(body.get("tools") != [], "tools: expected an array with minimum length 1")
        for tool in body.get("tools", []):
            require(tool["type"] == "function", f"tools: invalid type '{tool['type']}'")
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", tool["function"]["name"]), "tools: invalid name")
        _check_messages(body["messages"])
        if (size := tokens([body.get("tools", []), body["messages"]])) > window:
            said = f"This model's maximum context length is {window} tokens. Your messages resulted in {size} tokens."
            raise http_error(400, said, code="context_length_exceeded")
        return size

    def answer(self, body, size, turn):
        """The whole response, and its usage in the Messages API's words."""
        message = _message(turn, routed="/" in body["model"])
        produced = max(1, tokens(message))
        usage = {"prompt_tokens": size, "completion_tokens": produced, "total_tokens": size + produced}
        finish = FINISH_REASONS.get(turn.stop_reason, "tool_calls" if "tool_calls" in message else "stop")
        response = {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage,
        }
        if "/" in body["model"]:
            response |= {"provider": "Stand-in", "usage": {**usage, "cost": usage["total_tokens"] * ROUTED_PRICE}}
        cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
        return response, {"input_tokens": size, **cache, "output_tokens": produced}

    def events(self, response, turn):
        head = {**response, "object": "chat.completion.chunk", "usage": None}
        (choice,) = response["choices"]
        deltas = list(_deltas(choice["message"], turn))
        for delta in deltas[:-1] if turn.cut else deltas:
            yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        if turn.error:
            yield self.error(turn.error)
        elif not turn.cut:
            yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
            yield {**head, "choices": [], "usage": response["usage"]}
            yield "[DONE]"

    def error(self, error):
        return {"error": {"type": error.type, "message": error.message, "code": error.code, "param": None}}


def _check_messages(messages):
    require(messages, "messages: at least one is required")
    open_calls = set()
    for message in messages:
        role, content = message["role"], message.get("content")
        require(role in ("system", "developer", "user", "assistant", "tool"), f"messages: invalid role '{role}'")
        require(content is not None or message.get("tool_calls"), "messages.content: expected a string, got null")
        for part in content if isinstance(content, list) else []:
            require(part["type"] in PARTS.get(role, {"text"}), f"messages: a {role} cannot send {part['type']}")
        if role == "tool":
            require(message["tool_call_id"] in open_calls, "A 'tool' message must respond to preceding 'tool_calls'")
            open_calls.remove(message["tool_call_id"])
            continue
        require(not open_calls, f"These tool_call_ids did not have response messages: {sorted(open_calls)}")
        for call in message.get("tool_calls") or []:
            require(len(call["id"]) <= 40, "messages.tool_calls.id: string too long")
            require(isinstance(call["function"]["arguments"], str), "messages.tool_calls.arguments: expected a string")
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", call["function"]["name"]), "messages.tool_calls: invalid name")
            open_calls.add(call["id"])
        for detail in message.get("reasoning_details") or []:
            require(detail.get("signature") == digest(detail["text"]), "Invalid `signature` in `thinking` block")
    require(not open_calls, f"These tool_call_ids did not have response messages: {sorted(open_calls)}")


def _message(turn, routed):
    texts = [block["text"] for block in turn.blocks if block["type"] == "text"]
    message = {"role": "assistant", "content": "".join(texts) if texts else None}
    if thinking := "".join(block["thinking"] for block in turn.blocks if block["type"] == "thinking"):
        signed = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        details = [{**signed, "text": thinking, "signature": digest(thinking)}]
        message |= {"reasoning": thinking, "reasoning_details": details} if routed else {"reasoning_content": thinking}
    calls = [
        {
            "id": block.get("id", new_id("call")),
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in turn.blocks
        if block["type"] == "tool_use"
    ]
    if calls and turn.stop_reason == "max_tokens":
        calls[-1]["function"]["arguments"] = halves(calls[-1]["function"]["arguments"])[0]
    return {**message, "tool_calls": calls} if calls else message


def _deltas(message, turn):
    yield {"role": "assistant", "content": ""}
    if "reasoning_details" in message:
        yield {key: message[key] for key in ("reasoning", "reasoning_details")}
    for field in ("reasoning_content", "content"):
        yield from ({field: part} for part in (pieces(message[field], turn) if message.get(field) else []))
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for part in halves(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": part}}]}
