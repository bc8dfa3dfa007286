"""Which turns a request holds, where its gaps are, and whose thinking is still valid."""

import json
from collections.abc import Sequence

from agentnb.context.rendering import Gap, Shown, render, size_of_all, text_tokens
from agentnb.context.turns import Turn
from agentnb.events import ContextEdited
from agentnb.messages import Json


class Layout:
    """Grows turn by turn, so that a step costs no more late in a run than early. Any other change needs a new one.

    A signature binds thinking to all that came before it. `identity` stands for that: it is a hash of the system
    prompt, the tools and the pieces so far, and a turn's thinking is sent only where it is what it was.
    """

    def __init__(self, setup: Json, first_turn: int) -> None:
        self.setup = setup
        self.pieces: list[Shown | Gap] = []
        self.without_thinking: list[Turn] = []
        preface = json.dumps(
            [setup.get(part) for part in ("system", "tools", "phrases", "max_result_chars", "unreadable")]
        )
        self.identity = hash(preface)
        self.tokens = text_tokens(
            json.dumps([setup["system"], [t for t in setup["tools"] if not t.get("defer_loading")]])
        )
        self.media_bytes = self.pictures = 0
        self._declared = {tool.get("name") for tool in setup["tools"]}
        self._next_turn = first_turn
        self._messages: list[Json] = []
        self._rendered = 0

    def extend(self, turns: Sequence[Turn]) -> None:
        gap: Gap | None = None
        new = turns[self._next_turn :]
        summary_ends = {turn.summary.position: turn.end for turn in new if turn.summary and not turn.head.shown}
        for turn in new:
            if gap and (turn.head.shown or turn.summary is not gap.summary):
                self._add_gap(gap, summary_ends)
                gap = None
            if turn.head.shown:
                self._add_turn(turn, turns[-1])
            else:
                gap = Gap(gap.start if gap else turn.head.opened_at, turn.end, turn.summary)
                self.without_thinking.append(turn)
        if gap:
            self._add_gap(gap, summary_ends)
        self._next_turn = len(turns)

    def messages(self) -> list[Json]:
        if self._rendered == len(self.pieces):
            return self._messages
        messages = [message for piece in self.pieces[self._rendered :] for message in render(piece, self.setup)]
        size = size_of_all(messages)
        self._messages += messages
        self._rendered = len(self.pieces)
        self.tokens += size.tokens
        self.media_bytes += size.media_bytes
        self.pictures += size.pictures
        return self._messages

    def _add_gap(self, gap: Gap, summary_ends: dict[int, int]) -> None:
        if gap.summary:  # turns that stay may split it. It is given once, at its first gap, and names its whole range
            end, edit = summary_ends.pop(gap.summary.position, None), gap.summary.body
            assert isinstance(edit, ContextEdited)
            if not end:
                gap = gap._replace(summary=None)
            elif not edit.names_first_gap:
                gap = gap._replace(stop=end)
        self.pieces.append(gap)
        self.identity = hash((self.identity, gap.start, gap.stop, gap.summary and gap.summary.position))

    def _add_turn(self, turn: Turn, last: Turn) -> None:
        work = turn.server_work
        server_work = work is None or (
            all(member.head.shown for member in work.turns)
            and work.references <= self._declared
            and (not work.pending or work.turns[-1] is last)
        )
        thinking = server_work and turn.thought_after == self.identity and not turn.head.is_edited
        if not thinking:
            self.without_thinking.append(turn)
        self.pieces.append(Shown(turn, thinking, server_work))
        results = [result and result.variant for result in turn.results]
        self.identity = hash((self.identity, turn.head.variant, server_work, *results))
