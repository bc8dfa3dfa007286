"""Which blobs the sessions need."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from agentnb import events as ev
from agentnb.errors import LogError, MissingBlob, SandboxError
from agentnb.store import erasure, relations
from agentnb.store.blobs import DIGEST, StoredBlobs
from agentnb.store.records import record
from agentnb.store.store import Store


@record("reserved")
class Reserved:
    """What is shared with a run that waits in an executor's queue. Its key is the run's `child_key`."""

    session_id: str
    shares: list[str]


class Roots(NamedTuple):
    """The snapshots and shares that events and reservations name."""

    snapshots: dict[str, str | None]  # each with the blob that lists its needs, if there is one
    shares: set[str]


def roots_of(store: Store, given_up: Collection[str] = (), latest_only: bool = False) -> Roots:
    """Find the roots of every session that is not given up. With `latest_only`, just what each needs to go on."""
    written: dict[str, list[ev.Event]] = {}
    reserved = {found.key: found.value for found in store.records.read(Reserved)}
    for event in erasure.events_with_blobs(store):
        written.setdefault(event.session_id, []).append(event)
        reserved.pop(getattr(event.body, "child_key", ""), None)
    kept = relations.lineages(store, relations.sessions_except(store, given_up))
    shares = {share for waiting in reserved.values() if waiting.session_id in kept for share in waiting.shares}
    snapshots: dict[str, str | None] = {}
    for spans in kept.values():
        taken: dict[str, str | None] = {}
        shared: list[str] = []
        returned: dict[str, int] = {}  # tools' tables, each with its step
        for span in spans:
            for event in written.get(span.session_id, ()):
                if event.position >= span.length:
                    break
                if isinstance(event.body, ev.RunStarted):
                    shared += [share["parcel"] for share in event.body.shares]
                if isinstance(event.body, ev.ToolCompleted):
                    returned |= {share["parcel"]: event.body.step for share in event.body.shares}
                if isinstance(event.body, ev.CallEnd) and (sandbox := event.body.sandbox) and sandbox.get("snapshot"):
                    if latest_only:  # a snapshot lacks the tables of its own step
                        taken, shared = {}, []
                        returned = {parcel: step for parcel, step in returned.items() if step == event.body.step}
                    taken[sandbox["snapshot"]] = sandbox.get("blobs")
        snapshots |= taken
        shares.update(shared, returned)
    return Roots(snapshots, shares)


def reached(blobs: StoredBlobs, roots: Roots) -> tuple[set[str], bool]:
    """Return the blobs that `roots` lead to, and whether those are certain to be all that they need."""
    from agentnb.sandbox.stored import blobs_of_share, blobs_of_snapshot

    found: set[str] = set()
    unreadable = []  # damaged, or made by a sandbox of the user's own that did not say what it needs
    for root in {*roots.snapshots, *roots.shares}:
        try:
            is_share = root in roots.shares
            found |= blobs_of_share(blobs, root) if is_share else blobs_of_snapshot(blobs, root, roots.snapshots[root])
        except MissingBlob:  # it was given up before, and perhaps freed only in part
            pass
        except (LogError, SandboxError):
            unreadable.append(root)
    return found | _mentioned_in(blobs, unreadable), not unreadable


def _mentioned_in(blobs: StoredBlobs, texts: list[str]) -> set[str]:
    """Find the blobs whose digests appear in these texts, or in those blobs in turn."""
    found: set[str] = set()
    stored = blobs.digests() if texts else set()
    waiting = {digest for text in texts for digest in DIGEST.findall(text)} & stored
    while waiting:
        found.add(digest := waiting.pop())
        with suppress(LogError):
            waiting |= stored.intersection(DIGEST.findall(blobs.get(digest).decode("latin-1"))) - found
    return found
