"""Erasing sessions. Deleted rows stay in a DuckDB file, so the file is written anew without them."""

from collections.abc import Collection, Sequence

from agentnb.events import Event
from agentnb.interrupts import uninterrupted
from agentnb.store.database import attach
from agentnb.store.store import Store

CHILD_SESSIONS = """
    SELECT DISTINCT parent.session_id, child.session_id
    FROM log.events AS child JOIN log.events AS parent ON child.parent_run_id = parent.run_id
    JOIN log.sessions ON sessions.session_id = child.session_id
    WHERE parent.kind = 'run_started' AND child.position = coalesce(forked_at, 0)
"""


def events_with_blobs(store: Store) -> list[Event]:
    return store.select(
        """WHERE contains(payload, '"snapshot":') OR contains(payload, '"parcel":') ORDER BY position"""
    )


def reachable(store: Store, given_up: Collection[str]) -> list[str]:
    """Every session but these and their children."""
    gone, children = set(given_up), store.db.rows(CHILD_SESSIONS)
    while more := {child for parent, child in children if parent in gone} - gone:
        gone |= more
    return [session_id for _, session_id in store.sessions.numbered() if session_id not in gone]


def family_of(store: Store, session_id: str) -> dict[str, str]:
    """The session, all that its name has pointed at, and whatever descends from those, each with its relation."""
    name = store.sessions.name_of(session_id)
    earlier = store.db.rows("SELECT session_id FROM log.names WHERE name = ? AND session_id IS NOT NULL", name)
    # A branch such as `main~1` was named that only after a rewind, and `main` is a fork of it.
    family = {member: "branch" for (member,) in earlier} | {session_id: "itself"}
    forks = store.db.rows("SELECT parent_session_id, session_id FROM log.sessions")
    links = [(*link, "branch") for link in forks] + [(*link, "child") for link in store.db.rows(CHILD_SESSIONS)]
    while more := {member: relation for above, member, relation in links if above in family and member not in family}:
        family |= more
    return dict(sorted(family.items(), key=lambda item: item[1] != "itself"))


def rewrite_without(store: Store, session_ids: Sequence[str]) -> None:
    draft = store.db.beside("new")
    kept = "session_id NOT IN (FROM doomed)"
    with store.db.held() as connection, uninterrupted():
        for leftover in (draft, store.db.beside("new.wal")):
            leftover.unlink(missing_ok=True)
        attach(connection, draft, "draft")
        try:
            connection.execute("CREATE OR REPLACE TEMP TABLE doomed AS SELECT unnest(?) AS id", [list(session_ids)])
            connection.execute(f"""
                COPY FROM DATABASE log TO draft (SCHEMA);
                INSERT INTO draft.agentnb FROM log.agentnb;
                INSERT INTO draft.sessions FROM log.sessions WHERE {kept};
                INSERT INTO draft.events FROM log.events WHERE {kept};
                INSERT INTO draft.claims FROM log.claims WHERE {kept};
                INSERT INTO draft.names FROM log.names WHERE name IN (
                    SELECT name FROM log.names GROUP BY name
                    HAVING arg_max_null(session_id, serial) NOT IN (FROM doomed)
                ) AND coalesce({kept}, true);
                INSERT INTO draft.contents FROM log.contents WHERE hash IN (
                    SELECT unnest(string_split(payload, chr(1))) FROM draft.events WHERE has_contents
                );
                INSERT INTO draft.records FROM log.records WHERE NOT list_has_any(
                    regexp_extract_all(payload, 'ses_[0-9a-f]+'), (SELECT list(id) FROM doomed)
                );
                INSERT INTO draft.records SELECT coalesce(max(serial), 0) + 1, 'erasure', '', '{{}}' FROM log.records;
            """)
        finally:
            connection.execute("DETACH draft")
        store.db.replace_with(draft)
