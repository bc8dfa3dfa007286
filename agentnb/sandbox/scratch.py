"""Sandboxes for trying code out: confined, with no grants, and leaving nothing in the log."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.protocol import Box, Sandbox
from agentnb.sandbox.recorded import RecordedSandbox
from agentnb.store.blobs import StoredBlobs


class ScratchBlobs:
    """Reads the log's blobs, and keeps new ones in a temporary folder."""

    def __init__(self, log: StoredBlobs, folder: Path) -> None:
        self._log, self._folder = log, folder
        self._own: set[str] = set()

    def put(self, data: bytes | memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if digest not in self._own and not self._log.has(digest):
            (self._folder / digest).write_bytes(data)
            self._own.add(digest)
        return digest

    def get(self, digest: str) -> bytes:
        return (self._folder / digest).read_bytes() if digest in self._own else self._log.get(digest)


class Scratch:
    """Starts boxes like those of `sandbox`, but that can reach nothing. What they store goes when it is closed."""

    def __init__(self, sandbox: Sandbox, log: StoredBlobs) -> None:
        self._sandbox = sealed(sandbox)
        self._folder = tempfile.TemporaryDirectory(prefix="agentnb-scratch-")
        self.blobs = ScratchBlobs(log, Path(self._folder.name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    @contextmanager
    def box(self, shares: Iterable[Any], snapshot: str | None = None) -> Iterator[Box]:
        with closing(self._sandbox.provision(self.blobs, snapshot)) as box:
            box.receive(list(shares))
            yield box


def sealed(sandbox: Sandbox) -> Sandbox:
    if isinstance(sandbox, RecordedSandbox):
        return sealed(sandbox.real)
    if not isinstance(sandbox, LocalSandbox):
        return sandbox if sandbox.isolated else sealed(LocalSandbox())
    confinement = "auto" if sandbox.confinement == "unconfined" else sandbox.confinement
    # Another hash seed, as the user's own Python has: code that leans on the order of a set does not reproduce.
    return dataclasses.replace(sandbox, confinement=confinement, grants=(), hash_seed=sandbox.hash_seed + 1)
