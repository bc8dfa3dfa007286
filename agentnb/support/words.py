"""Counts, lists and sizes as people read them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
MOST_NAMED = 8


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(items: Sequence[T], most: int = MOST_NAMED, word: Callable[[T], str] = str) -> list[str]:
    """Give a word for each of the first items, and then a count of any others."""
    return [*map(word, items[:most]), *([f"and {len(items) - most:,} more"] if len(items) > most else [])]


def listed(items: Sequence[T], most: int = MOST_NAMED, word: Callable[[T], str] = str) -> str:
    """Write `first_few` as a phrase, such as "a, b and 3 more"."""
    words = first_few(items, most, word)
    return " ".join([", ".join(words[:most]), *words[most:]])


def shortened(text: str, length: int) -> str:
    """Cut `text` to this length, and mark the cut."""
    return f"{text[:length]}…" if len(text) > length else text


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return plural(count, "byte")
