"""The view of a slice of a session: its events as they are stored."""

from collections.abc import Sequence

from agentnb.events import Event
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.lines import Line, Part, arguments_gist, as_json
from agentnb.views.text import Space


def events_view(events: Sequence[Event]) -> Bundle:
    space = Space(characters=30_000)
    head, tail = space.share_of(len(events))
    first, last = map(raw_line, events[:head]), map(raw_line, events[len(events) - tail :])
    html = render("events", count=len(events), first=first, hidden=len(events) - head - tail, last=last, space=space)
    return bundle(repr(events), html)


def raw_line(event: Event) -> Line:
    payload = event.payload
    given = {name: value for name, value in payload.items() if value not in (None, [])}
    parts = [Part("Payload", as_json(payload), "json")]
    return Line(event.position, event.position, "event", event.kind, arguments_gist(given), parts=parts)
