"""A run, as its cell shows it."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context.outline import Outline


def run_view(outline: Outline, remarks: Sequence[str] = (), replayed: bool = False) -> dict[str, str]:
    answer = outline.stop.text if isinstance(outline.stop, ev.RunCompleted) else repr(outline.stop)
    return {"text/plain": "\n".join([*remarks, answer, *["replayed"] * replayed])}
