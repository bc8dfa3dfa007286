"""Blobs as files beside the database, so that writing a large snapshot never holds the database's lock."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from agentnb.errors import LogError
from agentnb.store.blobs import DIGEST, verified


class BlobFolder:
    """A folder with a file for each blob. That gets its final name only once it is synced, so it is always whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsynced: dict[str, str] = {}
        self._lock = threading.Lock()
        self._writers = [threading.Lock() for _ in range(16)]  # by digest, so that equal blobs are written once

    def put(self, data: bytes | memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        with self._writers[int(digest[0], 16)]:
            if not self.has(digest):
                path = self._write(data)
                with self._lock:
                    self._unsynced[digest] = path
        return digest

    def has(self, digest: str) -> bool:
        with self._lock:
            return not DIGEST.fullmatch(digest) or self._path(digest).exists()

    def get(self, digest: str) -> bytes:
        return verified(digest, self._read, self.folder)

    def digests(self) -> set[str]:
        self.sync()
        return {path.name for path in self.folder.glob("*") if DIGEST.fullmatch(path.name)}

    def why_missing(self) -> str:
        if self.folder.exists():
            return f"missing from the folder {self.folder.name}; was the log copied without that folder?"
        return f"the folder {self.folder.name} is missing; it has to be copied with the log"

    def sync(self) -> None:
        with self._lock:
            if not self._unsynced:
                return
            try:
                for digest, path in list(self._unsynced.items()):
                    if os.path.exists(path) or not self.folder.exists():
                        sync_path(path, os.O_RDWR)
                    else:  # another process's gc has freed it
                        del self._unsynced[digest]
                # Apart from the syncs, since each of those would commit the last new name to the disk.
                for digest, path in list(self._unsynced.items()):
                    os.replace(path, self.folder / digest)
                    del self._unsynced[digest]  # only now, so that no later append passes over a blob that failed
                sync_folder(self.folder)
                sync_folder(self.folder.parent)
            except OSError as error:
                raise LogError(f"Cannot write to {self.folder}: {error.strerror}.") from error

    def keep_only(self, digests: Set[str], dry_run: bool = False) -> int:
        self.sync()
        freed = 0
        for path in self.folder.glob("*"):
            if path.name not in digests:
                with suppress(FileNotFoundError):  # another process has just synced it, or given up writing it
                    freed += path.stat().st_size
                    if not dry_run:
                        path.unlink()
        return freed

    def _path(self, digest: str) -> Path:
        """Find a blob's file, which may be gone: another process's gc frees unsynced ones like any other."""
        unsynced = self._unsynced.get(digest)
        return Path(unsynced) if unsynced and os.path.exists(unsynced) else self.folder / digest

    def _read(self, digest: str) -> bytes | None:
        with self._lock, suppress(FileNotFoundError):
            return self._path(digest).read_bytes()
        return None

    def _write(self, data: bytes | memoryview) -> str:
        path = None
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            descriptor, path = tempfile.mkstemp(dir=self.folder, prefix="new-")
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if hasattr(os, "posix_fadvise"):  # which starts the disk on it now, and so shortens the sync
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        except OSError as error:
            if path:
                os.unlink(path)
            raise LogError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        return path


def sync_path(path: str | Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        sync_path(folder, os.O_RDONLY)
