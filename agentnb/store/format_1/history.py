"""Reads what a format-1 log's sessions asked, without the store, which knows only today's format."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from agentnb.messages import Json
from agentnb.store import payloads

Rows = Callable[..., list[Any]]
Point = list[Any]  # a session's id and a length
ASKING_EVENTS = """
    SELECT session_id, position, kind, run_id, payload FROM log.events
    WHERE kind IN ('run_started', 'context_edited') OR (kind = 'step_started' AND strpos(payload, '"setup":') > 0)
"""
FIRST_STEPS = "SELECT run_id, min(position) FROM log.events WHERE kind = 'step_started' GROUP BY run_id"


class History:
    """The few events that tell what was asked: prompts, edits, and steps that have a setup."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.inherited: dict[str, list[Point]] = {
            session_id: [[span["session_id"], span["length"]] for span in json.loads(spans)]
            for session_id, spans in rows("SELECT session_id, inherited FROM log.sessions")
        }
        self._first_steps = dict(rows(FIRST_STEPS))
        self._events: dict[str, list[tuple[int, str, str, str]]] = defaultdict(list)
        for session_id, *event in sorted(rows(ASKING_EVENTS)):
            self._events[session_id].append(tuple(event))

    def spans(self, point: Point) -> list[Point]:
        spans = []
        for session_id, length in [*self.inherited.get(point[0], ()), point]:
            spans.append([session_id, min(length, point[1])])
            if length >= point[1]:
                break
        return spans

    def canonical(self, point: Point) -> Point:
        return self.spans(point)[-1]

    def first(self, session_id: str, kind: str, start: int) -> tuple[int, str, Json] | None:
        """Find the position, run and payload of the first such event from `start` on, inherited or not."""
        for span_id, length in self.spans([session_id, 2**31]):
            for position, found, run_id, payload in self._events[span_id] if length > start else ():
                if found == kind and start <= position < length:
                    return position, run_id, load_payload(self._rows, payload)
        return None

    def setup_of(self, session_id: str, run_id: str) -> Json | None:
        """Find the system prompt, tools and settings that a run's first step had."""
        spans = self.spans([session_id, self._first_steps[run_id] + 1]) if run_id in self._first_steps else []
        events = (event for id, length in reversed(spans) for event in reversed(self._events[id]) if event[0] < length)
        step = next((payload for _, kind, _, payload in events if kind == "step_started"), None)
        setup: Json | None = load_payload(self._rows, step)["setup"] if step else None
        return setup


def load_payload(rows: Rows, payload: str) -> Json:
    """Parse a stored payload, with its large parts."""
    hashes = payloads.hashes_in(payload)
    contents = dict(rows(payloads.CONTENTS, hashes)) if hashes else {}
    fields: Json = json.loads(payloads.with_large_parts(payload, contents))
    return fields
