"""The part of a session that a timeline shows. However long the session is, only this much is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from agentnb import events as ev
from agentnb.context.outline import Outline
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.lines import Line
from agentnb.views.report import Report
from agentnb.views.waterfall import Waterfall, lines_of

MARGIN = 64  # events read on either side, to find the other end of a step or a call


@dataclass
class Stretch:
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
        events = store.read(Point(head.session_id, min(stop + MARGIN, head.length)), max(start - MARGIN, 0))
        live = store.claims.is_live(head.session_id)
        lines = [line for line in lines_of(events, live) if line.end >= start and line.position < stop]
        runs = [event for event in events if event.kind == "run_started" and start <= event.position < stop]
        runs += filter(None, [store.latest(Point(head.session_id, start), "run_started")] if start else [])
        labels = sorted({label for event in runs for label in Report(Outline.of([event])).labels})
        return cls(head, start, stop, events, lines, live, labels)

    @classmethod
    def last(cls, store: Store, head: Point, count: int) -> Self:
        return cls.read(store, head, max(head.length - count, 0), count)

    @cached_property
    def waterfall(self) -> Waterfall:
        return Waterfall(self.events, self.lines)
