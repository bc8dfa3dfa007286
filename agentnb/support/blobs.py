"""Bulk bytes that events refer to: what was shared with the sandbox, and the sandbox's snapshots."""

from typing import Protocol

CHUNK_SIZE = 1 << 20


class Blobs(Protocol):
    """Bytes by their SHA-256. Equal bytes are stored once."""

    def put(self, data: bytes | memoryview) -> str:
        """Store `data` and return its hex digest. It is durable before the next event is."""

    def get(self, digest: str) -> bytes:
        """Return the bytes, verified. Raises `LogError` if they are missing or damaged."""


def put_chunks(blobs: Blobs, data: bytes | memoryview) -> list[str]:
    """Store `data` in pieces, so that a small change to it stores little."""
    view = memoryview(data).cast("B") if len(data) else memoryview(b"")
    return [blobs.put(view[start : start + CHUNK_SIZE]) for start in range(0, len(view), CHUNK_SIZE)]
