"""Two branches side by side, from where they part."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentnb import events as ev
from agentnb.state.loading import work_in
from agentnb.state.trace import spending_of
from agentnb.store.sessions import Point
from agentnb.store.store import Store, shared_length
from agentnb.support.words import plural
from agentnb.views.formatting import spent
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.lines import Line, line_of
from agentnb.views.report import Report
from agentnb.views.text import Space
from agentnb.views.waterfall import rows_of

MOST_EVENTS = 120


@dataclass
class Side:
    """One branch of a diff, from where the two part."""

    name: str
    facts: str
    labels: Sequence[str]
    lines: Sequence[Line]
    hidden: int  # events
    answer: str
    space: Space

    @classmethod
    def of(cls, store: Store, name: str, head: Point, shared: int) -> "Side":
        events = store.read(head, shared)
        traces = work_in(store, events)
        family = [run for trace in traces for run in trace.family()]
        steps, calls = sum(run.steps for run in family), sum(len(run.calls) for run in family)
        facts = " · ".join([plural(steps, "step"), plural(calls, "call"), spent(spending_of(traces))])
        labels = sorted({label for trace in traces for label in Report(trace).labels})
        answers = [event.body.text for event in events if isinstance(event.body, ev.RunCompleted)]
        # A step that began before the branches parted may end after.
        before = store.read(Point(head.session_id, shared), max(shared - 1, 0))
        lines = [line for line in map(line_of, rows_of([*before, *events[:MOST_EVENTS]])) if line.end >= shared]
        space = Space(characters=30_000, image_bytes=500_000)
        return cls(name, facts, labels, lines, len(events[MOST_EVENTS:]), space.text("".join(answers[-1:])), space)


def diff_view(store: Store, one: tuple[str, Point], other: tuple[str, Point]) -> Bundle:
    shared = shared_length(store.sessions.spans(one[1]), store.sessions.spans(other[1]))
    sides = [Side.of(store, name, head, shared) for name, head in (one, other)]
    common = f"their first {plural(shared, 'event')}, and part at position {shared}" if shared else "no events"
    heading = f"{one[0]} and {other[0]} share {common}."
    plain = [heading]
    for side in sides:
        plain += ["", " · ".join([f"{side.name}: {side.facts}", *side.labels]), *map(str, side.lines)]
        plain += [f"   … {plural(side.hidden, 'more event')}"] if side.hidden else []
    return bundle("\n".join(plain), render("diff", heading=heading, sides=sides))
