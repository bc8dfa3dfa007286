"""Turns as messages that the API accepts. Every word of ours comes from the step's setup, which the log keeps."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context import media
from agentnb.context.long_outputs import characters_outside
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
    media_bytes: int = 0
    pictures: int = 0

    def minus(self, other: "Size") -> "Size":
        return Size(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


def total(sizes: Iterable[Size], tokens: int = 0) -> Size:
    return Size(*map(sum, zip(Size(tokens), *sizes, strict=True)))


def render(piece: Shown | Gap, setup: Json) -> list[Message]:
    if isinstance(piece, Gap):
        summary = piece.summary.body.text if piece.summary else None  # type: ignore[union-attr]
        phrase = setup["phrases"]["summary" if summary else "gap"]
        return [user([text_block(phrase.format(start=piece.start, stop=piece.stop, text=summary))], setup)]
    turn = piece.turn
    body = turn.head.event.body
    if isinstance(body, ev.RunStarted):
        return [user([*body.preamble, text_block(turn.head.edited_text or body.prompt)], setup)]
    if isinstance(body, ev.ModelReminded):
        return [user([text_block(body.text)], setup)]
    assert isinstance(body, ev.StepCompleted)
    content = reply_blocks(turn.head.content, piece)
    messages = [Message(role="assistant", content=content)] if content else []
    if turn.results:
        pairs = zip(turn.call_ids, turn.results, strict=True)
        messages.append(user([result_block(call_id, result, setup) for call_id, result in pairs], setup))
    return messages


def user(content: list[Json], setup: Json) -> Message:
    return Message(role="user", content=media.readable(content, setup.get("unreadable", {})))


def reply_blocks(content: list[Json], piece: Shown) -> list[Json]:
    call_ids = iter(piece.turn.call_ids)
    blocks = []
    for block in content:
        kind = block["type"]
        if kind == "tool_use":
            call_id = next(call_ids)
            blocks.append(block if block["id"] == call_id else block | {"id": call_id})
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
    """Join all that a call has to tell the model."""
    notice = body.sandbox.get("notice") if body.sandbox else None
    error = body.error if isinstance(body, ev.ToolFailed) else None
    return "\n".join(filter(None, (notice, body.output, error))) if notice or error else body.output or ""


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
    outside = characters_outside(body) if body.bulk and result.edited_text is None else 0
    text = clipped(text, result.position, setup["max_result_chars"], phrases, outside) if text.strip() else ""
    if isinstance(body, ev.ToolFailed) and not result.edit:
        return block | {"content": text or phrases["empty"], "is_error": True}
    if body.images and not result.edit:
        images = [{"type": "image", "source": {"type": "base64", **image}} for image in body.images]
        return block | {"content": [text_block(text), *images] if text else images}
    return block | {"content": text or phrases["empty"]}


def clipped(text: str, position: int, limit: int, phrases: Mapping[str, str], outside: int = 0) -> str:
    """Shorten a result to `limit`. It keeps the end too, where errors and totals are. `outside` more is in a blob."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    marker = phrases["clipped"].format(count=len(text) + outside - limit, position=position, offset=head)
    return text[:head] + marker + text[head - limit :]


def size_of(block: Json) -> Size:
    """Measure a message, or one of its blocks."""
    return size_of_all([block])


def size_of_all(blocks: Iterable[Json]) -> Size:
    found: list[Size] = []
    tokens = sum([tokens_besides_media(block, found) for block in blocks])
    return total(found, tokens) if found else Size(tokens)


def tokens_besides_media(block: Json, found: list[Size]) -> int:
    """Estimate a block's tokens. The sizes of its images and PDFs go into `found` instead."""
    kind, content = block.get("type"), block.get("content")
    if kind in media.MEDIA:
        data, pictures = len(block["source"].get("data", "")), media.pictures_in(block)
        least = 0 if kind == "image" else IMAGE_TOKENS + data // PDF_BYTES_PER_TOKEN
        found.append(Size(max(IMAGE_TOKENS * pictures, least), data, pictures))
        return 0
    if isinstance(content, list):
        tokens = 8
        for part in content:
            tokens += tokens_besides_media(part, found)
        return tokens
    text = str(block.get("text") or block.get("thinking") or content or block.get("input", ""))
    return (8 if kind == "text" else 24) + text_tokens(text)


def text_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) // 4
