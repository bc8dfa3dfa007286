"""Blobs in PostgreSQL, so that any machine can bring back a session's sandbox."""

import hashlib
from collections.abc import Set

from agentnb.store.blobs import DIGEST, verified
from agentnb.store.database import Database


class BlobTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def put(self, data: bytes | memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if not self.has(digest):
            self._db.rows("INSERT INTO log.blobs VALUES (?, ?) ON CONFLICT DO NOTHING", digest, bytes(data))
        return digest

    def has(self, digest: str) -> bool:
        return not DIGEST.fullmatch(digest) or bool(self._db.rows("SELECT 1 FROM log.blobs WHERE digest = ?", digest))

    def get(self, digest: str) -> bytes:
        return verified(digest, self._read, self._db.location)

    def digests(self) -> set[str]:
        return {digest for (digest,) in self._db.rows("SELECT digest FROM log.blobs")}

    def why_missing(self) -> str:
        return "missing from the log's table of blobs"

    def sync(self) -> None:
        """Do nothing: each blob was committed as it was put."""

    def keep_only(self, digests: Set[str], dry_run: bool = False) -> int:
        sizes = self._db.rows("SELECT digest, octet_length(data) FROM log.blobs")
        surplus = {digest: size for digest, size in sizes if digest not in digests}
        if surplus and not dry_run:
            self._db.erase({"blobs": ("digest", surplus)})
        return sum(surplus.values())

    def _read(self, digest: str) -> bytes | None:
        return next((data for (data,) in self._db.rows("SELECT data FROM log.blobs WHERE digest = ?", digest)), None)
