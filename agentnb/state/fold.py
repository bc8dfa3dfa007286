"""What every fold of events shares."""

from collections.abc import Iterable
from typing import Self

from agentnb import events as ev


class Fold:
    """Starts empty, and takes one event at a time."""

    @classmethod
    def of(cls, events: Iterable[ev.Event]) -> Self:
        """Fold these events."""
        fold = cls()
        for event in events:
            fold.apply(event)
        return fold

    def apply(self, event: ev.Event) -> None:
        raise NotImplementedError
