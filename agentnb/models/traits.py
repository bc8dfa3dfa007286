"""What a model can take, and what this process has learned of that from its server."""

import time
from dataclasses import dataclass, replace
from typing import Any

from agentnb.support.runtime import Service

FRESH_SECONDS = 60  # a local server may be started again with another model or window


@dataclass(frozen=True)
class Traits:
    window: int | None = None
    unreadable: frozenset[str] = frozenset()  # the types of block that it cannot take: "image", "document"
    # Set if it cuts a request that is too long, where others refuse it: how to give it more room.
    truncation_advice: str | None = None
    is_free: bool = False
    hosted_searches: frozenset[str] = frozenset({"bm25", "regex"})  # the strategies of its own tool search


UNKNOWN = Traits()


def traits_of(model: object) -> Traits:
    """Return a model's traits. One that states none is taken to read everything."""
    traits = getattr(model, "traits", None)
    return traits if isinstance(traits, Traits) else UNKNOWN


Key = tuple[str, str]  # a server's address and a model's name


class Learned(Service):
    """What each server has said of its model when asked, and what its refusals have added."""

    def __init__(self) -> None:
        self._answers: dict[Key, tuple[float, Traits]] = {}
        self._traits: dict[Key, Traits] = {}

    def of(self, key: Key) -> Traits:
        return self._traits.get(key, UNKNOWN)

    def has_met(self, name: str) -> bool:
        """Whether it has learned anything of a model of this name, on any server."""
        return any(name == met for _, met in list(self._traits))

    def is_fresh(self, key: Key) -> bool:
        return key in self._answers and time.monotonic() - self._answers[key][0] < FRESH_SECONDS

    def note_answer(self, key: Key, told: Traits) -> None:
        """Keep a server's answer. While that stays the same, so does what its refusals have taught."""
        if told != self._answers.get(key, (0, UNKNOWN))[1]:
            self._traits[key] = told
        self._answers[key] = time.monotonic(), told

    def amend(self, key: Key, **changes: Any) -> None:
        self._traits[key] = replace(self.of(key), **changes)

    def close(self) -> None:
        self._answers.clear()
        self._traits.clear()
