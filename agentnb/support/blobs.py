"""Bulk bytes that events refer to: what was shared with the sandbox, and the sandbox's snapshots."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Protocol

from agentnb.support.interrupts import Job, run_all

CHUNK_SIZE = 1 << 20
THREADS, EACH = 4, 4  # so many chunks each are in memory at once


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

    def put_each(some: Iterable[bytes | memoryview]) -> list[str]:
        return [blobs.put(chunk) for chunk in some]

    rest, digests = iter(chunks), list[str]()
    while len(batch := list(islice(rest, THREADS * EACH))) > EACH:
        jobs = [Job(partial(put_each, batch[start : start + EACH])) for start in range(0, len(batch), EACH)]
        run_all(jobs)
        digests += [digest for job in jobs for digest in job.result()]
    return digests + put_each(batch)
