"""A Bayesian search for the place in a sequence where the chance of success falls. It knows nothing of agents.

It weighs every curve in a family: a fall at one place, a gradual decline and a flat line, between any two rates of a
grid. Each trial goes where its outcome says most about which place, if any, is to blame.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Verdict = Literal["step", "from_start", "not_reproduced", "undecided"]
# Given places, it makes a trial at each. An outcome is None if the trial says nothing; with none at all, it is over.
Trial = Callable[[Sequence[int]], Sequence[bool | None]]

LEAST_FALL = 0.3
BATCH = 4  # trials at a time. It is fixed, so that a search replays whatever its concurrency
MOST_PLACES = 2000
SURE_OF_A_PLACE, SURE_OF_NONE, LIKELY = 0.96, 0.98, 0.9
RATES = np.array([0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
BEFORE, AFTER = np.array([(a, b) for a in RATES for b in RATES if a >= b]).T
IS_LARGE = BEFORE - AFTER > LEAST_FALL - 1e-9
IS_FLAT = BEFORE == AFTER
PRIOR = {"large": 0.5, "small": 0.05, "flat": 0.25, "gradual": 0.2}


class Finding(NamedTuple):
    verdict: Verdict
    place: int | None  # success falls between it and the next
    confidence: float  # in the verdict. If that is undecided, in the likeliest answer
    likeliest: int | None  # a place, or None if it is likelier that none is to blame


class Falls:
    """What is believed about `length` places. With `surely_falls`, one of them is taken to be to blame."""

    def __init__(self, length: int, surely_falls: bool = False) -> None:
        places = np.arange(length)
        # Each shape is 1 where success has its earlier rate, and 0 where it has its later one.
        sudden = [places <= place for place in range(length - 1)]
        gradual = [] if surely_falls else [np.clip(1 - (places - at) / width, 0, 1) for at, width in ramps(length)]
        self._shapes = np.array([*sudden, *gradual, np.ones(length)], dtype=float)
        self._sudden = len(sudden)
        self._weights = np.zeros((len(self._shapes), len(BEFORE)))
        families = {
            "large": (range(len(sudden)), IS_LARGE),
            "small": (range(len(sudden)), ~IS_LARGE & ~IS_FLAT),
            "gradual": (range(len(sudden), len(self._shapes) - 1), IS_LARGE),
            "flat": ([len(self._shapes) - 1], IS_FLAT),
        }
        for family, (rows, pairs) in families.items():
            if rows and (family == "large" or not surely_falls):
                self._weights[np.ix_(np.array(rows), pairs)] = PRIOR[family] / (len(rows) * pairs.sum())
        self._weights /= self._weights.sum()
        self._seen = 0

    def observe(self, place: int, succeeded: bool) -> None:
        rates = AFTER + np.outer(self._shapes[:, place], BEFORE - AFTER)
        weights = self._weights * (rates if succeeded else 1 - rates)
        self._weights, self._seen = weights / weights.sum(), self._seen + 1

    def blame(self) -> Floats:
        """Give each place but the last its probability of being to blame. The rest is that none is."""
        blame: Floats = self._weights[: self._sudden] @ IS_LARGE
        return blame

    def rates(self) -> Floats:
        """Estimate the chance of success at each place."""
        rates: Floats = (self._weights @ AFTER).sum() + (self._weights @ (BEFORE - AFTER)) @ self._shapes
        return rates

    def next_places(self) -> list[int]:
        """Choose a batch. Each place is the best one after a plausible outcome of those before it."""
        imagined, random = copy.copy(self), np.random.default_rng(self._seen)
        places: list[int] = []
        for _ in range(BATCH):
            places.append(place := imagined._most_telling())
            imagined.observe(place, bool(random.random() < imagined.rates()[place]))
        return places

    def _most_telling(self) -> int:
        """Find the place whose outcome has the most mutual information with the answer."""
        large, blame, rates = self._weights[: self._sudden] * IS_LARGE, self.blame(), self.rates()
        # For each answer and each place, the probability of that answer together with a success there.
        joint = (large @ AFTER)[:, None] + (large @ (BEFORE - AFTER))[:, None] * self._shapes[: self._sudden]
        joint = np.vstack([joint, rates - joint.sum(axis=0)])
        answers = np.append(blame, 1 - blame.sum()).clip(1e-12)
        gain = entropy(rates) - answers @ entropy(joint / answers[:, None])
        return int(gain.round(9).argmax())  # rounded, so that every machine breaks a tie alike


def ramps(length: int) -> list[tuple[int, int]]:
    """List the starts and widths of gradual declines, each too wide for any one place to be to blame."""
    widths = itertools.takewhile(lambda width: width < length - 1, (6 * 2**n for n in itertools.count()))
    narrow = [(start, width) for width in widths for start in range(0, length - width, width // 2)]
    return [*narrow, *[(0, length - 1)] * (len(narrow) // 2 + 1)] if length > 4 else []


def entropy(chance: Floats) -> Floats:
    chance = chance.clip(1e-12, 1 - 1e-12)
    return -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)


def search(length: int, trial: Trial) -> tuple[Finding, Falls]:
    """Make trials until one place is to blame, or none is, or `trial` will make no more."""
    falls, made = Falls(length), 0
    while made < 2 * BATCH or not is_settled(falls):
        places = falls.next_places()
        if not (outcomes := trial(places)):
            break
        for place, outcome in zip(places, outcomes, strict=False):
            if outcome is not None:
                falls.observe(place, outcome)
                made += 1
    return finding_of(falls) if made else Finding("undecided", None, 0.0, None), falls


def is_settled(falls: Falls) -> bool:
    blame = falls.blame()
    return bool(blame.max(initial=0) >= SURE_OF_A_PLACE or 1 - blame.sum() >= SURE_OF_NONE)


def finding_of(falls: Falls) -> Finding:
    blame, rates = falls.blame(), falls.rates()
    best, none = float(blame.max(initial=0)), float(1 - blame.sum())
    if best > none:
        place = int(blame.argmax())
        return Finding("step", place, best, place) if best >= LIKELY else Finding("undecided", None, best, place)
    if none < LIKELY or rates[0] - rates[-1] >= LEAST_FALL:
        return Finding("undecided", None, none, None)
    return Finding("not_reproduced" if rates.mean() >= 0.5 else "from_start", None, none, None)
