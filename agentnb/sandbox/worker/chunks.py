"""Runs of bytes on their way to and from the kernel's blobs."""

import io
from collections.abc import Iterable, Iterator, Set
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from .wire import Wire

Piece = bytes | memoryview
SMALL = 1 << 16  # bytes that are not worth a blob of their own


class Buffer(bytearray):
    """Memory that we loaded, as opposed to a `bytearray` of the code's own."""


class Chunks:
    """Sends only what the kernel lacks, which a fast hash tells. A collision could fool no one but this box."""

    def __init__(self, wire: Wire, size: int) -> None:
        self.size = size
        self._wire = wire
        self._stored: dict[bytes, str] = {}

    def put(self, pieces: Iterable[Piece]) -> list[str]:
        """Store `pieces` end to end, and return the digests of their chunks."""
        return [self._put_one(chunk) for chunk in self._cut(pieces)]

    def find(self, pieces: Iterable[Piece]) -> list[str | int]:
        """Return, for each chunk of `pieces`, its digest if it is stored, and otherwise its size."""
        return [self._stored.get(xxh3_128_digest(chunk), len(chunk)) for chunk in self._cut(pieces)]

    def get(self, digests: list[str]) -> Iterator[bytes]:
        for digest in digests:
            self._wire.send({"get": digest})
            _, data = self._wire.receive()
            self._stored[xxh3_128_digest(data)] = digest
            yield data

    def open(self, digests: list[str]) -> io.BufferedReader:
        return io.BufferedReader(Reader(self.get(digests)))

    def join(self, digests: list[str]) -> Buffer:
        whole = Buffer()
        for data in self.get(digests):
            whole += data
        return whole

    def keep_only(self, digests: Set[str]) -> None:
        """Rely on no other chunk being stored: garbage collection may remove it."""
        self._stored = {key: digest for key, digest in self._stored.items() if digest in digests}

    def _cut(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Cut pieces into chunks: large ones from their own start, small ones packed up to places that content decides.

        So a piece that comes, goes or grows leaves the chunks of the others as they were.
        """
        pack = bytearray()
        for piece in pieces:
            if (size := len(piece)) < SMALL:
                pack += piece
            if pack and (xxh3_64_intdigest(piece[:SMALL]) % SMALL < size or len(pack) + SMALL > self.size):
                yield memoryview(pack)
                pack = bytearray()
            if size >= SMALL:
                yield from (memoryview(piece)[start : start + self.size] for start in range(0, size, self.size))
        if pack:
            yield memoryview(pack)

    def _put_one(self, chunk: Piece) -> str:
        if (key := xxh3_128_digest(chunk)) not in self._stored:
            self._wire.send({"put": True}, chunk)
            self._stored[key] = self._wire.receive()[0]["digest"]
        return self._stored[key]


class Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(target), len(self._unread))
        target[:count], self._unread = self._unread[:count], self._unread[count:]
        return count
