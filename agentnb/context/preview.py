"""What the next request will hold, item by item, and what the edits since the last one cost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.plain_text import text_of_event
from agentnb.context.rendering import Gap, Shown, render, size_of
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Turn
from agentnb.messages import THINKING_BLOCKS, Json
from agentnb.support.cycle_collector import collector_slowed
from agentnb.support.words import shortened


class Row(NamedTuple):
    position: int
    label: str
    excerpt: str
    tokens: int  # as it is sent; for one that is left out, what it would take
    state: Literal["sent", "left out", "pointer", "summarised"]
    pinned: bool = False
    edited: bool = False
    kind: Literal["prompt", "reply", "reminder", "result", "summary"] = "summary"


@dataclass(frozen=True)
class Preview:
    """Token counts are estimates, scaled by how the last one compared with the provider's count."""

    rows: list[Row]
    setup_tokens: int  # the system prompt and the tools
    tokens: int
    cached_tokens: int  # how much of the last request this one starts with
    uncached_tokens: int  # how much of the last request it does not
    thinking_lost: int  # the replies that will go without their thinking
    edits: list[ev.Event]  # those in force


@collector_slowed()
def preview(events: Sequence[ev.Event]) -> Preview:
    last_step = next((n for n in reversed(range(len(events))) if events[n].kind == "step_started"), -1)
    transcript = Transcript.of(events[: last_step + 1])
    last = transcript.layout()
    before = list(last.messages())
    before_tokens = last.tokens - Layout(last.setup, 0).tokens
    for event in events[last_step + 1 :]:
        transcript.apply(event)
    layout = transcript.layout()
    messages = layout.messages()
    same = next((n for n, (old, new) in enumerate(zip(before, messages, strict=False)) if old != new), len(messages))

    def scaled(tokens: float) -> int:
        return round(tokens * transcript.tokens_per_estimate)

    def size(part: Sequence[Json]) -> int:
        return sum(size_of(message).tokens for message in part)

    shown = {piece.turn: piece for piece in layout.pieces if isinstance(piece, Shown)}
    rows = [row for turn in transcript.turns for row in rows_of(turn, shown.get(turn), layout.setup, scaled)]
    for gap in layout.pieces:
        if isinstance(gap, Gap) and gap.summary:
            text = gap.summary.payload["text"]
            tokens = scaled(size(render(gap, layout.setup)))
            rows.append(Row(gap.summary.position, "summary", excerpt(text), tokens, "sent"))
    setup_tokens, uncached = Layout(layout.setup, 0).tokens, size(before[same:])
    return Preview(
        sorted(rows),
        scaled(setup_tokens),
        scaled(layout.tokens),
        scaled(setup_tokens + before_tokens - uncached) if before else 0,
        scaled(uncached),
        sum(
            turn.thought_after is not None and has_thinking(turn) for turn, piece in shown.items() if not piece.thinking
        ),
        transcript.edits,
    )


def has_thinking(turn: Turn) -> bool:
    body = turn.head.event.body
    return isinstance(body, ev.StepCompleted) and any(block["type"] in THINKING_BLOCKS for block in body.content)


def excerpt(text: str) -> str:
    return shortened(" ".join(text[:400].split()), 160)


def rows_of(turn: Turn, piece: Shown | None, setup: Json, scaled: Callable[[int], int]) -> Iterator[Row]:
    messages = render(piece or Shown(turn, False, True), setup)
    blocks = dict(zip(turn.results, messages.pop()["content"], strict=True)) if turn.results else {}
    for item in turn.items:
        body = item.event.body
        label, text = text_of_event(item.event) or ("reminder", item.event.payload.get("text", ""))
        text = item.edited_text or (body.prompt if isinstance(body, ev.RunStarted) else text)
        if item is turn.head:
            tokens = sum(size_of(message).tokens for message in messages)
        else:
            tokens = size_of(blocks[item]).tokens if piece else len(text) // 4
        state: Literal["sent", "left out", "pointer", "summarised"]
        state = ("sent" if item.shown else "pointer") if piece else "summarised" if turn.summary else "left out"
        marks = item.pinned, item.is_edited
        yield Row(
            item.position,
            label,
            excerpt(text),
            scaled(tokens),
            state,
            *marks,
            turn.kind if item is turn.head else "result",
        )
