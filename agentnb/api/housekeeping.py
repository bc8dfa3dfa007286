"""Giving space back, and erasing for good."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentnb import events as ev
from agentnb.errors import SessionBusy, UsageError
from agentnb.sandbox.parcel import Parcel
from agentnb.store import erasure, relations
from agentnb.store.blob_folder import DIGEST, MissingBlob
from agentnb.store.sessions import LEFT_BEHIND
from agentnb.store.store import Store
from agentnb.tools import boxes


class Doomed(NamedTuple):
    session_id: str
    name: str | None
    relation: str  # "itself", "branch" or "child"
    events: int  # its own


@contextmanager
def alone(store: Store) -> Iterator[None]:
    """A running sandbox refers to blobs that no event names yet."""
    with store.db.held():
        if store.claims.live():
            raise SessionBusy("A run is in progress in this log. Try again when it has stopped.")
        yield


def reserve(store: Store, session_id: str, started: ev.RunStarted | None) -> None:
    """Keep what is shared with a run that waits in an executor's queue: no event names it until the run begins."""
    if started and started.shares:
        parcels = [share["parcel"] for share in started.shares]
        store.add_record("reserved", str(started.child_key), {"session_id": session_id, "parcels": parcels})


def gc(store: Store, given_up: Sequence[str], branches: bool, history: bool, dry_run: bool) -> int:
    with alone(store):
        left_behind = [id for name, id in store.sessions.names().items() if branches and LEFT_BEHIND.fullmatch(name)]
        needed = needed_blobs(store, {*given_up, *left_behind}, history)
        if not dry_run:
            boxes.close_surplus(set(), keep=0)
        return store.blobs.keep_only(needed, dry_run)


def needed_blobs(store: Store, given_up: Collection[str], latest_only: bool) -> set[str]:
    from agentnb.sandbox.snapshots import blobs_of

    written: dict[str, list[ev.Event]] = {}
    reserved = {key: record for _, key, record in store.records("reserved")}
    for event in erasure.events_with_blobs(store):
        written.setdefault(event.session_id, []).append(event)
        reserved.pop(getattr(event.body, "child_key", ""), None)
    kept = relations.lineages(store, relations.reachable(store, given_up))
    parcels = {parcel for record in reserved.values() if record["session_id"] in kept for parcel in record["parcels"]}
    snapshots = set()
    for spans in kept.values():
        taken: list[str] = []
        shared: list[str] = []
        for span in spans:
            for event in written.get(span.session_id, ()):
                if event.position >= span.length:
                    break
                if isinstance(event.body, ev.RunStarted):
                    shared += [share["parcel"] for share in event.body.shares]
                elif snapshot := (getattr(event.body, "sandbox", None) or {}).get("snapshot"):
                    taken, shared = ([snapshot], []) if latest_only else ([*taken, snapshot], shared)
        snapshots.update(taken)
        parcels.update(shared)
    needed = set(parcels)
    for digest in filter(DIGEST.fullmatch, snapshots):  # a sandbox of the user's own may keep its snapshots elsewhere
        with suppress(MissingBlob):  # it was given up before, and perhaps freed only in part
            needed |= blobs_of(store.blobs, digest)
    for digest in filter(store.blobs.has, parcels):
        needed |= Parcel.load(store.blobs, digest).chunks()
    return needed


def forget(store: Store, session_id: str, confirm: bool) -> list[Doomed]:
    if store.record_keys("export"):  # its data is among its records, where nothing tells whose it is
        raise UsageError(f"{store.location} is an export. Delete it, and export only the sessions to keep.")
    with alone(store) if confirm else store.db.held():
        family = relations.family_of(store, session_id)
        names = {member: name for name, member in store.sessions.names().items()}
        own = {
            member: head.length - (inherited[-1].length if inherited else 0)
            for member, (*inherited, head) in relations.lineages(store, family).items()
        }
        if confirm:
            boxes.close_surplus(set(), keep=0)
            erasure.erase(store, family)
            store.blobs.keep_only(needed_blobs(store, (), latest_only=False))
        return [Doomed(member, names.get(member), relation, own[member]) for member, relation in family.items()]
