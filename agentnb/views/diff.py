"""Two branches side by side, from where they part."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentnb import events as ev
from agentnb.state.loading import work_in
from agentnb.state.trace import CallSpan, Trace, spending_of
from agentnb.store.sessions import Point
from agentnb.store.store import Store, shared_length
from agentnb.support.words import plural
from agentnb.views.formatting import quoted, spent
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
    session: str  # as a command takes it

    @property
    def cut(self) -> str:
        return f"{plural(self.hidden, 'more event')}: see %agent timeline -s {self.session}" if self.hidden else ""

    def child(self, trace: Trace) -> Report:
        return Report(trace)

    @classmethod
    def of(cls, store: Store, name: str, head: Point, shared: int) -> "Side":
        events = store.read(head, shared)
        traces = work_in(store, events)
        family = [run for trace in traces for run in trace.family()]
        steps, calls = sum(run.steps for run in family), sum(len(run.calls) for run in family)
        facts = [plural(steps, "step"), plural(calls, "call"), spent(spending_of(traces))]
        nested = len(family) - sum(not trace.is_summary for trace in traces)
        facts += [f"counting {plural(nested, 'nested run')}"] if nested else []
        labels = sorted({label for trace in traces for label in Report(trace).labels})
        answers = [event.body.text for event in events if isinstance(event.body, ev.RunCompleted)]
        # A step that began before the branches parted may end after.
        before = store.read(Point(head.session_id, shared), max(shared - 1, 0))
        rows = rows_of([*before, *events[:MOST_EVENTS]])
        children = {id: call.children for trace in traces for id, call in trace.calls.items()}
        for row in rows:
            if isinstance(row, CallSpan):
                row.children = children.get(row.id, [])
        lines = [line for line in map(line_of, rows) if line.end >= shared]
        space = Space(characters=30_000, image_bytes=500_000)
        session = quoted(store.sessions.name_of(head.session_id) or head.session_id)
        answer = space.text("".join(answers[-1:]))
        return cls(name, " · ".join(facts), labels, lines, len(events[MOST_EVENTS:]), answer, space, session)


def diff_view(store: Store, one: tuple[str, Point], other: tuple[str, Point]) -> Bundle:
    shared = shared_length(store.sessions.spans(one[1]), store.sessions.spans(other[1]))
    sides = [Side.of(store, name, head, shared) for name, head in (one, other)]
    common = f"their first {plural(shared, 'event')}, and part at position {shared}" if shared else "no events"
    heading = f"{one[0]} and {other[0]} share {common}."
    plain = [heading]
    for side in sides:
        plain += ["", " · ".join([f"{side.name}: {side.facts}", *side.labels])]
        for line in side.lines:
            plain += [
                str(line),
                *(f"      {c.name}: {' · '.join([c.status, *c.facts])}" for c in map(Report, line.children)),
            ]
        plain += [f"   … {side.cut}"] if side.cut else []
    return bundle("\n".join(plain), render("diff", heading=heading, sides=sides))
