"""How sessions are related, asked of many at once: a query for each would take seconds on a job's thousands."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from agentnb.events import RunStarted
from agentnb.store.sessions import Point
from agentnb.store.store import Store

LINEAGES = """
    SELECT session_id, inherited, (SELECT max(position) + 1 FROM log.events WHERE session_id = sessions.session_id)
    FROM log.sessions WHERE session_id = ANY(?) ORDER BY serial
"""
CHILD_SESSIONS = """
    SELECT DISTINCT parent.session_id, child.session_id
    FROM log.events AS child JOIN log.events AS parent ON child.parent_run_id = parent.run_id
    JOIN log.sessions ON sessions.session_id = child.session_id
    WHERE parent.kind = 'run_started' AND child.position = coalesce(forked_at, 0)
"""
CHILD_RUN_LENGTHS = """
    SELECT run_id, max(position) + 1 FROM log.events
    WHERE run_id IN (SELECT run_id FROM log.events WHERE parent_run_id IS NOT NULL) GROUP BY run_id
"""
LISTING = """
    SELECT session_id, parent_session_id, coalesce(forked_at, 0), coalesce(length, forked_at, 0) FROM log.sessions
    LEFT JOIN (SELECT session_id, max(position) + 1 AS length FROM log.events GROUP BY session_id) AS own
    USING (session_id) ORDER BY serial
"""


class Listed(NamedTuple):
    session_id: str
    parent_id: str | None
    forked_at: int
    length: int


def listing(store: Store) -> list[Listed]:
    """List every session, oldest first."""
    return [*map(Listed._make, store.db.rows(LISTING))]


def run_parents(store: Store) -> dict[str, tuple[str, str | None]]:
    """Give the session and the parent of every run."""
    query = "SELECT run_id, session_id, parent_run_id FROM log.events WHERE kind = 'run_started'"
    return {run_id: (session_id, parent) for run_id, session_id, parent in store.db.rows(query)}


def sub_agent_ends(store: Store) -> dict[str, list[Point]]:
    """Give, by the id of a call, where each run that it started ends."""
    lengths = dict(store.db.rows(CHILD_RUN_LENGTHS))
    ends: dict[str, list[Point]] = {}
    for event in store.select("WHERE parent_run_id IS NOT NULL"):
        if isinstance(event.body, RunStarted) and event.body.parent_tool_call_id:
            ends.setdefault(event.body.parent_tool_call_id, []).append(Point(event.session_id, lengths[event.run_id]))
    return ends


def child_sessions(store: Store) -> list[tuple[str, str]]:
    """Pair each session with those that its sub-agents worked in, and those that wrote its summaries."""
    edits = store.select("""WHERE kind = 'context_edited' AND strpos(payload, '"summary_session_id":') > 0""")
    summaries = [(edit.session_id, getattr(edit.body, "summary_session_id", None)) for edit in edits]
    children = store.db.rows(CHILD_SESSIONS)
    known = {child for _, child in children}
    return [*children, *((above, str(summary)) for above, summary in summaries if summary in known)]


def lineages(store: Store, session_ids: Collection[str]) -> dict[str, list[Point]]:
    """Give what each of these sessions inherits from each ancestor, and last its own head. The oldest is first."""
    found = {}
    for session_id, inherited, length in store.db.rows(LINEAGES, list(session_ids)) if session_ids else ():
        spans = [Point(**span) for span in json.loads(inherited)]
        found[session_id] = [*spans, Point(session_id, length or (spans[-1].length if spans else 0))]
    return found


def with_descendants(members: Iterable[str], links: Iterable[tuple[str, str]]) -> list[str]:
    """List these sessions and all below them. A link is a session and one directly below it."""
    below: dict[str, list[str]] = {}
    for above, member in links:
        below.setdefault(above, []).append(member)
    found = list(members)
    for member in found:
        found += below.pop(member, ())
    return list(dict.fromkeys(found))


def sessions_except(store: Store, given_up: Collection[str]) -> list[str]:
    """List every session but these and their children."""
    gone = set(with_descendants(given_up, child_sessions(store)))
    return [session_id for _, session_id in store.sessions.numbered() if session_id not in gone]


def family_of(store: Store, session_id: str) -> dict[str, str]:
    """Give the relation of the session, of all that its name has pointed at, and of whatever descends from those."""
    name = store.sessions.name_of(session_id)
    # A branch such as `main~1` was named that only after a rewind, and `main` is a fork of it.
    earlier = store.db.rows("SELECT session_id FROM log.names WHERE name = ? AND session_id IS NOT NULL", name)
    forks = store.db.rows("SELECT parent_session_id, session_id FROM log.sessions")
    children = child_sessions(store)
    relations = {child: "child" for _, child in children} | {session_id: "itself"}
    family = with_descendants([session_id, *(member for (member,) in earlier)], forks + children)
    return {member: relations.get(member, "branch") for member in family}
