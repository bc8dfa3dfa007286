"""The part of a session that a timeline shows. However long the session is, only this much is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from agentnb import events as ev
from agentnb.state.trace import Trace
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.lines import Line, extent, line_of
from agentnb.views.report import Report
from agentnb.views.waterfall import Waterfall, rows_of

# Events read on either side, to find the other end of a step or a call. Only a very busy step needs the second.
MARGINS = (64, 5000)


@dataclass
class Window:
    head: Point
    start: int
    stop: int
    events: Sequence[ev.Event]
    lines: Sequence[Line]
    live: bool
    labels: Sequence[str]

    @classmethod
    def read(cls, store: Store, head: Point, start: int, count: int) -> Self:
        stop = min(start + count, head.length)
        for margin in MARGINS:
            first, last = max(start - margin, 0), min(stop + margin, head.length)
            events = store.read(Point(head.session_id, last), first)
            steps = [event.position for event in events if event.kind == "step_started"]
            reaches_back = first == 0 or any(step <= start for step in steps)
            if reaches_back and (last == head.length or any(step >= stop for step in steps)):
                break
        live = store.claims.is_live(head.session_id)
        rows = rows_of(events, live and last == head.length)
        lines = [line_of(row) for row in rows if extent(row)[1] >= start and extent(row)[0] < stop]
        runs = [event for event in events if event.kind == "run_started" and start <= event.position < stop]
        runs += filter(None, [store.latest(Point(head.session_id, start), "run_started")] if start else [])
        labels = sorted({label for event in runs for label in Report(Trace.of([event])).labels})
        return cls(head, start, stop, events, lines, live, labels)

    @classmethod
    def last(cls, store: Store, head: Point, count: int) -> Self:
        return cls.read(store, head, max(head.length - count, 0), count)

    @cached_property
    def waterfall(self) -> Waterfall:
        return Waterfall(self.events, self.lines)
