"""Narrowing a history down to the steps, calls and events that may hold some words, without reading it."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from agentnb.events import Event
from agentnb.store.payloads import dumps
from agentnb.store.sessions import Point
from agentnb.store.store import Store

MOST_CLUES = 6
KEYS = "session_id, coalesce(run_id, '') AS run, position, started, tool_call_id, kind"
IN_SMALL_PARTS = "SELECT {keys} FROM log.events WHERE {scope} AND {holds}"
IN_LARGE_PARTS = """
    SELECT session_id, run, position, started, tool_call_id, kind FROM (
        SELECT {keys}, unnest(string_to_array(payload, chr(1))) AS part FROM log.events WHERE {scope} AND has_contents
    ) AS parts JOIN log.contents ON hash = part WHERE {holds}
"""
CALL_KINDS = frozenset({"approval_requested", "tool_started", "tool_completed", "tool_failed"})


class Place(NamedTuple):
    """Where a step, a call or any other event is."""

    session_id: str
    position: int  # of one of its events
    run_id: str
    tool_call_id: str | None  # of a call


class Scope(NamedTuple):
    """A condition on events."""

    sql: str
    parameters: Sequence[object]


def history(store: Store, end: Point) -> Scope:
    spans = store.sessions.spans(end)
    either = " OR ".join(["(session_id = ? AND position < ?)"] * len(spans))
    return Scope(f"({either})", [part for span in spans for part in span])


def among(column: str, values: Collection[object]) -> Scope:
    # Unlike ANY, DuckDB applies IN before it decompresses any payload.
    return Scope(f"{column} IN ({', '.join('?' * len(values))})", [*values]) if values else Scope("false", [])


def both(one: Scope, other: Scope) -> Scope:
    return Scope(f"{one.sql} AND {other.sql}", [*one.parameters, *other.parameters])


def nested_starts(store: Store, end: Point) -> list[Event]:
    """Return the first event of each run that the history's runs started, and so on down. Parents come first."""
    starts: list[Event] = []
    own = history(store, end)
    query = f"SELECT run_id FROM log.events WHERE kind = 'run_started' AND {own.sql}"
    parents = {run_id for (run_id,) in store.db.rows(query, *own.parameters)}
    seen = set(parents)
    while parents:
        below = among("parent_run_id", parents)
        generation = store.select(f"WHERE {below.sql} ORDER BY created_at", *below.parameters)
        starts += [event for event in generation if event.run_id not in seen]
        parents = {event.run_id for event in generation} - seen
        seen |= parents
    return starts


def calls_among(store: Store, end: Point, call_ids: Collection[str]) -> dict[tuple[str, str], int]:
    """Give the position at which each of these calls first appears in the history, by its run and its id."""
    scope = both(history(store, end), among("tool_call_id", call_ids))
    query = f"""SELECT run_id, tool_call_id, coalesce(min(position) FILTER (WHERE kind = 'tool_started'), min(position))
        FROM log.events WHERE {scope.sql} GROUP BY run_id, tool_call_id"""
    return {(run_id, call_id): at for run_id, call_id, at in store.db.rows(query, *scope.parameters)}


def places(store: Store, scope: Scope, words: str, kinds: Collection[str] = ()) -> list[Place]:
    """List, in order and once each, all that has an event of these kinds with `words` in one of its texts.

    It lists some others too, such as those with the words in a field's name: the caller reads them, and decides.
    """
    scope = both(scope, among("kind", kinds)) if kinds else scope
    rows = []
    for query, column in [(IN_SMALL_PARTS, "payload"), (IN_LARGE_PARTS, "text")][: 2 if words else 1]:
        holds = holding(column, words)
        filled = query.format(keys=KEYS, scope=scope.sql, holds=holds.sql)
        rows += store.db.rows(filled, *scope.parameters, *holds.parameters)
    rows.sort(key=lambda row: row[2])
    found: dict[tuple[str, str | int], tuple[str, int, str, str | None]] = {}
    for session_id, run_id, position, started, call_id, kind in rows:
        if call_id and kind in CALL_KINDS:
            found.setdefault((run_id, call_id), (session_id, position, run_id, call_id))
        else:
            at = position if started is None else started
            found.setdefault((run_id, at), (session_id, at, run_id, None))
    return [*map(Place._make, found.values())]


def holding(column: str, words: str) -> Scope:
    """Make a condition that escaped JSON meets if one of its strings holds `words`, in either case."""
    clues: list[set[str]] = []  # each with the ways that it may be written
    for is_caseless, letters in groupby(words, lambda letter: letter.isascii() or letter.lower() == letter.upper()):
        if is_caseless:  # or its case is one that SQL's `lower` takes away
            clues.append({"".join(letters)})
        else:
            clues += [{letter, letter.lower(), letter.upper()} for letter in letters]
    written = [sorted({dumps(way)[1:-1].lower() for way in clue}) for clue in clues]
    written = sorted(written, key=lambda ways: -len(ways[0]))[:MOST_CLUES]
    tests = [" OR ".join([f"strpos(lower({column}), ?) > 0"] * len(ways)) for ways in written]
    return Scope(" AND ".join(f"({test})" for test in tests) or "true", [way for ways in written for way in ways])


def events_at(store: Store, scope: Scope, wanted: Sequence[Place]) -> list[Event]:
    """Return, in order, all the events of these steps and calls, and perhaps others."""
    positions = {place.position for place in wanted if not place.tool_call_id}
    calls = {place.tool_call_id for place in wanted if place.tool_call_id}
    events: dict[tuple[str, int], Event] = {}
    columns: dict[str, Collection[object]] = {"position": positions, "started": positions, "tool_call_id": calls}
    for column, values in columns.items():
        if values:  # a query each, since an OR would have every payload decompressed
            where = both(scope, among(column, values))
            events |= {(e.session_id, e.position): e for e in store.select(f"WHERE {where.sql}", *where.parameters)}
    return sorted(events.values(), key=lambda event: event.position)
