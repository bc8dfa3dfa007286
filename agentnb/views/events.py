"""A slice of a session."""

from collections.abc import Sequence

from agentnb.events import Event


def events_view(events: Sequence[Event]) -> dict[str, str]:
    return {"text/plain": repr(events)}
