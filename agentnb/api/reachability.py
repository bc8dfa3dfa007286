"""Which blobs the sessions need."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from agentnb import events as ev
from agentnb.errors import LogError, SandboxError
from agentnb.sandbox.parcel import Parcel
from agentnb.store import erasure, relations
from agentnb.store.blob_folder import DIGEST, MissingBlob
from agentnb.store.database import StoredBlobs
from agentnb.store.store import Store


class Roots(NamedTuple):
    """What events and reservations name."""

    snapshots: set[str]
    parcels: set[str]


def roots_of(store: Store, given_up: Collection[str] = (), latest_only: bool = False) -> Roots:
    """Find those of every session that is not given up. With `latest_only`, just what each needs to go on."""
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
                    if latest_only:
                        taken, shared = [], []
                    taken.append(snapshot)
        snapshots.update(taken)
        parcels.update(shared)
    return Roots(snapshots, parcels)


def reached(blobs: StoredBlobs, roots: Roots) -> tuple[set[str], bool]:
    """Return the blobs that `roots` lead to, and whether those are certain to be all that they need."""
    from agentnb.sandbox.snapshots import blobs_of

    found: set[str] = set()
    unreadable = []  # damaged, or made by a sandbox of the user's own, which names and lays them out as it likes
    for root in roots.snapshots | roots.parcels:
        try:
            found |= {root, *Parcel.load(blobs, root).chunks()} if root in roots.parcels else blobs_of(blobs, root)
        except MissingBlob:  # it was given up before, and perhaps freed only in part
            pass
        except (LogError, SandboxError):
            unreadable.append(root)
    return found | _spelled_out(blobs, unreadable), not unreadable


def _spelled_out(blobs: StoredBlobs, texts: list[str]) -> set[str]:
    """Find the blobs whose digests appear in these texts, or in those blobs in turn."""
    found: set[str] = set()
    stored = blobs.digests() if texts else set()
    waiting = {digest for text in texts for digest in DIGEST.findall(text)} & stored
    while waiting:
        found.add(digest := waiting.pop())
        with suppress(LogError):
            waiting |= stored.intersection(DIGEST.findall(blobs.get(digest).decode("latin-1"))) - found
    return found
