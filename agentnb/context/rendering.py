"""Turns as messages that the API accepts. Every word of ours comes from the step's setup, which the log keeps."""

from collections.abc import Mapping
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.turns import Item, Turn, is_server_block
from agentnb.messages import THINKING_BLOCKS, Json, Message, text_block

PHRASES = {
    "gap": "[Positions {start}:{stop} of this session are left out here. The recall tool reads them.]",
    "summary": "[A summary of positions {start}:{stop} of this session. The recall tool reads the originals.]\n{text}",
    "pointer": "[Left out; recall position {position}]",
    "clipped": "\n[… {count} characters left out. Recall position {position} with offset {offset} to read on. …]\n",
    "missing": "This call has no result: it was not run, or its outcome is unknown.",
    "empty": "(no output)",
}
DEFAULT_SETUP: Json = {"system": "", "tools": [], "phrases": PHRASES, "max_result_chars": 30_000}

IMAGE_TOKENS = 1600
PDF_BYTES_PER_TOKEN = 40


class Shown(NamedTuple):
    turn: Turn
    thinking: bool
    server_work: bool


class Gap(NamedTuple):
    start: int
    stop: int
    summary: ev.Event | None


class Size(NamedTuple):
    tokens: int  # an estimate
    media_bytes: int


def render(piece: Shown | Gap, setup: Json) -> list[Message]:
    if isinstance(piece, Gap):
        summary = piece.summary.body.text if piece.summary else None  # type: ignore[union-attr]
        phrase = setup["phrases"]["summary" if summary else "gap"]
        return [user([text_block(phrase.format(start=piece.start, stop=piece.stop, text=summary))])]
    turn = piece.turn
    body = turn.head.event.body
    if isinstance(body, ev.RunStarted):
        return [user([*body.preamble, text_block(turn.head.edited_text or body.prompt)])]
    if isinstance(body, ev.ModelReminded):
        return [user([text_block(body.text)])]
    assert isinstance(body, ev.StepCompleted)
    content = reply_blocks(body.content, piece)
    messages = [Message(role="assistant", content=content)] if content else []
    if turn.results:
        pairs = zip(turn.call_ids, turn.results, strict=True)
        messages.append(user([result_block(call_id, result, setup) for call_id, result in pairs]))
    return messages


def user(content: list[Json]) -> Message:
    return Message(role="user", content=content)


def reply_blocks(content: list[Json], piece: Shown) -> list[Json]:
    call_ids = iter(piece.turn.call_ids)
    blocks = []
    for block in content:
        kind = block["type"]
        if kind == "tool_use":
            blocks.append(block | {"id": next(call_ids)})
        elif kind == "text":
            if block["text"].strip():
                # Citations point into the search results.
                blocks.append(block if piece.server_work else text_block(block["text"]))
        elif piece.thinking if kind in THINKING_BLOCKS else piece.server_work or not is_server_block(block):
            blocks.append(block)
    while blocks and blocks[-1]["type"] in THINKING_BLOCKS:
        blocks.pop()
    return blocks


def result_text(body: ev.CallEnd) -> str:
    """The whole of what a call has to tell the model."""
    notice = body.sandbox.get("notice") if body.sandbox else None
    error = body.error if isinstance(body, ev.ToolFailed) else None
    return "\n".join(part for part in (notice, body.output, error) if part)


def result_block(call_id: str, result: Item | None, setup: Json) -> Json:
    phrases = setup["phrases"]
    block = {"type": "tool_result", "tool_use_id": call_id}
    if result is None:
        return block | {"content": phrases["missing"], "is_error": True}
    if not result.shown:
        return block | {"content": phrases["pointer"].format(position=result.position)}
    body = result.event.body
    assert isinstance(body, ev.CallEnd)
    text = result_text(body) if result.edited_text is None else result.edited_text
    text = clipped(text, result.position, setup["max_result_chars"], phrases) if text.strip() else ""
    if isinstance(body, ev.ToolFailed) and not result.edit:
        return block | {"content": text or phrases["empty"], "is_error": True}
    if body.images and not result.edit:
        images = [{"type": "image", "source": {"type": "base64", **image}} for image in body.images]
        return block | {"content": [text_block(text), *images] if text else images}
    return block | {"content": text or phrases["empty"]}


def clipped(text: str, position: int, limit: int, phrases: Mapping[str, str]) -> str:
    """Keeps the end too, where errors and totals are."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    marker = phrases["clipped"].format(count=len(text) - limit, position=position, offset=head)
    return text[:head] + marker + text[head - limit :]


def size_of(block: Json) -> Size:
    """Of a message or of one of its blocks."""
    kind, content = block.get("type"), block.get("content")
    if kind in ("image", "document"):
        data = len(block["source"].get("data", ""))
        return Size(IMAGE_TOKENS if kind == "image" else IMAGE_TOKENS + data // PDF_BYTES_PER_TOKEN, data)
    if isinstance(content, list):
        sizes = [size_of(part) for part in content]
        return Size(8 + sum(size.tokens for size in sizes), sum(size.media_bytes for size in sizes))
    text = str(block.get("text") or block.get("thinking") or content or block.get("input", ""))
    return Size((8 if kind == "text" else 24) + text_tokens(text), 0)


def text_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) // 4
