"""What others may ask about a stored snapshot or share. Nothing outside this folder looks inside one."""

import dataclasses
import json
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec

from agentnb.errors import SandboxError
from agentnb.sandbox.local.snapshots import State, blobs_of
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.support.blobs import Blobs


class Portable(NamedTuple):
    """A snapshot or a share as it may go to another machine: without the files that it reads in place on this one."""

    data: Sequence[Sequence[str]]  # the blobs to copy, in runs that belong together
    names: str  # all other text in it
    store: Callable[[Blobs], str]  # writes the rest, once the blobs are there, and returns its new digest
    left_out: Collection[str] = ()


def blobs_of_snapshot(blobs: Blobs, snapshot: str, listing: str | None) -> set[str]:
    """Return the blobs that a snapshot needs. `listing` is the blob that lists them, if its sandbox gave them.

    Raises `SandboxError` for a snapshot that has no listing and is not the local sandbox's.
    """
    return {snapshot, listing, *json.loads(blobs.get(listing))} if listing else blobs_of(blobs, snapshot)


def blobs_of_share(blobs: Blobs, digest: str) -> set[str]:
    return {digest, *ShareManifest.load(blobs, digest).chunks()}


def portable_snapshot(blobs: Blobs, digest: str) -> Portable:
    state = State.load(blobs, digest)
    links = [entry for entry in state.entries if entry.kind == "link" and entry.target in state.in_place]
    lost = state.lost | {link.names[0]: "it was read in place, elsewhere" for link in links}
    kept = dataclasses.replace(state, entries=[e for e in state.entries if e not in links], lost=lost, in_place={})
    return Portable([run for entry in state.entries for run in entry.runs], repr(kept), kept.store)


def portable_share(blobs: Blobs, digest: str) -> Portable:
    try:
        manifest = msgspec.convert(json.loads(blobs.get(digest)), ShareManifest)
    except msgspec.ValidationError:
        raise SandboxError(f"Blob {digest[:12]} is not a share.") from None
    data, kept = (
        [manifest.pickle, *manifest.buffers, *manifest.files.values()],
        dataclasses.replace(manifest, in_place={}),
    )
    return Portable(data, repr(kept), kept.store, manifest.in_place)


class Contents(NamedTuple):
    """A snapshot's variables and workspace files, each with a mark. Equal marks mean equal values."""

    variables: dict[str, object]
    files: dict[str, object]


def contents_of(blobs: Blobs, snapshot: str, whole: bool = False) -> Contents:
    """Read what a local sandbox's snapshot holds. The values are pickles, which only a sandbox may open.

    whole: include the temporary files, and the state of modules, which is kept as variables are.
    """
    contents = Contents({}, {})
    for entry in State.load(blobs, snapshot).entries:
        if entry.kind == "variables":
            names = (name for name in entry.names if whole or name.isidentifier())
            contents.variables.update(dict.fromkeys(names, (entry.names, entry.runs)))
        elif entry.kind != "interpreter" and (whole or not entry.is_temporary):
            contents.files[entry.names[0] + ("/" if entry.kind == "folder" else "")] = entry.chunks() or entry.target
    return contents
