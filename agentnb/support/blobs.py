"""Bulk bytes that events refer to: what was shared with the sandbox, and the sandbox's snapshots."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Protocol

CHUNK_SIZE = 1 << 20
THREADS = 4
BATCH = 16  # chunks in memory at once


class Blobs(Protocol):
    """Bytes by their SHA-256. Equal bytes are stored once."""

    def put(self, data: bytes | memoryview) -> str:
        """Store `data` and return its hex digest. It is durable before the next event is. Any thread may call it."""

    def get(self, digest: str) -> bytes:
        """Return the bytes, verified. Raises `LogError` if they are missing or damaged."""


def put_chunks(blobs: Blobs, data: bytes | memoryview) -> list[str]:
    """Store `data` in pieces, so that a small change to it stores little."""
    view = memoryview(data).cast("B") if len(data) else memoryview(b"")
    return put_all(blobs, (view[start : start + CHUNK_SIZE] for start in range(0, len(view), CHUNK_SIZE)))


def put_all(blobs: Blobs, chunks: Iterable[bytes | memoryview]) -> list[str]:
    """Store the chunks, and list their digests. Hashing and writing release the GIL, so threads share the work."""
    rest, digests = iter(chunks), list[str]()
    with ThreadPoolExecutor(THREADS, "agentnb-blobs") as threads:
        while batch := list(islice(rest, BATCH)):
            digests += threads.map(blobs.put, batch) if len(batch) > 1 else map(blobs.put, batch)
    return digests
