"""Whether the positions that a command names still mean what they meant when it was recorded."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.views.text import gist


def meanings(events: Sequence[ev.Event]) -> list[tuple[str, str]]:
    """Describe each event, with the prompt that it serves. A run that is made again alike means the same."""
    described, prompt = [], ""
    for event in events:
        prompt = event.body.prompt if isinstance(event.body, ev.RunStarted) else prompt
        step, name = (getattr(event.body, field, None) for field in ("step", "name"))
        described.append((" ".join(filter(None, [event.kind, name, step and f"of step {step}"])), prompt))
    return described


def shifted(then: Sequence[ev.Event], now: Sequence[ev.Event], positions: Sequence[int]) -> str | None:
    """Describe the first of `positions` that has another meaning now, with both meanings."""
    both = meanings(then), meanings(now)
    for position in positions:
        was, became = (
            described[position] if position < len(described) else "the end" if position == len(described) else "nothing"
            for described in both
        )
        if was != became:
            return f"Position {position} was {in_words(was)}, and is now {in_words(became)}."
    return None


def in_words(meaning: tuple[str, str] | str) -> str:
    return meaning if isinstance(meaning, str) else f"{meaning[0]} in “{gist(meaning[1], 60)}”"


def share_a_prompt(one: Sequence[ev.Event], other: Sequence[ev.Event]) -> bool:
    return not {prompt for _, prompt in meanings(one)}.isdisjoint(prompt for _, prompt in meanings(other))
