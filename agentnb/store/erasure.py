"""Which sessions belong together, and erasing them."""

import re
from collections.abc import Collection

from agentnb.events import Event
from agentnb.store import payloads
from agentnb.store.database import Doomed
from agentnb.store.store import Store

CHILD_SESSIONS = """
    SELECT DISTINCT parent.session_id, child.session_id
    FROM log.events AS child JOIN log.events AS parent ON child.parent_run_id = parent.run_id
    JOIN log.sessions ON sessions.session_id = child.session_id
    WHERE parent.kind = 'run_started' AND child.position = coalesce(forked_at, 0)
"""


def events_with_blobs(store: Store) -> list[Event]:
    return store.select(
        """WHERE strpos(payload, '"snapshot":') > 0 OR strpos(payload, '"parcel":') > 0 ORDER BY position"""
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


def erase(store: Store, session_ids: Collection[str]) -> None:
    """The sessions go, with their names, the large parts that only they used, and each record that mentions one."""
    gone = set(session_ids)
    with store.db.held():
        names = store.db.rows("SELECT serial, name, session_id FROM log.names ORDER BY serial")
        now = {name: session_id for _, name, session_id in names}
        kept = {name for _, name, id in names if id and id not in gone and now[name] not in gone}
        names = [serial for serial, name, id in names if id in gone or name not in kept]
        records = store.db.rows("SELECT serial, payload FROM log.records")
        records = [serial for serial, payload in records if not gone.isdisjoint(re.findall(r"ses_\w+", payload))]
        marked = store.db.rows("SELECT session_id, payload FROM log.events WHERE has_contents")
        needed = {digest for id, payload in marked if id not in gone for digest in payloads.hashes_in(payload)}
        contents = {digest for (digest,) in store.db.rows("SELECT hash FROM log.contents")} - needed
        store.add_record("erasure", "", {})
        doomed: Doomed = {
            **dict.fromkeys(("sessions", "events", "claims"), ("session_id", gone)),
            "names": ("serial", names),
            "records": ("serial", records),
            "contents": ("hash", contents),
        }
        store.db.erase(doomed)
        store.add_record("erasure", "", {})  # again, for a reader that looked between the two
