"""One file as it is shared: its bytes, or for a database all that is committed in it."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from agentnb.blobs import CHUNK_SIZE
from agentnb.lock_safe import Reader
from agentnb.sharing.databases import copies
from agentnb.sharing.databases.engine import Engine, Table, Unreadable, beside
from agentnb.words import size

LARGEST_COPY = 100_000_000  # a larger file is read in place
LARGEST_DATABASE = 1_000_000_000  # one that is in use cannot be read in place
SETTLED_NS = 2_000_000_000  # file times can be this coarse, so a younger file could change and look the same

Stamp = list[tuple[int, ...]]
_databases: dict[Path, tuple[Stamp, copies.Contents]] = {}


class File:
    """An ordinary file."""

    def __init__(self, path: Path, tables: list[Table] | None = None) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.in_place = self.size > LARGEST_COPY
        self.tables = tables  # if it is a database

    def digest(self, reader: Reader) -> str:
        return reader.call(_digest, self.path, self.in_place)


class Database(File):
    """A database that is copied."""

    def __init__(self, path: Path, contents: copies.Contents, copy: "PrivateCopy | None" = None) -> None:
        super().__init__(path, contents.tables)
        self.size, self.in_place = sum(length for _, length, _, _ in _stamp(path, contents.engine)), False
        self._contents = contents
        self._copy = copy  # kept, so that what is shared is what was fingerprinted, however busy the database is

    def digest(self, reader: Reader) -> str:
        return self._contents.digest


class PrivateCopy:
    """What is committed in a database, as one temporary file that lasts as long as this object."""

    def __init__(self, path: Path, engine: Engine, reader: Reader) -> None:
        folder = tempfile.mkdtemp(prefix="agentnb-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "copy")
        stamp, now = _stamp(path, engine), time.time_ns()
        self.contents = reader.call_in_subprocess(copies.copy_committed, path, engine, self.path)
        if all(now - changed > SETTLED_NS for *_, changed in stamp):
            _databases[path] = stamp, self.contents


def file_at(path: Path, reader: Reader) -> File:
    """Look at a real path. Raises `OSError`, or `Unreadable` for a database that cannot be copied consistently."""
    if (known := _databases.get(path)) and known[0] == _stamp(path, known[1].engine):
        return Database(path, known[1])
    file = File(path)
    if not (engine := reader.call(copies.engine_of, path)):
        return file
    in_use = reader.call_in_subprocess(copies.is_in_use, path, engine)
    if in_use and file.size > LARGEST_DATABASE:
        raise Unreadable(f"it is in use, and over {size(LARGEST_DATABASE)}. Close it, so that it can be read in place")
    try:
        if file.in_place and not in_use:
            return File(path, reader.call_in_subprocess(engine.tables, path, False))
        copy = PrivateCopy(path, engine, reader)
        return Database(path, copy.contents, copy)
    except Unreadable:
        if in_use or reader.call_in_subprocess(copies.is_in_use, path, engine):
            raise
        return file  # it is damaged, encrypted or of another version, but its bytes are all there is to it


def fingerprint(path: Path) -> str | None:
    with suppress(OSError, Unreadable), Reader() as reader:
        if path.is_file():
            return file_at(path.resolve(), reader).digest(reader)
    return None


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_SIZE):
            yield chunk


def _digest(path: Path, in_place: bool) -> str:
    hasher = xxhash.xxh3_128()
    if in_place:  # reading all of it at each replay could take minutes
        status = path.stat()
        hasher.update(f"{status.st_size} {status.st_mtime_ns}".encode() + next(chunks_of(path)))
    else:
        for chunk in chunks_of(path):
            hasher.update(chunk)
    return hasher.hexdigest()


def _stamp(path: Path, engine: Engine) -> Stamp:
    stamp: Stamp = []
    for part in beside(path, ("", *engine.journals)):
        with suppress(FileNotFoundError):
            status = os.stat(part)
            stamp.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamp
