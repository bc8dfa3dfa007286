"""A search for the smallest set of items whose absence turns a noisy outcome. It knows nothing of agents.

First it finds any set that turns it: all the items, or else ever smaller parts, since some item may be needed. Then it
drops ever more of that set, in order. The place where the outcome turns is an item that must go. It repeats that with
the items before it, until those that it has found are enough.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from agentnb.experiments.falls import BATCH, LEAST_FALL, RATES, Falls

Dropped = frozenset[int]
Verdict = Literal["found", "none", "not_reproduced", "undecided"]
# Given sets, it makes a trial without each, and tells whether the outcome turned. Otherwise it is like `falls.Trial`.
Trial = Callable[[Sequence[Dropped]], Sequence[bool | None]]

CONTROL: Dropped = frozenset()
SURE_OF_AN_ITEM, SURE_OF_A_TURN, SURE_OF_NO_TURN = 0.95, 0.98, 0.1
TURNS = RATES[None, :] - RATES[:, None] > LEAST_FALL - 1e-9  # by the control's rate, and then the other's


class Finding(NamedTuple):
    verdict: Verdict
    items: list[int]
    confidence: float  # that their absence turns the outcome, if any were found


class Over(Exception):
    """No more trials will be made."""


class Search:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.outcomes: dict[Dropped, list[bool]] = defaultdict(list)
        self.smallest: Dropped = CONTROL  # of the sets that are known to turn it

    def run(self, items: Sequence[int], last_resort: Sequence[int] = ()) -> Finding:
        """Search among `items`. Each of `last_resort` is tried only alone, once nothing else has turned it."""
        with suppress(Over):
            self._make([CONTROL] * BATCH)
            while not (turned := self._control_turns()) and self._belief(CONTROL)[RATES >= 0.5].sum() > 0.1:
                self._make([CONTROL] * BATCH)
            if turned:
                return Finding("not_reproduced", [], 0.0)
            if not (block := self._any_that_turns(items, last_resort)):
                return Finding("none", [], 0.0)
            while not self._turns(found := self._narrowed(sorted(block))):
                self._make([block, found] * (BATCH // 2))  # noise has misled it, so it looks again with more to go on
            for item in sorted(found)[1:]:
                found = found - {item} if self._turns(found - {item}) else found
            return Finding("found", sorted(found), self._chance_of_turning(found))
        return Finding("undecided", [], 0.0)

    def _make(self, sets: Sequence[Dropped]) -> None:
        if not (outcomes := self._trial(sets)):
            raise Over
        for dropped, outcome in zip(sets, outcomes, strict=False):
            self.outcomes[dropped] += [] if outcome is None else [outcome]

    def _belief(self, dropped: Dropped) -> np.ndarray:
        """Give the probability of each rate at which dropping this set may turn the outcome."""
        turned, made = sum(self.outcomes[dropped]), len(self.outcomes[dropped])
        logs = turned * np.log(RATES) + (made - turned) * np.log1p(-RATES)
        weights: np.ndarray = np.exp(logs - logs.max())
        return weights / weights.sum()  # type: ignore[no-any-return]

    def _control_turns(self) -> bool:
        """Tell whether the outcome turns about half the time or more, with nothing dropped."""
        return bool(self._belief(CONTROL)[RATES >= 0.5].sum() > 0.95)

    def _chance_of_turning(self, dropped: Dropped) -> float:
        return float(self._belief(CONTROL) @ TURNS @ self._belief(dropped))

    def _turns(self, dropped: Dropped) -> bool:
        """Try a set, and the control beside it, until it is clear whether the two differ by enough."""
        while SURE_OF_NO_TURN < (chance := self._chance_of_turning(dropped)) < SURE_OF_A_TURN:
            is_behind = len(self.outcomes[CONTROL]) < len(self.outcomes[dropped])
            self._make([dropped, CONTROL] * (BATCH // 2) if is_behind else [dropped] * BATCH)
        if chance >= SURE_OF_A_TURN and (not self.smallest or len(dropped) < len(self.smallest)):
            self.smallest = dropped
        return chance >= SURE_OF_A_TURN

    def _any_that_turns(self, items: Sequence[int], last_resort: Sequence[int]) -> Dropped | None:
        if items and self._turns(frozenset(items)):
            return frozenset(items)
        parts = [*dict.fromkeys([*parts_of(items), *(frozenset([item]) for item in last_resort)])]
        for _ in range(2):  # one trial can miss
            remaining = iter(parts)
            while batch := [*islice(remaining, BATCH)]:
                self._make(batch)
                for part in batch:
                    if any(self.outcomes[part]) and self._turns(part):
                        return part
        return None

    def _narrowed(self, items: Sequence[int]) -> Dropped:
        """Find which of these items must go, the last first."""
        found = CONTROL
        while items:
            chain = [*([CONTROL] if found else []), *(found.union(items[:count]) for count in range(len(items) + 1))]
            index = self._turning_place(chain) - bool(found)
            if index < 0:  # it turns between the control and what has been found
                break
            found, items = found | {items[index]}, items[:index]
        return found

    def _turning_place(self, chain: Sequence[Dropped]) -> int:
        """Find the last of these ever larger sets that leaves the outcome as it was."""
        while True:
            falls = Falls(len(chain), surely_falls=True)
            for place, dropped in enumerate(chain):
                for turned in self.outcomes.get(dropped, ()):
                    falls.observe(place, not turned)
            if (blame := falls.blame()).max() >= SURE_OF_AN_ITEM:
                return int(blame.argmax())
            self._make([chain[place] for place in falls.next_places()])


def parts_of(items: Sequence[int]) -> Iterator[Dropped]:
    """Yield the halves, quarters and so on down to single items. After each large part comes all but that part."""
    count = 1
    while count < len(items):
        count = min(count * 2, len(items))
        parts = [frozenset(part.tolist()) for part in np.array_split(np.array(items), count)]
        yield from parts
        yield from (frozenset(items) - part for part in (parts if count <= 8 else ()))
