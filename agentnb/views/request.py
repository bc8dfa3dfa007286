"""A request part by part: what was sent, or what will be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentnb.context.plain_text import text_of_block
from agentnb.context.rendering import size_of
from agentnb.messages import Json
from agentnb.views.lines import arguments_gist, as_json, input_part
from agentnb.views.request_changes import Changes, name_of
from agentnb.views.text import gist


class Block(NamedTuple):
    title: str
    text: str = ""
    form: str = ""  # a language to highlight
    image: Json | None = None


class MessageView(NamedTuple):
    role: str
    gist: str
    tokens: int
    blocks: list[Block]


@dataclass
class RequestView:
    system: str
    tools: Sequence[Json]
    messages: Sequence[Json]
    title: str = ""
    settings: Json = field(default_factory=dict)
    notes: Sequence[str] = ()
    changes: Changes | None = None
    absent: str = "none"  # what to call an empty system prompt, or an empty list of tools

    @property
    def settings_gist(self) -> str:
        return gist(", ".join(f"{name}: {in_short(value)}" for name, value in self.settings.items()), 300)

    @property
    def settings_json(self) -> str:
        return as_json(self.settings)

    @property
    def tool_names(self) -> list[str]:
        return [*map(name_of, self.tools)]

    def message(self, index: int, is_json: bool) -> MessageView:
        message = self.messages[index]
        calls = self.messages[index - 1]["content"] if index else ()
        names = {block.get("id"): block.get("name") for block in calls if block["type"] == "tool_use"}
        blocks = [shown for block in message["content"] for shown in blocks_of(block, names)]
        brief = " · ".join(filter(None, (gist_of(block, names) for block in message["content"][-4:])))
        shown = [Block("", as_json(message), "json")] if is_json else blocks
        return MessageView(message["role"], gist(brief, 160), size_of(message).tokens, shown)

    def tool(self, index: int) -> Block:
        return Block(name_of(self.tools[index]), as_json(self.tools[index]), "json")


def in_short(value: object) -> str:
    return (
        " ".join(map(in_short, value.values())) if isinstance(value, dict) else "none" if value is None else str(value)
    )


def blocks_of(block: Json, names: Json, title: str = "Text") -> Iterator[Block]:
    """Show a block as a person reads it. One of an unknown type is shown as JSON."""
    match block:
        case {"type": "text", "text": str(text)}:
            yield Block(title, text)
        case {"type": "thinking", "thinking": str(text)} if text:
            yield Block("Thinking", text)
        case {"type": "tool_use", "name": name, "input": dict(arguments)}:
            yield Block(f"Call of {name}", *input_part(name, arguments)[1:3])
        case {"type": "tool_result", "content": str() | list() as content}:
            title = f"{'Error' if block.get('is_error') else 'Result'} of {names.get(block['tool_use_id'], 'a call')}"
            for inner in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                yield from blocks_of(inner, names, title)
        case {"type": "image", "source": {"data": str()} as source}:
            yield Block("Image", image=source)
        case {"type": "document", "source": {"type": "base64", "data": str(data)} as source}:
            yield Block(
                "Document", f"{source.get('media_type')}, {len(data) * 3 // 4:,} bytes. Its data is in the JSON."
            )
        case _:
            yield Block(str(block["type"]), as_json(block), "json")


def gist_of(block: Json, names: Json) -> str:
    if block["type"] == "tool_use":
        return f"{block['name']}({arguments_gist(block['input'])})"
    text = gist(text_of_block(block))
    if block["type"] == "tool_result":
        return f"{names.get(block['tool_use_id'], 'result')} → {text.removeprefix('result: ')}"
    return text
