"""Ticks, pins and new texts that are not yet applied, as the commands that would apply them."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Item, Turn

Selecting = Literal["slice", "drop", "pin"]


class Change(NamedTuple):
    words: str  # what follows the command's name
    body: ev.ContextEdited

    @property
    def command(self) -> str:
        return f"%agent {self.body.operation} {self.words}"


class Draft:
    """Holds the edits that are not yet applied.

    It folds the history once, when first needed. The commands' own checks would each fold it again.
    """

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self._events = events
        self.wanted: dict[int, bool] = {}
        self.pins: set[int] = set()
        self.texts: dict[int, str] = {}
        self.changes: list[Change] = []

    @cached_property
    def _turns(self) -> list[Turn]:
        return Transcript.of(self._events).turns

    @cached_property
    def items(self) -> dict[int, Item]:
        return {item.position: item for turn in self._turns for item in turn.items}

    def tick(self, first: int, last: int, wanted: bool) -> None:
        for turn in self._turns:
            ticked = [item.position for item in turn.items if first <= item.position <= last]
            if ticked and wanted:
                ticked.append(turn.head.position)  # a result cannot be sent without its call
            self.wanted |= dict.fromkeys(ticked, wanted)

    def revise(self) -> None:
        self.changes = list(self._changes())

    def events(self) -> list[ev.Event]:
        """Return the history as it would be."""
        numbered = enumerate(self.changes, len(self._events))
        return [*self._events, *(ev.new_event("", position, None, change.body) for position, change in numbered)]

    def _changes(self) -> Iterator[Change]:
        shown = {position for position, item in self.items.items() if item.shown}
        added = {position for position, wanted in self.wanted.items() if wanted} - shown
        removed = {position for position, wanted in self.wanted.items() if not wanted} & shown
        if added:  # only a slice brings anything back
            yield self._select("slice", shown | added)
        if removed:
            yield self._select("drop", removed)
        if pins := self.pins - removed:
            yield self._select("pin", pins)
        for position, text in sorted(self.texts.items()):
            yield Change(f"{position} {text}", ev.ContextEdited("edit", target=position, text=text))

    def _select(self, operation: Selecting, chosen: Collection[int]) -> Change:
        ranges = ranges_of(list(self.items.values()), chosen)
        return Change(ranges, ev.ContextEdited(operation, edits.ranges_in(len(self._events), ranges)))


def ranges_of(items: Sequence[Item], chosen: Collection[int]) -> str:
    """Write the chosen items as a few ranges.

    Never a range that holds the start of another item, which would choose that one too.
    """
    others = {item.opened_at for item in items if item.position not in chosen}
    ranges: list[str] = []
    for is_chosen, group in itertools.groupby(sorted(item.position for item in items), chosen.__contains__):
        first, *rest = group
        if is_chosen and rest and others.isdisjoint(range(first, rest[-1])):
            ranges.append(f"{first}:{rest[-1] + 1}")
        elif is_chosen:
            ranges += map(str, [first, *rest])
    return ",".join(ranges)
