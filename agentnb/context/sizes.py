"""What a turn's tokens are spent on. The parts add up to the estimate that the harness trims by."""

import json
from collections import Counter
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.media import MEDIA
from agentnb.context.rendering import Gap, Shown, render, size_of, text_tokens
from agentnb.messages import THINKING_BLOCKS, Json, Message


class Use(NamedTuple):
    kind: str  # one of KINDS
    tool: str = ""


KINDS = ("system", "tools", "prompts", "shared", "summaries", "replies", "thinking", "calls", "results", "images")
THINKING = Use("thinking")
MESSAGE_TOKENS = size_of({"content": []}).tokens


class Measured(NamedTuple):
    """A piece of a request. Its thinking is kept apart, since any edit further up takes that away."""

    messages: list[Message]
    without_thinking: list[Message]
    sizes: list[int]  # of those messages
    thinking: int  # which is all in the first
    uses: tuple[tuple[Use, int], ...]


def measure(piece: Shown | Gap, setup: Json) -> Measured:
    messages = render(piece if isinstance(piece, Gap) else Shown(piece.turn, True, piece.server_work), setup)
    uses: dict[Use, int] = {}
    tools: dict[str, str] = {}

    def count(kind: str, tokens: int, tool: str = "") -> None:
        use = Use(kind, tool)
        uses[use] = uses.get(use, 0) + tokens

    sizes = []
    for message in messages:
        sizes.append(0)
        blocks = message["content"]
        for index, block in enumerate(blocks):
            tokens = size_of(block).tokens
            if block["type"] in THINKING_BLOCKS:
                count("thinking", tokens)
                continue
            is_last = index == len(blocks) - 1
            tokens += MESSAGE_TOKENS if is_last else 0
            sizes[-1] += tokens
            if block["type"].endswith("tool_use"):
                tools[block.get("id", "")] = block.get("name", "")
                count("calls", tokens, block.get("name", ""))
            elif block["type"].endswith("tool_result"):
                tool = tools.get(block.get("tool_use_id", ""), "")
                if pictures := tokens_of_media(block):
                    count("images", pictures, tool)
                count("results", tokens - pictures, tool)
            else:
                count("images" if block["type"] in MEDIA else kind_of_text(piece, is_last), tokens)
    thinking = uses.pop(THINKING, 0)
    bare = render(piece._replace(thinking=False), setup) if thinking and isinstance(piece, Shown) else messages
    return Measured(messages, bare, sizes, thinking, tuple(uses.items()))


def kind_of_text(piece: Shown | Gap, is_last: bool) -> str:
    if isinstance(piece, Gap):
        return "summaries"
    if isinstance(piece.turn.head.event.body, ev.StepCompleted):
        return "replies"
    return "prompts" if is_last else "shared"


def tokens_of_media(result: Json) -> int:
    content = result.get("content")
    inside = content if isinstance(content, list) else ()
    return sum(size_of(block).tokens for block in inside if block.get("type") in MEDIA)


def measure_setup(setup: Json) -> Counter[Use]:
    """Divide the tokens of the system prompt and the tools. A tool that waits behind a search takes none."""
    uses = Counter[Use]()
    for tool in setup["tools"]:
        if not tool.get("defer_loading"):
            uses[Use("tools", tool.get("name") or tool.get("type", ""))] += text_tokens(json.dumps(tool))
    uses[Use("system")] = Layout(setup, 0).tokens - uses.total()
    return uses
