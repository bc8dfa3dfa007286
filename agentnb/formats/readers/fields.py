"""The parts of a foreign message, checked and put in our shape."""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

from agentnb.formats.readers.conversation import Malformed, Notes, Result
from agentnb.messages import THINKING_BLOCKS, Json, Usage, text_block
from agentnb.models import prices

T = TypeVar("T")
KINDS = {str: "text", dict: "an object", list: "a list", int: "a whole number", bool: "true or false"}
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
DATA_URL = re.compile(r"data:([\w/]+);base64,(.*)", re.DOTALL)
BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
MAX_COUNT = 10**12
LAST_SECOND = 32_503_680_000  # of the year 2999


def required(holder: Any, name: str, kind: type[T]) -> T:
    if type(holder) is not dict:
        raise Malformed(f"expected an object with `{name}`, not {holder!r:.40}")
    value = holder.get(name)
    if type(value) is not kind:
        raise Malformed(f"`{name}` is missing" if value is None else f"`{name}` is not {KINDS[kind]}: {value!r:.40}")
    return value


def optional(holder: Json, name: str, kind: type[T]) -> T | None:
    return None if holder.get(name) is None else required(holder, name, kind)


def label(text: str) -> str:
    """Text for a column of its own, which must be valid Unicode, without NUL."""
    return text if text.isprintable() else ascii(text)[1:-1]


def time_of(value: Any) -> float | None:
    """From ISO 8601, which is UTC unless it says otherwise, or from seconds or milliseconds since 1970."""
    if value is None:
        return None
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        seconds = float(value / 1000 if value > LAST_SECOND else value)
        if 0 <= seconds <= LAST_SECOND:
            return seconds
    except (ValueError, TypeError, OverflowError):
        pass
    raise Malformed(f"{value!r:.40} is not a time")


def count(holder: Json, name: str) -> int | None:
    value = holder.get(name)
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value <= MAX_COUNT or value % 1:
        raise Malformed(f"`{name}` is not a count of tokens: {value!r:.40}")
    return int(value)


def usage_and_cost(message: Json, model: str | None) -> tuple[Json | None, float | None]:
    """The cost is at list prices, where the model and the counts are known."""
    if not (given := optional(message, "usage", dict)):
        return None, None
    if "prompt_tokens" in given or "completion_tokens" in given:
        cached = count(optional(given, "prompt_tokens_details", dict) or {}, "cached_tokens")
        prompt = count(given, "prompt_tokens")  # OpenAI counts the cached ones in
        counts = [prompt and max(prompt - (cached or 0), 0), count(given, "completion_tokens"), cached, None]
    else:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        counts = [count(given, name) for name in names]
    usage = dict(zip(Usage.__slots__, counts, strict=True))
    if not model or None in counts[:2]:
        return usage, None
    hour_writes = count(optional(given, "cache_creation", dict) or {}, "ephemeral_1h_input_tokens") or 0
    provider = "anthropic" if "claude" in model else "openai"
    whole = Usage(*(number or 0 for number in counts))
    return usage, prices.cost(provider, model[:200], whole, hour_writes=min(hour_writes, whole.cache_write_tokens))


def parts_of(content: Any) -> list[Any]:
    if isinstance(content, list):
        return [text_block(part) if isinstance(part, str) else part for part in content]
    if content is not None and not isinstance(content, str):
        raise Malformed(f"`content` is neither text nor a list: {content!r:.40}")
    return [text_block(content)] if content else []


def reply_blocks(content: Any, notes: Notes) -> list[Json]:
    blocks = []
    for part in parts_of(content):
        kind = required(part, "type", str)
        if kind in ("text", "output_text", "refusal"):
            blocks.append(text_block(required(part, "refusal" if kind == "refusal" else "text", str)))
        elif kind == "tool_use":
            blocks.append(call(required(part, "id", str), required(part, "name", str), required(part, "input", dict)))
        elif kind in THINKING_BLOCKS or kind.endswith(("_tool_use", "_tool_result")):
            check_block(part)
            blocks.append(part)
        else:
            notes.skipped[f"{label(kind[:40])} block"] += 1
    return blocks


def call(call_id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call_id, "name": label(name), "input": arguments}


def text_and_media(parts: list[Any], notes: Notes) -> tuple[str, list[Json]]:
    """Only media that the file holds: a link would have the provider fetch it."""
    texts, media = [], []
    for part in parts:
        kind = required(part, "type", str)
        if kind in ("text", "input_text"):
            texts.append(required(part, "text", str))
        elif block := embedded(part):
            media.append(block)
        else:
            notes.skipped[f"{label(kind[:40])} block"] += 1
    return "\n".join(texts), media


def embedded(part: Json) -> Json | None:
    source, link = part.get("source"), part.get("image_url")
    if found := link and DATA_URL.fullmatch(link if isinstance(link, str) else required(link, "url", str)):
        source = {"media_type": found[1], "data": found[2]}
    if not isinstance(source, dict) or not is_base64(source.get("data")):
        return None
    media_type = source.get("media_type")
    kind = "image" if media_type in IMAGE_TYPES else "document" if media_type == "application/pdf" else None
    source = {"type": "base64", "media_type": media_type, "data": source["data"]}
    return {"type": kind, "source": source} if kind else None


def is_base64(data: Any) -> bool:
    return isinstance(data, str) and bool(BASE64.fullmatch(data))


def result(key: str, time: float | None, slot: int, holder: Json, notes: Notes) -> Result:
    text, media = text_and_media(parts_of(holder.get("content")), notes)
    sources = [block["source"] for block in media if block["type"] == "image"]
    if len(sources) < len(media):
        notes.skipped["document block"] += len(media) - len(sources)
    images = [{"media_type": source["media_type"], "data": source["data"]} for source in sources]
    return Result(key, time, slot, text, images, holder.get("is_error") is True)


def check_block(block: Any) -> None:
    """That a block, which is kept as it is, has what the context and the views read of it."""
    kind = required(block, "type", str)
    for name in ("text", "thinking", "tool_use_id"):
        optional(block, name, str)
    if kind in ("text", "thinking"):
        required(block, kind, str)
    elif kind.endswith("tool_use"):
        for name in ("id", "name"):
            required(block, name, str)
        required(block, "input", dict)
    elif kind.endswith("tool_result"):
        required(block, "tool_use_id", str)
    elif kind in ("image", "document"):
        optional(required(block, "source", dict), "data", str)
    content = block.get("content")
    for part in content if isinstance(content, list) else ():
        check_block(part)
    if isinstance(content, dict) and "tool_references" in content:
        for reference in required(content, "tool_references", list):
            required(reference, "tool_name", str)
