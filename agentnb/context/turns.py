"""The history as things that can be shown to the model or left out, and what each edit does to them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from agentnb import events as ev
from agentnb.messages import Json, text_block

Ranges = Sequence[Sequence[int]]


def covered(ranges: Ranges, length: int) -> set[int]:
    return {position for start, stop in ranges for position in range(max(start, 0), min(stop, length))}


@dataclass(slots=True, eq=False)
class Item:
    """A prompt, a reply, a reminder or a tool's result."""

    event: ev.Event
    opened_at: int  # the position of its `step_started` or `tool_started`
    shown: bool = True
    pinned: bool = False
    edit: ev.Event | None = None
    arguments: tuple[ev.Event, ...] = ()  # of a reply: the edits that gave its calls other arguments

    @property
    def position(self) -> int:
        return self.event.position

    @property
    def edited_text(self) -> str | None:
        return self.edit.body.text if self.edit and isinstance(self.edit.body, ev.ContextEdited) else None

    @property
    def is_edited(self) -> bool:
        return bool(self.edit or self.arguments)

    @property
    def content(self) -> list[Json]:
        """A reply's blocks, as edited. New text stands in place of all the old, before its calls."""
        assert isinstance(self.event.body, ev.StepCompleted)
        content = self.event.body.content
        if not self.is_edited:
            return content
        inputs = {edit.payload["slot"]: edit.payload["input"] for edit in self.arguments}
        slots = itertools.count()
        content = [
            b | {"input": inputs.get(next(slots), b["input"])} if b["type"] == "tool_use" else b for b in content
        ]
        if self.edited_text is None:
            return content
        content = [block for block in content if block["type"] != "text"]
        at = next((at for at, block in enumerate(content) if block["type"] == "tool_use"), len(content))
        return [*content[:at], text_block(self.edited_text), *content[at:]]

    @property
    def variant(self) -> tuple[int, bool, int, int]:
        """A key that is equal for as long as the item looks the same to the model."""
        last_arguments = self.arguments[-1].position if self.arguments else -1
        return self.event.position, self.shown, self.edit.position if self.edit else -1, last_arguments


@dataclass(slots=True, eq=False)
class ServerWork:
    """Calls that the provider ran itself. They may span replies, and are valid only all together."""

    turns: list["Turn"] = field(default_factory=list)
    pending: set[str] = field(default_factory=set)
    references: set[str] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class Turn:
    """An item with the results of its calls, which never appear without it."""

    head: Item
    call_ids: Sequence[str] = ()  # as the model is shown them
    results: list[Item | None] = field(default_factory=list)
    server_work: ServerWork | None = None
    thought_after: int | None = None  # the identity of the context that its thinking is bound to, while that is valid
    summary: ev.Event | None = None  # the `compact` that stands for it

    @property
    def items(self) -> Iterator[Item]:
        yield self.head
        yield from filter(None, self.results)

    @property
    def end(self) -> int:
        return max(item.position for item in self.items) + 1

    @property
    def pinned(self) -> bool:
        return any(item.pinned for item in self.items)

    @property
    def kind(self) -> Literal["prompt", "reply", "reminder"]:
        body = self.head.event.body
        return (
            "reply"
            if isinstance(body, ev.StepCompleted)
            else "prompt"
            if isinstance(body, ev.RunStarted)
            else "reminder"
        )

    def reset(self) -> None:
        self.summary = None
        for item in self.items:
            item.shown, item.pinned, item.edit, item.arguments = True, False, None, ()

    def edit(self, event: ev.Event, edit: ev.ContextEdited, positions: set[int]) -> None:
        if self.head.position > event.position:
            return
        items = [item for item in self.items if item.position < event.position]
        meant = [item for item in items if item.position in positions or item.opened_at in positions]
        match edit.operation:
            case "slice":
                self.summary = None
                for item in items:
                    item.shown = item.pinned or item.position in positions
                awaits_results = len(items) <= len(self.results)
                self.head.shown = awaits_results or any(item.shown for item in items)
            case "drop":
                for item in items if self.head in meant else meant:
                    item.shown = item.pinned = False
            case "pin":
                for item in items if self.head in meant else meant:
                    item.shown = item.pinned = self.head.shown = True
            case "restore":
                for item in items if self.head in meant else meant:
                    item.shown = self.head.shown = True
            case "unpin":
                for item in items if self.head in meant else meant:
                    item.pinned = False
            case "edit":
                for item in items:
                    if item.position == edit.target:
                        item.edit = event
            case "arguments":
                if self.head.position == edit.target:
                    self.head.arguments += (event,)
            case "compact" | "trim":
                if self.head in meant:
                    for item in items:
                        item.shown = item.pinned
                    self.head.shown = self.pinned
                    self.summary = event if edit.operation == "compact" else self.summary
                for item in items[1:]:
                    if item.position < (edit.target or 0) and not item.pinned:
                        item.shown = False


def is_server_block(block: Json) -> bool:
    kind: str = block["type"]
    return kind.endswith(("_tool_use", "_tool_result"))


def note_server_work(turn: Turn, content: list[Json], previous: Turn | None) -> None:
    blocks = [block for block in content if is_server_block(block)]
    if not blocks:
        return
    continued = previous and previous.server_work and previous.server_work.pending
    work = turn.server_work = (previous.server_work if previous and continued else None) or ServerWork()
    work.turns.append(turn)
    for block in blocks:
        if "tool_use_id" in block:
            work.pending.discard(block["tool_use_id"])
            if isinstance(found := block.get("content"), dict):
                work.references.update(reference["tool_name"] for reference in found.get("tool_references", ()))
        else:
            work.pending.add(block["id"])
