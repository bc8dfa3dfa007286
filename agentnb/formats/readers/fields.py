"""The parts of a foreign message, checked and put in our shape."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from agentnb.formats.readers.conversation import Malformed, Notes
from agentnb.formats.readers.json_files import loads
from agentnb.messages import THINKING_BLOCKS, Json, Usage, text_block
from agentnb.models import prices

T = TypeVar("T")
Spent = tuple[Json | None, float | None]  # usage and cost
KINDS = {str: "text", dict: "an object", list: "a list", int: "a whole number", bool: "true or false"}
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
DATA_URL = re.compile(r"data:([\w/]+);base64,(.*)", re.DOTALL)
BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
# Types of a result's parts, each with the field that tells it from a tool's own data that has a `type`.
PARTS = [
    *((kind, "text") for kind in ("text", "input_text", "output_text")),
    *((kind, "image_url") for kind in ("image_url", "input_image", "computer_screenshot")),
    *(("image", field) for field in ("source", "image", "base64", "data")),
    ("document", "source"),
]
STOP_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("content_filter", "refusal"), "refusal"),
    **{same: same for same in ("stop_sequence", "pause_turn")},
}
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
    value = holder.get(name)
    return value if value is None or type(value) is kind else required(holder, name, kind)


def section(holder: Json, name: str) -> Json:
    """Return an object that may be absent, as an empty one if it is."""
    return {} if holder.get(name) is None else required(holder, name, dict)


def objects(holder: Json, name: str) -> list[Json]:
    """Return a list of objects that may be absent."""
    if holder.get(name) is None:
        return []
    members: list[Json] = required(holder, name, list)
    for member in members:
        if type(member) is not dict:
            raise Malformed(f"`{name}` holds {member!r:.40}, which is not an object")
    return members


def label(text: str) -> str:
    """Escape text for a column of its own, which must be valid Unicode, without NUL."""
    return text if text.isprintable() else ascii(text)[1:-1]


def time_of(value: Any) -> float | None:
    """Read ISO 8601, which is UTC unless it says otherwise, or seconds or milliseconds since 1970."""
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


def amount(holder: Json, name: str) -> float | None:
    """Read dollars or seconds."""
    value = holder.get(name)
    if value is not None and (type(value) not in (int, float) or not 0 <= value <= MAX_COUNT):
        raise Malformed(f"`{name}` is not an amount: {value!r:.40}")
    return None if value is None else float(value)


def spent(model: str | None, counts: Sequence[int | None], *, cache_included: bool, hour_writes: int = 0) -> Spent:
    """Make usage of the counts of input, output, cache reads and cache writes, and price it if the model is listed.

    Most sources count the cached tokens among the input's. Our `input_tokens` leaves them out.
    """
    sent, received, read, written = counts
    if sent is None and received is None:
        return None, None
    if sent and cache_included:
        sent = max(sent - (read or 0) - (written or 0), 0)
    usage = dict(zip(Usage.__slots__, (sent, received, read, written), strict=True))
    if not model or sent is None or received is None:
        return usage, None
    provider = "anthropic" if "claude" in model else "google" if "gemini" in model else "openai"
    whole, name = Usage(sent, received, read or 0, written or 0), model[:200].rpartition("/")[2]
    return usage, prices.cost(provider, name, whole, hour_writes=min(hour_writes, whole.cache_write_tokens))


def usage_and_cost(message: Json, model: str | None) -> Spent:
    """Read a message's `usage`, in the words of the Messages, Responses or Chat Completions API."""
    if not (given := optional(message, "usage", dict)):
        return None, None
    is_chat = "prompt_tokens" in given or "completion_tokens" in given
    sent, received = ("prompt_tokens", "completion_tokens") if is_chat else ("input_tokens", "output_tokens")
    counts = [count(given, sent), count(given, received)]
    if is_chat or "input_tokens_details" in given:
        details = section(given, f"{sent}_details")
        written = count(details, "cache_write_tokens") or count(given, "cache_creation_input_tokens")
        return spent(model, [*counts, count(details, "cached_tokens"), written], cache_included=True)
    counts += [count(given, "cache_read_input_tokens"), count(given, "cache_creation_input_tokens")]
    hour_writes = count(section(given, "cache_creation"), "ephemeral_1h_input_tokens") or 0
    return spent(model, counts, cache_included=False, hour_writes=hour_writes)


def stop_reason(given: str | None) -> str | None:
    """Put a reason for stopping in our words. Where the reply's calls already tell, it is None."""
    return STOP_REASONS.get(given or "")


def model_in(holder: Json, name: str) -> str | None:
    return label(optional(holder, name, str) or "") or None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def thought(text: str) -> Json:
    """Make a block of thinking. With no signature, it is shown but never sent."""
    return {"type": "thinking", "thinking": text}


def hosted(kind: str, item: Json) -> Json:
    """Make a block for the work of a provider's own tool, which is shown but never sent."""
    return {"type": "openai_item", "name": label(kind), "reasoned": True, "openai": item}


def definitions(tools: Any) -> list[Json]:
    """Read tools' definitions, in any API's form. Of a provider's own tool, which may hold a token, only its kind."""
    found = []
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        own = tool["function"] if isinstance(tool.get("function"), dict) else tool
        name, about, kind = own.get("name"), own.get("description"), tool.get("type")
        schema = own.get("input_schema") or own.get("parameters")
        if isinstance(name, str) and (isinstance(schema, dict) or kind in (None, "function", "custom")):
            schema = schema if isinstance(schema, dict) else {"type": "object", "properties": {}}
            described = {"description": about} if isinstance(about, str) else {}
            found.append({"name": label(name), **described, "input_schema": schema})
        elif isinstance(kind, str):
            found.append({"type": kind, "name": name} if isinstance(name, str) else {"type": kind})
    return found


def parts_of(content: Any) -> list[Any]:
    if isinstance(content, list):
        return [text_block(part) if isinstance(part, str) else part for part in content]
    if content is not None and not isinstance(content, str):
        raise Malformed(f"`content` is neither text nor a list: {content!r:.40}")
    return [text_block(content)] if content else []


def reply_blocks(content: Any, notes: Notes) -> list[Json]:
    if type(content) is str:
        return [text_block(content)] if content else []
    blocks = []
    for part in parts_of(content):
        kind = required(part, "type", str)
        if kind in ("text", "output_text", "refusal"):
            blocks.append(text_block(required(part, "refusal" if kind == "refusal" else "text", str)))
        elif kind == "tool_use":
            blocks.append(call(required(part, "id", str), required(part, "name", str), required(part, "input", dict)))
        elif kind == "reasoning":  # only its maker could read it back
            summary = [required(piece, "text", str) for piece in objects(part, "summary")]
            blocks.append(thought(optional(part, "reasoning", str) or "\n\n".join(summary)))
        elif kind in THINKING_BLOCKS or kind.endswith(("_tool_use", "_tool_result")):
            check_block(part)
            blocks.append(part)
        else:
            notes.skip(kind, "block")
    return blocks


def call(call_id: str | None, name: str, given: Any) -> Json:
    """Make a call's block. Its arguments may be JSON text. Those that are no object are kept under `arguments`."""
    arguments = given or {}
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = loads(arguments)
    arguments = arguments if isinstance(arguments, dict) else {"arguments": given}
    return {"type": "tool_use", "id": call_id or "", "name": label(name), "input": arguments}


def text_and_media(content: Any, notes: Notes) -> tuple[str, list[Json]]:
    """Split content into its text and the media that it holds. Links are left out: the provider would fetch them."""
    if type(content) is str:
        return content, []
    texts, media = [], []
    for part in parts_of(content):
        kind = required(part, "type", str)
        if kind in ("text", "input_text", "output_text"):
            texts.append(required(part, "text", str))
        elif block := embedded(part):
            media.append(block)
        else:
            notes.skip(kind, "block")
    return "\n".join(texts), media


def embedded(part: Json) -> Json | None:
    """Find the image or PDF in a part, under any of the names that APIs and frameworks give it."""
    source = part.get("source")
    holder = source if isinstance(source, dict) else part
    for name in ("image_url", "image", "file", "file_data", "document", "path", "url", "uri"):
        link = holder.get(name)
        link = link.get("url") or link.get("file_data") if isinstance(link, dict) else link
        if isinstance(link, str) and (found := DATA_URL.fullmatch(link)):
            return media_block(found[1], found[2])
    data = holder.get("data") or holder.get("base64") or holder.get("content")
    return media_block(holder.get("media_type") or holder.get("mime_type") or holder.get("mimeType"), data)


def media_block(media_type: Any, data: Any) -> Json | None:
    kind = "image" if media_type in IMAGE_TYPES else "document" if media_type == "application/pdf" else None
    data = data.replace("-", "+").replace("_", "/") if isinstance(data, str) else None  # Pydantic's is URL-safe
    source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": kind, "source": source} if kind and is_base64(data) else None


def is_base64(data: Any) -> bool:
    return isinstance(data, str) and bool(BASE64.fullmatch(data))


def text_and_images(content: Any, notes: Notes) -> tuple[str, list[Json]]:
    """Read what a tool returned: text, a list of parts, or any other data, which becomes JSON text."""
    if not is_parts(content):
        return as_text(content), []
    text, media = text_and_media(content, notes)
    sources = [block["source"] for block in media if block["type"] == "image"]
    if len(sources) < len(media):
        notes.skipped["document block"] += len(media) - len(sources)
    return text, [{"media_type": source["media_type"], "data": source["data"]} for source in sources]


def is_parts(content: Any) -> bool:
    if not isinstance(content, list):
        return False
    parts = [part for part in content if isinstance(part, dict)]
    return not content or any(part.get("type") == kind and field in part for part in parts for kind, field in PARTS)


def check_block(block: Any) -> None:
    """Check that a block, which is kept as it is, has what the context and the views read of it."""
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
