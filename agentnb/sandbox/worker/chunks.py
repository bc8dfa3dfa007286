"""Runs of bytes on their way to and from the kernel's blobs."""

from collections.abc import Iterator

from xxhash import xxh3_128_digest

from .wire import Wire


class Chunks:
    """Sends only what the kernel lacks, which a fast hash tells. A collision could fool no one but this box."""

    def __init__(self, wire: Wire, size: int) -> None:
        self.size = size
        self._wire = wire
        self._recent: dict[bytes, str] = {}
        self._earlier: dict[bytes, str] = {}

    def put(self, data: bytes | memoryview) -> list[str]:
        view = memoryview(data)
        return [self._put_one(view[start : start + self.size]) for start in range(0, len(view), self.size)]

    def get(self, digests: list[str]) -> Iterator[bytes]:
        for digest in digests:
            self._wire.send({"get": digest})
            _, data = self._wire.receive()
            self._recent[xxh3_128_digest(data)] = digest
            yield data

    def join(self, digests: list[str]) -> bytearray:
        whole = bytearray()
        for data in self.get(digests):
            whole += data
        return whole

    def forget_unused(self) -> None:
        """Rely only on chunks of the latest snapshot: garbage collection may remove older ones."""
        self._earlier, self._recent = self._recent, {}

    def _put_one(self, chunk: memoryview) -> str:
        key = xxh3_128_digest(chunk)
        if not (digest := self._recent.get(key) or self._earlier.get(key)):
            self._wire.send({"put": True}, chunk)
            digest = self._wire.receive()[0]["digest"]
        self._recent[key] = digest
        return digest
