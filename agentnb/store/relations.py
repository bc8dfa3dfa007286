"""How sessions are related, asked of many at once: a query for each would take seconds on a job's thousands."""

import json
from collections.abc import Collection, Iterable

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


def lineages(store: Store, session_ids: Collection[str]) -> dict[str, list[Point]]:
    """For each of these that there is, oldest first: what it inherits from each ancestor, and last its own head."""
    found = {}
    for session_id, inherited, length in store.db.rows(LINEAGES, list(session_ids)) if session_ids else ():
        spans = [Point(**span) for span in json.loads(inherited)]
        found[session_id] = [*spans, Point(session_id, length or (spans[-1].length if spans else 0))]
    return found


def with_descendants(members: Iterable[str], links: Iterable[tuple[str, str]]) -> list[str]:
    """A link is a session and one below it."""
    below: dict[str, list[str]] = {}
    for above, member in links:
        below.setdefault(above, []).append(member)
    found = list(members)
    for member in found:
        found += below.pop(member, ())
    return list(dict.fromkeys(found))


def reachable(store: Store, given_up: Collection[str]) -> list[str]:
    """Every session but these and their children."""
    gone = set(with_descendants(given_up, store.db.rows(CHILD_SESSIONS)))
    return [session_id for _, session_id in store.sessions.numbered() if session_id not in gone]


def family_of(store: Store, session_id: str) -> dict[str, str]:
    """The session, all that its name has pointed at, and whatever descends from those, each with its relation."""
    name = store.sessions.name_of(session_id)
    # A branch such as `main~1` was named that only after a rewind, and `main` is a fork of it.
    earlier = store.db.rows("SELECT session_id FROM log.names WHERE name = ? AND session_id IS NOT NULL", name)
    forks = store.db.rows("SELECT parent_session_id, session_id FROM log.sessions")
    children = store.db.rows(CHILD_SESSIONS)
    relations = {child: "child" for _, child in children} | {session_id: "itself"}
    family = with_descendants([session_id, *(member for (member,) in earlier)], forks + children)
    return {member: relations.get(member, "branch") for member in family}
