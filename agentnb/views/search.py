"""Finding rows by their words, in a history and in every run nested in it.

The store narrows them down. Each is then read and checked here, but only as far as the reader goes.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.context.plain_text import text_of_block
from agentnb.context.rendering import result_text
from agentnb.state.trace import CallSpan, Row, StepSpan, Trace
from agentnb.store import search
from agentnb.store.search import Place
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.cycle_collector import collector_slowed
from agentnb.views.waterfall import RUN_KINDS

FIRST_BATCH, LARGEST_BATCH = 250, 4000
CONTEXT = 24  # characters before a match
UNSEEN_FIELDS = frozenset({"type", "id", "tool_use_id", "signature", "data", "encrypted_content", "openai"})


def has_failed(row: Row) -> bool:
    body = (row if isinstance(row, ev.Event) else row.closing or row.opening).body
    if isinstance(body, ev.StepFailed | ev.RunFailed):
        return body.failure != "interrupted"
    return isinstance(row, CallSpan) and row.status == "failed"


FILTERS: dict[str, Sequence[str]] = {  # the kinds of event that each looks at
    "Everything": (),
    "Steps": ("step_started", "step_completed", "step_failed"),
    "Tool calls": search.CALL_KINDS,
    "Errors": ("step_failed", "tool_failed", "run_failed"),
    "Prompts": ("run_started",),
    "Context edits": ("context_edited",),
}


class Nested(NamedTuple):
    """A run somewhere under a row of the history."""

    session_id: str
    under: int  # that row's position
    path: tuple[str, ...]  # the names of the agents, from the outermost to its own


class Match(NamedTuple):
    number: int  # among the candidates
    row: Row
    nested: Nested | None


def nested_runs(store: Store, head: Point) -> dict[str | None, Nested]:
    """Find, by id, the runs that the history's calls and compactions started, and those that they started."""
    starts = [(e, e.body) for e in search.nested_starts(store, head) if isinstance(e.body, ev.RunStarted)]
    call_ids = {started.parent_tool_call_id for _, started in starts if started.parent_tool_call_id}
    calls = search.calls_among(store, head, call_ids) if call_ids else {}
    has_summaries = any(not started.parent_tool_call_id for _, started in starts)
    edits = store.of_kind(head, "context_edited") if has_summaries else []
    summaries = {getattr(edit.body, "summary_session_id", None): edit.position for edit in edits}
    runs: dict[str | None, Nested] = {}
    for event, started in starts:
        name, parent_id = str((started.agent or {}).get("name") or "agent"), started.parent_run_id or ""
        at = calls.get((parent_id, started.parent_tool_call_id or ""), summaries.get(event.session_id))
        if parent := runs.get(parent_id):
            runs[event.run_id] = Nested(event.session_id, parent.under, (*parent.path, name))
        elif at is not None:  # or else another branch started it
            runs[event.run_id] = Nested(event.session_id, at, (name,))
    return runs


class Search:
    @collector_slowed()
    def __init__(self, store: Store, head: Point, words: str, only: str) -> None:
        self._store, self._words, self._only = store, words.lower(), only
        self.nested = nested_runs(store, head)
        self._own = search.history(store, head)
        self._places = self._places_in(self._own)
        if self.nested:
            order = {run_id: number for number, run_id in enumerate(self.nested, 1)}
            self._places += self._places_in(search.among("run_id", self.nested))
            self._places.sort(key=lambda place: (self._position_of(place), order.get(place[1], 0)))
        self._checked: dict[int, Match | None] = {}
        self._check(range(min(len(self._places), FIRST_BATCH)))

    @property
    def count(self) -> int:
        """How many match at most. It is their number once `is_counted`."""
        return len(self._places) - [*self._checked.values()].count(None)

    @property
    def is_counted(self) -> bool:
        return len(self._checked) == len(self._places)

    def number_at(self, position: int) -> int:
        """Return the number of the first candidate from this position of the history on."""
        return bisect_left(self._places, position, key=self._position_of)

    def matches(self, number: int, direction: int = 1) -> Iterator[Match]:
        """Yield the matches from the candidate with this number on, or back."""
        ahead = range(max(number, 0), len(self._places)) if direction > 0 else range(number, -1, -1)
        batch = FIRST_BATCH
        for done, at in enumerate(ahead):
            if at not in self._checked:
                self._check(ahead[done : done + batch])
                batch = min(2 * batch, LARGEST_BATCH)
            if match := self._checked[at]:
                yield match

    def _position_of(self, place: Place) -> int:
        position, run_id = place
        return self.nested[run_id].under if run_id in self.nested else position

    def _places_in(self, scope: search.Scope) -> list[Place]:
        words = "" if self._only == "Errors" else self._words  # they may be in the event that opened a failed call
        return search.places(self._store, scope, words, FILTERS[self._only])

    @collector_slowed()
    def _check(self, numbers: Sequence[int]) -> None:
        places = {number: self._places[number] for number in numbers if number not in self._checked}
        inner = [place for place in places.values() if place[1] in self.nested]
        outer = [place for place in places.values() if place[1] not in self.nested]
        events = search.events_at(self._store, self._own, outer)
        events += search.events_at(self._store, search.among("run_id", {run_id for _, run_id in inner}), inner)
        rows = rows_by_place(events)
        for number, place in places.items():
            self._checked[number] = None
            if (row := rows.get(place)) and self._is_wanted(row):
                if isinstance(row, StepSpan | CallSpan) and not row.closing:
                    row.run.is_live = self._is_live(row.opening)
                self._checked[number] = Match(number, row, self.nested.get(place[1]))

    def _is_wanted(self, row: Row) -> bool:
        return (self._only != "Errors" or has_failed(row)) and self._words in words_in(row).lower()

    def _is_live(self, event: ev.Event) -> bool:
        store = self._store
        last = store.claims.is_live(event.session_id) and store.latest(
            store.sessions.head(event.session_id), "run_started"
        )
        return bool(last and last.run_id == event.run_id)


def rows_by_place(events: Sequence[ev.Event]) -> dict[Place, Row]:
    """Make rows of scattered events, and give each under the place of every event that it has."""
    rows: dict[Place, Row] = {}
    traces = defaultdict[tuple[str | None, object], Trace](Trace)
    for event in events:
        body = event.body
        opening = body.started if isinstance(body, ev.StepEnd) else event.position
        span = getattr(body, "tool_call_id", None) if event.kind in search.CALL_KINDS else opening
        (trace := traces[event.run_id, span]).apply(event)
        if trace.rows or event.kind in RUN_KINDS:
            rows[event.position, event.run_id] = trace.rows[0] if trace.rows else event
    return rows


def snippet(row: Row, words: str) -> tuple[str, str, str] | None:
    """Return what stands before the words, the words as they are written, and what follows."""
    text = words_in(row)
    if not (words and (found := re.search(re.escape(words), text, re.IGNORECASE))):
        return None
    start, end = found.span()
    line = text.rfind("\n", 0, start) + 1
    before = text[line:start] if start - line <= CONTEXT else f"…{text[start - CONTEXT : start]}"
    return before, found[0], text[end : end + 160].partition("\n")[0]


def words_in(row: Row) -> str:
    """Join the texts of a row that a person reads, each on a line of its own."""
    if isinstance(row, ev.Event):
        if isinstance(body := row.body, ev.RunStarted):
            return "\n".join([body.prompt, *(text_of_block(b) for b in body.preamble if b["type"] == "text")])
        return flat([value for name, value in row.stored_payload.items() if name != "ms" and not name.endswith("_id")])
    opening, closing = row.opening.body, row.closing and row.closing.body
    if not isinstance(row, StepSpan):
        return f"{row.name}\n{flat(row.input)}\n{result_text(closing) if isinstance(closing, ev.CallEnd) else ''}"
    texts = [getattr(opening, "model", None) or "", getattr(closing, "error", "")]
    for block in closing.content if isinstance(closing, ev.StepCompleted) else ():
        texts.append(block["name"] if block["type"] == "tool_use" else flat(said_in(block)))
    return "\n".join(texts)


def said_in(value: Any) -> Any:
    """Reduce a reply's block to its values, without those that only the provider reads."""
    if isinstance(value, dict):
        return [said_in(item) for name, item in value.items() if name not in UNSEEN_FIELDS]
    return [*map(said_in, value)] if isinstance(value, list) else value


def flat(value: Any) -> str:
    """Write JSON data with its strings as they are, so that a search finds quotes and backslashes."""
    if isinstance(value, dict):
        return "\n".join([f"{name}\n{flat(item)}" for name, item in value.items()])
    if isinstance(value, list | tuple):
        return "\n".join(map(flat, value))
    return value if isinstance(value, str) else json.dumps(value)
