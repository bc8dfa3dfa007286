"""Narrowing a history down to the steps, calls and events that may hold some words, without reading it."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from agentnb.events import Event
from agentnb.store.payloads import dumps
from agentnb.store.sessions import Point
from agentnb.store.store import Store

MOST_CLUES = 6
CALL_KINDS = ("approval_requested", "tool_started", "tool_completed", "tool_failed")
# The events of one step have the same `place`, and those of one call the same `call_id`.
KEYS = (
    f"""run_id, coalesce(started, position) AS place, CASE WHEN kind IN {CALL_KINDS} THEN tool_call_id END AS call_id"""
)
PLACES = """
    SELECT min(place), run_id FROM ({events}) AS found
    GROUP BY run_id, call_id, CASE WHEN call_id IS NULL THEN place END ORDER BY 1
"""
IN_SMALL_PARTS = "SELECT {keys} FROM log.events WHERE {scope} AND {holds}"
IN_LARGE_PARTS = """
    SELECT run_id, place, call_id FROM (
        SELECT {keys}, unnest(string_to_array(payload, chr(1))) AS part FROM log.events WHERE {scope} AND has_contents
    ) AS parts JOIN log.contents ON hash = part WHERE {holds}
"""
BOTH_ENDS = """
    SELECT position FROM log.events WHERE {scope} AND started IN ({positions})
    UNION SELECT position FROM log.events WHERE {scope}
    AND tool_call_id IN (SELECT tool_call_id FROM log.events WHERE {scope} AND position IN ({positions}))
"""

Place = tuple[int, str | None]  # a step, a call or any other event: the position of one of its events, and its run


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
    queries, parameters = [], []
    for query, column in [(IN_SMALL_PARTS, "payload"), (IN_LARGE_PARTS, "text")][: 2 if words else 1]:
        holds = holding(column, words)
        queries.append(query.format(keys=KEYS, scope=scope.sql, holds=holds.sql))
        parameters += [*scope.parameters, *holds.parameters]
    return store.db.rows(PLACES.format(events=" UNION ALL ".join(queries)), *parameters)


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
    if not (positions := {position for position, _ in wanted}):
        return []
    # The other ends are found first, with no payload: an OR would have every one decompressed.
    query = BOTH_ENDS.format(scope=scope.sql, positions=numbers(positions))
    positions.update(position for (position,) in store.db.rows(query, *[*scope.parameters] * 3))
    return store.select(
        f"WHERE {scope.sql} AND position IN ({numbers(positions)}) ORDER BY position", *scope.parameters
    )


def numbers(positions: Collection[int]) -> str:
    return ", ".join(f"{position:d}" for position in positions)
