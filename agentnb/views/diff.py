"""Two branches side by side, from where they part."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentnb import events as ev
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.lines import Line, lines_of
from agentnb.views.nesting import with_children
from agentnb.views.report import Report, spent
from agentnb.views.text import Room
from agentnb.views.waterfall import outlines_of, rows_of
from agentnb.words import plural

MOST_EVENTS = 120


@dataclass
class Side:
    name: str
    facts: str
    labels: Sequence[str]
    lines: Sequence[Line]
    hidden: int  # events
    answer: str
    room: Room

    @classmethod
    def of(cls, store: Store, name: str, head: Point, shared: int) -> "Side":
        events = store.read(head, shared)
        outlines = [with_children(store, outline) for outline in outlines_of(events)]
        usage, cost = ev.spending([event for outline in outlines for run in outline.family() for event in run.events])
        steps, calls = sum(outline.steps for outline in outlines), sum(len(outline.calls) for outline in outlines)
        facts = " · ".join([plural(steps, "step"), plural(calls, "call"), spent(usage, cost)])
        labels = sorted({label for outline in outlines for label in Report(outline).labels})
        answers = [event.body.text for event in events if isinstance(event.body, ev.RunCompleted)]
        # A step that began before the branches parted may end after.
        before = store.read(Point(head.session_id, shared), max(shared - 1, 0))
        lines = [line for line in lines_of(rows_of([*before, *events[:MOST_EVENTS]])) if line.end >= shared]
        room = Room(characters=30_000, image_bytes=500_000)
        return cls(name, facts, labels, lines, len(events[MOST_EVENTS:]), room.text("".join(answers[-1:])), room)


def shared_length(store: Store, one: Point, other: Point) -> int:
    pairs = zip(store.sessions.spans(one), store.sessions.spans(other), strict=False)
    return max((min(a.length, b.length) for a, b in pairs if a.session_id == b.session_id), default=0)


def diff_view(store: Store, one: tuple[str, Point], other: tuple[str, Point]) -> Bundle:
    shared = shared_length(store, one[1], other[1])
    sides = [Side.of(store, name, head, shared) for name, head in (one, other)]
    common = f"their first {plural(shared, 'event')}, and part at position {shared}" if shared else "no events"
    heading = f"{one[0]} and {other[0]} share {common}."
    plain = [heading]
    for side in sides:
        plain += ["", " · ".join([f"{side.name}: {side.facts}", *side.labels]), *map(str, side.lines)]
        plain += [f"   … {plural(side.hidden, 'more event')}"] * bool(side.hidden)
    return bundle("\n".join(plain), render("diff", heading=heading, sides=sides))
