"""Builds a conversation from its pieces, in the order that a source gives them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.conversation import Conversation, Item, Malformed, Notes, Prompt, Reply, Result, Score
from agentnb.messages import Json, text_block

MAX_BLOCKS = 2000


class Instruction(NamedTuple):
    """A system message: the system prompt at the start, and an aside after that."""

    text: str
    time: float | None = None
    is_standing: bool = False  # its source repeats it with every request


class Observation(NamedTuple):
    """What the environment told the model without a call. The run goes on."""

    prompt: Prompt


class Output(NamedTuple):
    """What a tool returned, not yet matched to its call."""

    call_id: str | None
    text: str
    images: list[Json]
    time: float | None = None
    outcome: CallOutcome | None = None
    name: str | None = None


class Fragment(NamedTuple):
    """Part of a reply or a prompt. It joins one that stands straight before it."""

    part: Reply | Prompt


Piece = Item | Instruction | Observation | Output | Fragment


def said(content: Any, time: float | None, notes: Notes, is_aside: bool = False) -> Prompt:
    return Prompt("", time, *fields.text_and_media(content, notes), is_aside)


def limited(blocks: list[Json]) -> list[Json]:
    if len(blocks) > MAX_BLOCKS:
        raise Malformed(f"a message has more parts than the limit of {MAX_BLOCKS:,}")
    return blocks


def joined(first: Piece | None, second: Reply | Prompt) -> Reply | Prompt | None:
    """Make one of two parts, if they can be. A reply that has its token counts is whole."""
    if isinstance(first, Reply) and isinstance(second, Reply) and not first.usage:
        return second._replace(content=limited(first.content + second.content), model=second.model or first.model)
    if isinstance(first, Prompt) and isinstance(second, Prompt):
        earlier = [text_block(first.text)] if first.text.strip() else []
        return second._replace(attachments=limited([*first.attachments, *earlier, *second.attachments]))
    return None


@dataclass(slots=True, eq=False)
class Turn:
    """An item, with the results and the sub-agents of its calls."""

    head: Item
    results: dict[int, Result] = field(default_factory=dict)
    children: dict[int, list[Conversation]] = field(default_factory=dict)


class Builder:
    """Matches results to calls, joins fragments, and gives each item the key by which it is known again."""

    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.turns: list[Turn] = []
        self.system: list[str] = []
        self.last_reply: Turn | None = None
        self._standing: list[str] = []  # each standing instruction that replaced the one before
        self._is_reinstructed = False
        self._calls: list[Json] = []  # the last reply's
        self._slots: dict[str, list[tuple[Turn, int]]] = {}  # by id, the calls with no result

    @property
    def open_calls(self) -> dict[int, Json]:
        """The last reply's calls that have no result yet, by slot."""
        answered = self.last_reply.results if self.last_reply else {}
        return {slot: call for slot, call in enumerate(self._calls) if slot not in answered}

    @property
    def awaits_results(self) -> bool:
        """Whether the last piece was a reply with calls."""
        return bool(self._calls and self.turns[-1] is self.last_reply and not self.turns[-1].results)

    def extend(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self.add(piece)

    def add(self, piece: Piece) -> None:
        if isinstance(piece, Output):
            self.answer(piece)
        elif isinstance(piece, Fragment):
            last = self.turns[-1] if self.turns and not self.turns[-1].results else None
            if last and (whole := joined(last.head, piece.part)):
                last.head = whole
                if isinstance(piece.part, Reply):
                    self._expect(last, piece.part.calls)
            else:
                self.add(piece.part)
        elif isinstance(piece, Observation):
            if self.turns and self.turns[-1] is self.last_reply:
                self.amend(goes_on=True)
            self.add(piece.prompt._replace(is_aside=True))
        elif isinstance(piece, Instruction):
            self._instruct(piece)
        else:
            if isinstance(piece, Reply) and self._is_reinstructed:
                setup, self._is_reinstructed = {"system": self._system(self._standing[-1])}, False
                piece = piece._replace(asked=piece.asked._replace(setup=setup))
            self.turns.append(turn := Turn(piece))
            if isinstance(piece, Reply):
                self.last_reply, self._calls = turn, []
                self._expect(turn, piece.calls)

    def amend(self, more: Sequence[Json] = (), **changes: Any) -> None:
        """Add blocks to the last reply, or set its fields."""
        assert self.last_reply and isinstance(self.last_reply.head, Reply)
        reply = self.last_reply.head
        self.last_reply.head = reply._replace(content=limited([*reply.content, *more]), **changes)
        self._expect(self.last_reply, [block for block in more if block["type"] == "tool_use"])

    def expects(self, call_id: str | None) -> bool:
        return bool(self.open_calls if call_id is None else self._slots.get(call_id))

    def answer(self, output: Output, children: Sequence[Conversation] = ()) -> None:
        """Give a call its result. Ids repeat, so it is the latest reply's first open call with this id.

        With no id, it is the last reply's first open call to the tool that the result names.
        """
        if not self.expects(output.call_id):
            raise Malformed(f"the result for {output.call_id!r:.60} answers no call before it")
        if output.call_id is None:
            assert self.last_reply
            calls = self.open_calls
            turn, slot = self.last_reply, min(calls, key=lambda slot: calls[slot]["name"] != output.name)
            waiting = self._slots[calls[slot]["id"]]
        else:
            waiting = self._slots[output.call_id]
            turn, slot = waiting[0]
        waiting.remove((turn, slot))
        key = repr((slot, output.text))
        turn.results[slot] = Result(key, output.time, slot, output.text, output.images, output.outcome)
        if children:
            turn.children[slot] = list(children)

    def score(self, name: str, value: Any, model: str | None = None, reason: str = "") -> None:
        """Add a verdict on the last run. One that is no finite number is counted as skipped."""
        if isinstance(value, int | float) and abs(value) < 1e300:
            self.add(Score("", None, fields.label(name), float(value), model, reason))
        elif value is not None:
            self.notes.skipped["score that is no number"] += 1

    @property
    def is_empty(self) -> bool:
        return not any(isinstance(turn.head, Prompt | Reply) for turn in self.turns)

    def items(self) -> list[Item]:
        return [item for turn in self.turns for item in (keyed(turn.head), *turn.results.values())]

    def conversation(self, family: str, **more: Any) -> Conversation:
        items = self.items()
        for item in items:
            self.notes.note_gaps(item)
        children = {(keyed(turn.head).key, slot): found for turn in self.turns for slot, found in turn.children.items()}
        system = self._system(*self._standing[:1])
        return Conversation(items, family, system=system, children=children, **more)

    def _system(self, standing: str = "") -> str:
        return "\n\n".join(filter(None, [*self.system, standing]))

    def _instruct(self, instruction: Instruction) -> None:
        if instruction.is_standing:
            if self._standing[-1:] != [instruction.text]:
                self._is_reinstructed = bool(self._standing)
                self._standing.append(instruction.text)
        elif not self.turns:
            self.system.append(instruction.text)
        elif instruction.text.strip():
            self.add(Prompt("", instruction.time, instruction.text, [], is_aside=True))

    def _expect(self, turn: Turn, calls: list[Json]) -> None:
        for call in limited(calls):
            waiting = self._slots.setdefault(call["id"], [])
            if waiting and waiting[-1][0] is not turn:  # an id that is used again is the later call's
                waiting.clear()
            waiting.append((turn, len(self._calls)))
            self._calls.append(call)


def keyed(item: Item) -> Item:
    """Give an item a key of what it says, unless its source gave one."""
    if item.key:
        return item
    if isinstance(item, Reply):
        return Reply(repr(item.content), *item[1:])
    if isinstance(item, Prompt):
        return Prompt(repr((item.text, item.attachments)), *item[1:])
    return item._replace(key=repr(item[2:]))
