"""Figures as people read them."""

import time
from collections.abc import Sequence

from agentnb.context.preview import Preview
from agentnb.messages import Usage
from agentnb.state.run_state import Spending
from agentnb.support.words import listed, plural

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def not_checked(unchecked: Sequence[str], answered_at: float | None) -> list[str]:
    """Say what a replay could not check, if anything, with the age of its answer."""
    seconds = time.time() - (answered_at or 0)
    ages = (plural(int(seconds // length), unit) for unit, length in UNITS if seconds >= length)
    age = f"Answered {next(ages, 'less than a minute')} ago. " if answered_at else ""
    return [f"{age}Not checked: {listed(unchecked)}."] if unchecked else []


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


def cost_of_edits(preview: Preview) -> str:
    """Say what the edits since the last request give up, if anything."""
    costs = []
    if preview.uncached_tokens:
        costs.append(f"about {preview.uncached_tokens:,} tokens of the last request's cache")
    if preview.thinking_lost:
        costs.append(f"the thinking of {plural(preview.thinking_lost, 'step')}")
    return f"That gives up {' and '.join(costs)}." if costs else ""


def duration(ms: float | None) -> str:
    """Format milliseconds. Empty if they were not recorded."""
    if ms is None:
        return ""
    if ms < 999.5:
        return f"{ms:.0f} ms" if ms >= 1 or not ms else "<1 ms"
    return f"{ms / 1000:.1f} s" if ms < 59_950 else "{} min {} s".format(*divmod(round(ms / 1000), 60))


def tokens(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1000:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def tokens_used(usage: Usage) -> str:
    return f"{tokens(usage.context_tokens)} → {tokens(usage.output_tokens)} tokens"


def spent(spending: Spending) -> str:
    usage, cost = spending
    price = "cost unknown" if cost is None else dollars(cost)
    return f"{tokens_used(usage)} · {price}" if usage != Usage() else price


def quoted(name: str) -> str:
    """Write a name as one word of a command."""
    mark = "'" if '"' in name else '"'
    return f"{mark}{name}{mark}" if " " in name or name[0] in "-'\"" else name
