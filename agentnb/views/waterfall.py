"""A window of a session as lines on a time axis."""

from collections.abc import Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.state.trace import Row, traces_of
from agentnb.views.lines import Line, extent

RUN_KINDS = ("run_started", "run_paused", "run_completed", "run_failed")
SHORTEST_AXIS_MS = 1.0


class Bar(NamedTuple):
    """A line's bar, in percent: `left` and `width` of the axis, and `waiting`, for the first token, of the bar."""

    left: float
    width: float
    waiting: float


def rows_of(events: Sequence[ev.Event], is_live: bool = False) -> list[Row]:
    """List the spans and other events in order. `is_live` says that a harness is at work on the last run."""
    rows = [row for trace in traces_of(events, is_live) for row in trace.rows]
    rows += [event for event in events if event.kind in RUN_KINDS]
    return sorted(rows, key=extent)


class Waterfall:
    """Places lines on an axis of working time, which stands still between runs and during pauses."""

    def __init__(self, events: Sequence[ev.Event], lines: Sequence[Line]) -> None:
        self._clock: dict[int, float] = {}
        now, previous, working = 0.0, None, False
        for event in events:
            if event.timestamp is not None:
                if previous is not None and working and event.kind != "run_started":
                    now += max(event.timestamp - previous, 0) * 1000
                self._clock[event.position], previous = now, event.timestamp
            if event.kind in RUN_KINDS or event.kind.startswith(("step_", "tool_")):
                working = event.kind not in RUN_KINDS[1:]
        spans = [self._span(line) for line in lines if line.position in self._clock]
        self._origin = min((start for start, _ in spans), default=0.0)
        self.ms = max(SHORTEST_AXIS_MS, *(start + ms - self._origin for start, ms in spans)) if spans else None

    def bar(self, line: Line) -> Bar | None:
        if self.ms is None or line.position not in self._clock or line.kind not in ("step", "call"):
            return None
        start, ms = self._span(line)
        waiting = min((line.first_token_ms or 0) / ms, 1) if ms else 0
        left = min((start - self._origin) / self.ms, 0.995)
        return Bar(round(100 * left, 2), round(100 * max(ms / self.ms, 0.005), 2), round(100 * waiting))

    def _span(self, line: Line) -> tuple[float, float]:
        return self._clock[line.position], line.ms or 0
