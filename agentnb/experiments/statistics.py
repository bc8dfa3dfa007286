"""Intervals and estimates for scores that are grouped by task. Each function takes one entry for each task."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from agentnb.experiments.falls import Floats

LEVEL = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean_of(means: Floats) -> Estimate:
    """Estimate a mean, with Student's interval. One task gives no interval."""
    mean = float(means.mean())
    if len(means) < 2:
        return Estimate(mean, np.nan, np.nan)
    margin = float(stats.t.ppf((1 + LEVEL) / 2, len(means) - 1) * means.std(ddof=1) / np.sqrt(len(means)))
    return Estimate(mean, mean - margin, mean + margin)


def rate_of(rates: Floats, trials: int) -> Estimate:
    """Estimate a rate of success, with Wilson's interval on as many independent trials as these are worth.

    Unlike Student's, it stays between 0 and 1, keeps its coverage near them, and has a width when every trial agrees.
    """
    rate, tasks = float(rates.mean()), len(rates)
    if tasks < 2:
        return Estimate(rate, np.nan, np.nan)
    spread, variance = rate * (1 - rate), float(rates.var(ddof=1)) / tasks
    worth = min(spread / variance if variance else np.inf, trials) if spread else tasks
    pull = float(stats.t.ppf((1 + LEVEL) / 2, tasks - 1)) ** 2 / worth
    centre, margin = rate + pull / 2, float(np.sqrt(pull * spread + pull**2 / 4))
    return Estimate(rate, min((centre - margin) / (1 + pull), rate), max((centre + margin) / (1 + pull), rate))


def difference_of(differences: Floats, are_rates: bool) -> Estimate:
    """Estimate a mean difference from one difference for each task."""
    estimate = mean_of(differences)
    if not are_rates:
        return estimate
    if len(differences) > 1 and np.ptp(differences) < 1e-12:
        # So many tasks all agreed. As large a share as this could still go any other way, and be missed.
        unseen = 1 - (1 - LEVEL) ** (1 / len(differences))
        kept = estimate.value * (1 - unseen)
        return Estimate(estimate.value, kept - unseen, kept + unseen)
    return Estimate(estimate.value, max(estimate.low, -1.0), min(estimate.high, 1.0))


def pass_hat(successes: Floats, trials: Floats, k: int) -> float:
    """Estimate without bias the chance that `k` trials of a task all succeed. Each task needs `k` trials or more."""
    return float(np.mean(special.comb(successes, k) / special.comb(trials, k))) if trials.min() >= k else np.nan
