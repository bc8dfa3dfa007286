"""Giving space back, and erasing for good."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from agentnb import events as ev
from agentnb.errors import SessionBusy, UsageError
from agentnb.housekeeping.reachability import Reserved, Roots, reached, roots_of
from agentnb.store import erasure, relations
from agentnb.store.records import Export
from agentnb.store.sessions import LEFT_BEHIND
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.tools import memory
from agentnb.tools.box_pool import BoxPool


class ToErase(NamedTuple):
    session_id: str
    name: str | None
    relation: str  # "itself", "branch" or "child"
    events: int  # its own


@contextmanager
def while_idle(store: Store) -> Iterator[None]:
    """Hold the log, unless a run or a share is under way: those refer to blobs that no event names yet."""
    with store.exclusive():
        if store.claims.live() or store.claims.is_storing():
            raise SessionBusy("A run is in progress in this log. Try again when it has stopped.")
        yield


def storing(store: Store, offers: Collection[object]) -> AbstractContextManager[None]:
    """Keep `gc` and `forget` out from before these are stored until an event or a reservation names them."""
    return store.claims.storing() if offers else nullcontext()


def reserve(store: Store, session_id: str, started: ev.RunStarted | None) -> None:
    """Keep what is shared with a run that waits in an executor's queue: no event names it until the run begins."""
    if started and started.shares:
        shares = [share["parcel"] for share in started.shares]
        store.records.add(Reserved(session_id, shares), key=str(started.child_key))


def gc(store: Store, given_up: Sequence[str], branches: bool, history: bool, dry_run: bool) -> int:
    """Delete the blobs that no remaining session needs, and return the bytes freed."""
    with while_idle(store):
        left_behind = [id for name, id in store.sessions.names().items() if branches and LEFT_BEHIND.fullmatch(name)]
        everything = roots_of(store)
        kept = roots_of(store, {*given_up, *left_behind}, history) if given_up or left_behind or history else everything
        needed, unknown = blobs_to_keep(store, kept, everything)
        if not dry_run:
            BoxPool.get().stop_surplus(set(), keep=0)
            erasure.note_freed(store, {*everything.snapshots, *everything.shares} - needed)
        return store.blobs.keep_only(needed | unknown | erasure.long_outputs(store), dry_run)


def forget(store: Store, session_id: str, confirm: bool) -> list[ToErase]:
    """List a session's family, and with `confirm` erase it."""
    if store.records.has(Export):  # its data is among its records, where nothing tells whose it is
        raise UsageError(f"{store.location} is an export. Delete it, and export only the sessions to keep.")
    with while_idle(store) if confirm else store.exclusive():
        family = relations.family_of(store, session_id)
        names = {member: name for name, member in store.sessions.names().items()}
        own = {
            member: head.length - (inherited[-1].length if inherited else 0)
            for member, (*inherited, head) in relations.lineages(store, family).items()
        }
        if confirm:
            erase(store, family)
        return [ToErase(member, names.get(member), relation, own[member]) for member, relation in family.items()]


def erase(store: Store, session_ids: Collection[str]) -> None:
    needed, unknown = blobs_to_keep(store, roots_of(store, session_ids), roots_of(store))
    needed |= erasure.long_outputs(store, except_of=session_ids)
    unknown -= erasure.long_outputs(store)
    for session_id in session_ids:
        BoxPool.get().stop(session_id)
    BoxPool.get().stop_surplus(set(), keep=0)
    erasure.erase(store, session_ids, memory.deleted_by(store, session_ids))
    store.blobs.keep_only(needed | unknown)
    if unknown:
        warnings.warn(
            f"Kept {plural(len(unknown), 'blob')} of unknown origin, since another session has a snapshot that agentnb "
            "cannot read. They go when that session is forgotten or given to gc.",
            stacklevel=4,
        )


def blobs_to_keep(store: Store, kept: Roots, everything: Roots) -> tuple[set[str], set[str]]:
    """Return the blobs that `kept` needs, and those that it may need: all that nothing is known to refer to."""
    needed, is_certain = reached(store.blobs, kept)
    return needed, set() if is_certain else store.blobs.digests() - reached(store.blobs, everything)[0]
