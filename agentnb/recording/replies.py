"""Reads a response, plain or streamed, as a reply."""

import base64
import json
import struct
from collections.abc import Iterator
from typing import Any

import httpx2

from agentnb.errors import ModelError
from agentnb.formats.readers import chat, fields, responses
from agentnb.formats.readers.conversation import Malformed, Notes, Reply
from agentnb.formats.readers.json_files import parsed, without_keys
from agentnb.messages import Json
from agentnb.recording.exchange import BEDROCK_STREAM, Api, Exchange


class CutOff(ModelError):
    """The response did not arrive whole. The exchange's `error` may say why."""


def body_of(exchange: Exchange) -> bytes:
    """Return the response's bytes, as far as they came, decompressed."""
    if exchange.replayed:
        return exchange.replayed.response
    raw = b"".join(exchange.chunks)
    if not exchange.content_encoding:
        return raw
    try:
        return httpx2.Response(200, headers={"content-encoding": exchange.content_encoding}, content=raw).content
    except httpx2.DecodingError:
        return b""


def whole_response(exchange: Exchange, body: bytes) -> Json:
    """Return what the API would have answered without streaming. Raises `ModelError` if there was no whole reply."""
    if exchange.status is None:
        raise CutOff
    if exchange.status != 200:
        raise ModelError(f"HTTP {exchange.status}: {body[:2000].decode(errors='replace')}")
    events = bedrock_events_in(body) if exchange.content_type == BEDROCK_STREAM else events_in(body)
    try:
        response: Json = ASSEMBLERS[exchange.api](events) if exchange.is_stream else parsed(body)
    except ValueError:
        raise (CutOff() if exchange.error else ModelError("The response is not JSON.")) from None
    check_for_error(response)
    if response.get("status") in ("queued", "in_progress"):
        raise Malformed("a response that is made in the background cannot be followed")
    return response


def without_any_key(response: Json) -> Json:
    """Strike keys once the response is whole, since a stream splits them. With none, it is the same object."""
    text = json.dumps(response).encode()
    return response if (struck := without_keys(text)) == text else parsed(struck)


def reply_in(api: Api, response: Json, requested_model: str | None, notes: Notes) -> Reply:
    priced = response | {"model": response.get("model") or requested_model}
    if api == "responses":
        return responses.reply_in(priced, notes)
    if api == "messages":
        return chat.reply_in(priced, None, notes)
    choice, *others = fields.objects(response, "choices") or [{}]
    notes.skipped.update("choice after the first" for _ in others)
    about = {"model": priced["model"], "usage": response.get("usage"), "finish_reason": choice.get("finish_reason")}
    return chat.reply_in(fields.section(choice, "message") | about, None, notes)


def check_for_error(holder: Json) -> None:
    if error := holder.get("error") or (holder.get("type") == "error" and holder):
        raise ModelError(fields.as_text(error)[:2000])


def events_in(body: bytes) -> Iterator[Json]:
    for frame in body.replace(b"\r\n", b"\n").split(b"\n\n")[:-1]:
        if data := b"\n".join(line[5:] for line in frame.split(b"\n") if line.startswith(b"data:")).strip():
            event = {"type": "done"} if data == b"[DONE]" else parsed(data)
            check_for_error(event)
            yield event


def bedrock_events_in(body: bytes) -> Iterator[Json]:
    """Read AWS's binary frames: two lengths and a checksum, headers, a payload and another checksum."""
    start = 0
    while start + 16 <= len(body):
        length, headers = struct.unpack_from(">II", body, start)
        if length < 16 or start + length > len(body):
            return
        payload = parsed(body[start + 12 + headers : start + length - 4])
        event = parsed(base64.b64decode(payload["bytes"])) if "bytes" in payload else {"error": payload}
        check_for_error(event)
        yield event
        start += length


def from_messages(events: Iterator[Json]) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    texts: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event.get("type"):
            case "content_block_delta" if "citation" in event["delta"]:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or []), event["delta"]["citation"]]
            case "content_block_delta":
                for name, text in event["delta"].items():
                    if name != "type" and isinstance(text, str):
                        texts.setdefault((event["index"], name), []).append(text)
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "message_start":
                message = event["message"]
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
            case "message_stop":
                for (index, name), pieces in texts.items():
                    if name == "partial_json":
                        blocks[index]["input"] = fields.call(None, "", "".join(pieces))["input"]
                    else:
                        blocks[index][name] = (blocks[index].get(name) or "") + "".join(pieces)
                return message | {"content": list(blocks.values())}
    raise CutOff


def from_responses(events: Iterator[Json]) -> Json:
    items = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            response: Json = event["response"]
            return response | {"output": response.get("output") or items}  # some servers give them only once
    raise CutOff


def from_chat(events: Iterator[Json]) -> Json:
    response: Json = {}
    texts: dict[str, list[str]] = {}
    calls: dict[Any, Json] = {}
    finish_reason, is_done = None, False
    for event in events:
        is_done |= event.get("type") == "done"
        response |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        for choice in (choice for choice in event.get("choices") or () if not choice.get("index")):
            delta, finish_reason = choice.get("delta") or {}, choice.get("finish_reason") or finish_reason
            for name in ("content", "refusal", "reasoning_content", "reasoning"):
                texts.setdefault(name, []).append(delta.get(name) or "")
            older = [{"index": 0, "function": delta["function_call"]}] if delta.get("function_call") else []
            for part in delta.get("tool_calls") or older:
                call = calls.setdefault(part.get("index", part.get("id")), {"function": {"name": "", "arguments": ""}})
                call["id"], function = part.get("id") or call.get("id"), part.get("function") or {}
                call["function"]["name"] = function.get("name") or call["function"]["name"]
                call["function"]["arguments"] += function.get("arguments") or ""
    if not (finish_reason or is_done):
        raise CutOff
    message = {name: "".join(pieces) for name, pieces in texts.items()} | {"tool_calls": list(calls.values())}
    return response | {"choices": [{"message": message, "finish_reason": finish_reason}]}


ASSEMBLERS = {"messages": from_messages, "responses": from_responses, "chat": from_chat}
