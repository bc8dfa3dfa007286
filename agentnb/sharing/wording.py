"""Short, bounded text for captions and summaries."""

from collections.abc import Iterable, Sequence

from agentnb.support.redaction import redact
from agentnb.support.words import listed


def clip(text: str, limit: int) -> str:
    text = redact(text)  # before the cut, which could leave most of a key
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate cannot be sent to a model


def one_line(value: object, limit: int = 40) -> str:
    return clip(str(value), limit).replace("\r", "\\r").replace("\n", "\\n")


def row(cells: Iterable[object]) -> str:
    return " | ".join(map(one_line, cells))


def some(names: Sequence[str], limit: int = 5, width: int = 60) -> str:
    return listed(names, limit, lambda name: one_line(name, width))


def lines_within(lines: Iterable[str], budget: int) -> list[str]:
    """Keep as many whole lines as fit in `budget` characters."""
    kept = []
    for line in lines:
        budget -= len(line) + 1
        if budget < 0:
            break
        kept.append(line)
    return kept
