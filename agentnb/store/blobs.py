"""The interface to a log's blobs, in a folder or in a table."""

import hashlib
import re
from collections.abc import Callable, Set
from typing import Protocol

from agentnb.errors import LogError, MissingBlob
from agentnb.support.blobs import Blobs

DIGEST = re.compile(r"[0-9a-f]{64}")


class StoredBlobs(Blobs, Protocol):
    def has(self, digest: str) -> bool:
        """Whether the blob is there. True for any other string, since a user's sandbox names its own snapshots."""

    def digests(self) -> set[str]: ...

    def why_missing(self) -> str:
        """Say what may have become of a blob that nothing here deleted."""

    def sync(self) -> None:
        """Make all that was put durable."""

    def keep_only(self, digests: Set[str], dry_run: bool = False) -> int:
        """Delete every other blob, and return the bytes freed. Nobody may be writing."""


def verified(digest: str, read: Callable[[str], bytes | None], place: object) -> bytes:
    """Read a blob, and check it against its digest, which may come from an imported file."""
    if not DIGEST.fullmatch(digest):
        raise LogError(f"{digest[:80]!r} is not a blob's digest.")
    if (data := read(digest)) is None:
        raise MissingBlob(f"Blob {digest[:12]} is missing from {place}.")
    if hashlib.sha256(data).hexdigest() != digest:
        raise LogError(f"Blob {digest[:12]} in {place} is damaged.")
    return data
