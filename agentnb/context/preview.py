"""What the next request will hold, item by item, and what the edits since the last one cost."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.plain_text import text_of_event
from agentnb.context.rendering import Gap, Shown, size_of
from agentnb.context.sizes import THINKING, Measured, Use, measure, measure_setup
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Item, Turn
from agentnb.messages import Json, Message
from agentnb.support.cycle_collector import collector_slowed
from agentnb.support.words import shortened

State = Literal["sent", "left out", "pointer", "summarised"]


class Row(NamedTuple):
    position: int
    label: str
    excerpt: str
    tokens: int  # as it is sent; for one that is left out, what it would take
    state: State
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
    items: int
    sent_items: int
    uses: dict[Use, int]  # its tokens, by kind and tool


@collector_slowed()
def preview(events: Sequence[ev.Event]) -> Preview:
    request = NextRequest(events)
    return request.preview(request.positions())


class NextRequest:
    """Folds a history once, and measures each turn once, so that edits can be tried on its turns quickly."""

    @collector_slowed()
    def __init__(self, events: Sequence[ev.Event]) -> None:
        last_step = next((n for n in reversed(range(len(events))) if events[n].kind == "step_started"), -1)
        transcript = self.transcript = Transcript.of(events[: last_step + 1])
        last = transcript.layout()
        self.setup = last.setup
        self._measured: dict[bool, dict[Turn, Measured]] = {True: {}, False: {}}  # with its server's work, and without
        self._last_messages, _ = self._total(last.pieces)
        self._last_totals = [0, *itertools.accumulate(itertools.chain(*map(self._sizes_of, last.pieces)))]
        changed = transcript.turns[-1:]
        for event in events[last_step + 1 :]:
            transcript.apply(event)
            changed = transcript.turns if event.kind == "context_edited" else changed
        self.items = {item.position: (turn, item) for turn in transcript.turns for item in turn.items}
        self._positions = sorted(self.items)
        self.lay_out(changed)

    @collector_slowed()
    def lay_out(self, changed: Iterable[Turn]) -> None:
        """Work the request out again, after these turns were edited."""
        for turn in changed:
            for known in self._measured.values():
                known.pop(turn, None)
        layout = Layout(self.setup, self.transcript.first_turn)
        layout.extend(self.transcript.turns)
        self.messages, self._uses = self._total(layout.pieces)
        self._shown = {piece.turn: piece for piece in layout.pieces if isinstance(piece, Shown)}
        gaps = (piece for piece in layout.pieces if isinstance(piece, Gap))
        self._summaries = {gap.summary.position: gap for gap in gaps if gap.summary}

    def positions(self) -> list[int]:
        """List the positions of the items and the summaries."""
        return sorted([*self._positions, *self._summaries])

    def scaled(self, tokens: float) -> int:
        return round(tokens * self.transcript.tokens_per_estimate)

    @collector_slowed()
    def preview(self, positions: Iterable[int]) -> Preview:
        """Total the whole request, with a row for each of these positions."""
        uses, setup_uses = self._uses, measure_setup(self.setup)
        setup_tokens, cached = setup_uses.total(), self._last_totals[common_length(self._last_messages, self.messages)]
        results = sum(1 for turn in self._shown for result in turn.results if result and result.shown)
        thoughtless = (piece for turn, piece in self._shown.items() if not piece.thinking and turn.thought_after)
        return Preview(
            [*map(self.row, positions)],
            self.scaled(setup_tokens),
            self.scaled(setup_tokens + uses.total()),
            self.scaled(setup_tokens + cached) if self._last_messages else 0,
            self.scaled(self._last_totals[-1] - cached),
            sum(self._measure(piece).thinking > 0 for piece in thoughtless),
            self.transcript.edits,
            len(self.items) + len(self._summaries),
            len(self._shown) + results + len(self._summaries),
            {use: self.scaled(tokens) for use, tokens in (setup_uses + uses).items()},
        )

    def row(self, position: int) -> Row:
        if gap := self._summaries.get(position):
            assert gap.summary
            tokens = sum(self._sizes_of(gap))
            return Row(position, "summary", excerpt(gap.summary.payload["text"]), self.scaled(tokens), "sent")
        turn, item = self.items[position]
        piece, body = self._shown.get(turn), item.event.body
        label, text = text_of_event(item.event) or ("reminder", item.event.payload.get("text", ""))
        text = item.edited_text or (body.prompt if isinstance(body, ev.RunStarted) else text)
        state: State
        state = ("sent" if item.shown else "pointer") if piece else "summarised" if turn.summary else "left out"
        tokens = self._tokens_of(item, piece or Shown(turn, False, True)) if piece or item is turn.head else 0
        marks = state, item.pinned, item.is_edited
        size = self.scaled(tokens or len(text) // 4)
        return Row(position, label, excerpt(text), size, *marks, turn.kind if item is turn.head else "result")

    def _tokens_of(self, item: Item, piece: Shown) -> int:
        sizes, results = self._sizes_of(piece), piece.turn.results
        if item is piece.turn.head:
            return sum(sizes[:-1] if results else sizes)
        return size_of(self._measure(piece).messages[-1]["content"][results.index(item)]).tokens

    def _measure(self, piece: Shown | Gap) -> Measured:
        if isinstance(piece, Gap):
            return measure(piece, self.setup)
        known = self._measured[piece.server_work]
        if not (measured := known.get(piece.turn)):
            measured = known[piece.turn] = measure(piece, self.setup)
        return measured

    def _sizes_of(self, piece: Shown | Gap) -> list[int]:
        """Give the tokens of each of a piece's messages."""
        measured = self._measure(piece)
        if measured.thinking and isinstance(piece, Shown) and piece.thinking:
            return [measured.sizes[0] + measured.thinking, *measured.sizes[1:]]
        return measured.sizes

    def _total(self, pieces: Sequence[Shown | Gap]) -> tuple[list[Message], Counter[Use]]:
        messages: list[Message] = []
        uses, thinking = defaultdict[Use, int](int), 0
        usual = self._measured[True]
        for piece in pieces:
            # Most of a tick's time is spent here, so the usual piece is looked up with no call.
            measured = (type(piece) is Shown and piece.server_work and usual.get(piece.turn)) or self._measure(piece)
            if measured.thinking and isinstance(piece, Shown) and piece.thinking:
                messages += measured.messages
                thinking += measured.thinking
            else:
                messages += measured.without_thinking
            for use, tokens in measured.uses:
                uses[use] += tokens
        return messages, Counter({**uses, THINKING: thinking})


def common_length(one: Sequence[Json], other: Sequence[Json]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a is not b and a != b), min(len(one), len(other)))


def excerpt(text: str) -> str:
    return shortened(" ".join(text[:400].split()), 160)
