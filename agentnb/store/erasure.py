"""Erasing sessions, and finding the events that keep blobs from being erased."""

import re
from collections.abc import Collection

from agentnb.events import Event
from agentnb.store import payloads
from agentnb.store.database import RowsToErase
from agentnb.store.records import Erasure, Export, Freed
from agentnb.store.store import Store

PREFIX = 12  # characters of a digest


def events_with_blobs(store: Store) -> list[Event]:
    return store.select(
        """WHERE strpos(payload, '"snapshot":') > 0 OR strpos(payload, '"parcel":') > 0 ORDER BY position"""
    )


def long_outputs(store: Store, except_of: Collection[str] = ()) -> set[str]:
    """Find the blobs that hold calls' outputs, in all sessions but these. They last as long as their events."""
    events = store.select("""WHERE strpos(payload, '"bulk":') > 0""")
    bulks = (getattr(event.body, "bulk", None) for event in events if event.session_id not in except_of)
    return {bulk["blob"] for bulk in bulks if bulk}


def note_freed(store: Store, digests: Collection[str]) -> None:
    """Record the snapshots and shares that `gc` is about to delete."""
    if present := sorted(store.blobs.digests().intersection(digests)):
        store.records.add(Freed([digest[:PREFIX] for digest in present]))


def why_missing(store: Store, digest: str) -> str:
    """Say why the log lacks a snapshot or a share that an event names."""
    if any(digest[:PREFIX] in freed.value.prefixes for freed in store.records.read(Freed)):
        return "freed by gc"
    if not digest.strip("0"):
        return "left out of the export that this session came from"
    if store.records.has(Export):
        return "this log is an export, which gives its data only when it is imported"
    return store.blobs.why_missing()


def erase(store: Store, session_ids: Collection[str], more_records: Collection[int] = ()) -> None:
    """Erase the sessions, their names, the large parts that only they used, and each record that mentions one."""
    gone = set(session_ids)
    with store.db.exclusive():
        names = store.db.rows("SELECT serial, name, session_id FROM log.names ORDER BY serial")
        now = {name: session_id for _, name, session_id in names}
        kept = {name for _, name, id in names if id and id not in gone and now[name] not in gone}
        names = [serial for serial, name, id in names if id in gone or name not in kept]
        records = store.db.rows("SELECT serial, payload FROM log.records")
        records = [serial for serial, payload in records if not gone.isdisjoint(re.findall(r"ses_\w+", payload))]
        marked = store.db.rows("SELECT session_id, payload FROM log.events WHERE has_contents")
        needed = {digest for id, payload in marked if id not in gone for digest in payloads.hashes_in(payload)}
        stored = store.db.rows("SELECT hash FROM log.contents WHERE hash IS NOT NULL")
        contents = {digest for (digest,) in stored} - needed
        store.records.add(Erasure())
        to_erase: RowsToErase = {
            **dict.fromkeys(("sessions", "events", "claims"), ("session_id", gone)),
            "names": ("serial", names),
            "records": ("serial", {*records, *more_records}),
            "contents": ("hash", contents),
        }
        store.db.erase(to_erase)
        store.records.add(Erasure())  # again, for a reader that looked between the two
