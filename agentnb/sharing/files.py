"""One file as it is shared: its bytes, or for a database all that is committed in it."""

import os
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from agentnb.sharing.databases import copies
from agentnb.sharing.databases.engine import Engine, Table, Unreadable, beside
from agentnb.sharing.keys import Keys, key_in_file
from agentnb.support.blobs import CHUNK_SIZE, Blobs, put_all
from agentnb.support.lock_safe import Reader
from agentnb.support.redaction import known_keys
from agentnb.support.runtime import Service
from agentnb.support.words import size

LARGEST_COPY = 100_000_000  # a larger file is read in place
LARGEST_DATABASE = 1_000_000_000  # one that is in use cannot be read in place
PATIENCE_SECONDS = 10.0  # for a database that keeps changing
SETTLED_NS = 2_000_000_000  # file times can be this coarse, so a younger file could change and look the same

Stamp = list[tuple[int, ...]]


class FileCache(Service):
    """What takes long to find out about a file, with the version of it that this holds for."""

    def __init__(self) -> None:
        self.databases: dict[Path, tuple[Stamp, copies.Contents]] = {}
        self.without_keys: dict[Path, tuple[Stamp, int]] = {}  # and how many keys were known
        # By path and digest, so that the rows of a job share one copy.
        self.copies = weakref.WeakValueDictionary[tuple[Path, str], "PrivateCopy"]()

    def close(self) -> None:
        self.databases, self.without_keys = {}, {}


class File:
    """An ordinary file, or a database that is not in use and goes as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.in_place = self.size > LARGEST_COPY
        self.kind = "file"
        self.tables: list[Table] | None = None

    def digest(self, reader: Reader) -> str:
        return reader.call(_digest, self.path, self.in_place)

    def key_in(self, reader: Reader) -> str | None:
        """Return where the first key that it holds came from, if it holds one."""
        stamp, keys = _stamp(self.path), known_keys()
        if not keys or FileCache.get().without_keys.get(self.path) == (stamp, len(keys)):
            return None
        is_settled = _is_settled(stamp)
        found = reader.call(key_in_file, self.path, keys, self.in_place)
        if is_settled and not found:
            FileCache.get().without_keys[self.path] = stamp, len(keys)
        return found

    def store(self, blobs: Blobs, reader: Reader) -> list[str]:
        with reader.readable(self.path) as path:
            return put_all(blobs, chunks_of(path))


class Database(File):
    """A database that is copied. Its methods raise `Unreadable` if no consistent copy can be had."""

    def __init__(self, path: Path, contents: copies.Contents, copy: "PrivateCopy | None" = None) -> None:
        super().__init__(path)
        self.size, self.in_place = sum(length for _, length, _, _ in _stamp(path, contents.engine.journals)), False
        self.kind, self.tables = f"{contents.engine.name} database", contents.tables
        self._contents = contents
        self._copy = copy  # kept, so that what is shared is what was fingerprinted, however busy the database is

    def digest(self, reader: Reader) -> str:
        return self._contents.digest

    def key_in(self, reader: Reader) -> str | None:
        return self._copied(reader).key_in(reader)

    def store(self, blobs: Blobs, reader: Reader) -> list[str]:
        return put_all(blobs, chunks_of(self.rewritten(reader)))

    def rewritten(self, reader: Reader) -> Path:
        return self._copied(reader).rewritten(reader)

    def _copied(self, reader: Reader) -> "PrivateCopy":
        self._copy = self._copy or FileCache.get().copies.get((self.path, self._contents.digest))
        self._copy = self._copy or _copy_of(self.path, self._contents.engine, reader)
        return self._copy


class PrivateCopy:
    """What is committed in a database, as one temporary file that lasts as long as this object."""

    def __init__(self, path: Path, engine: Engine, reader: Reader) -> None:
        folder = tempfile.mkdtemp(prefix="agentnb-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "copy")
        self.contents = reader.call_in_subprocess(copies.copy_committed, path, engine, self.path, PATIENCE_SECONDS)
        self._name = path.name
        self._rewritten: Path | None = None
        self._lacks: Keys = {}  # a job stores it once for each of its rows

    def key_in(self, reader: Reader) -> str | None:
        if (keys := known_keys()) != self._lacks:
            if found := reader.call_in_subprocess(copies.key_in_rows, self.path, self.contents.engine, keys):
                return found
            self._lacks = keys
        return None

    def rewritten(self, reader: Reader) -> Path:
        """Return a file that holds nothing else. The copy's free pages still hold deleted and uncommitted rows."""
        if not self._rewritten:
            target = Path(tempfile.mkdtemp(dir=self.path.parent), "rewritten")  # apart from any other attempt's
            if failure := reader.call_in_subprocess(copies.rewrite, self.path, self.contents, target):
                warnings.warn(
                    f"{self._name} goes without constraints or indexes: "
                    f"{self.contents.engine.name} cannot write it anew ({failure}).",
                    stacklevel=1,
                )
            self._rewritten = target
        return self._rewritten


def file_at(path: Path, reader: Reader) -> File:
    """Look at a file, which is no link. Raises `OSError`, or `Unreadable` if a database cannot be copied."""
    if (known := FileCache.get().databases.get(path)) and known[0] == _stamp(path, known[1].engine.journals):
        return Database(path, known[1])
    file = File(path)
    if not (engine := reader.call(copies.engine_of, path)):
        return file
    in_use = reader.call_in_subprocess(copies.is_in_use, path, engine)
    if in_use and file.size > LARGEST_DATABASE:
        raise Unreadable(
            f"it is in use, and over {size(LARGEST_DATABASE)}. Close it, or open it read-only instead, so that it can "
            "be read in place"
        )
    try:
        if file.in_place and not in_use:
            file.tables = reader.call_in_subprocess(engine.tables, path, False)
            file.kind = f"{engine.name} database"
            return file
        copy = _copy_of(path, engine, reader)
        return Database(path, copy.contents, copy)
    except Unreadable:
        if in_use or reader.call_in_subprocess(copies.is_in_use, path, engine):
            raise
        return file  # it is damaged, encrypted or of another version, but its bytes are all there is to it


def _copy_of(path: Path, engine: Engine, reader: Reader) -> PrivateCopy:
    is_settled = _is_settled(stamp := _stamp(path, engine.journals))
    copy = PrivateCopy(path, engine, reader)
    if is_settled:
        FileCache.get().databases[path] = stamp, copy.contents
    return FileCache.get().copies.setdefault((path, copy.contents.digest), copy)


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


def _is_settled(stamp: Stamp) -> bool:
    return all(time.time_ns() - max(times) > SETTLED_NS for _, _, *times in stamp)


def _stamp(path: Path, journals: tuple[str, ...] = ()) -> Stamp:
    stamp: Stamp = []
    for part in beside(path, ("", *journals)):
        with suppress(FileNotFoundError):
            status = os.stat(part)
            stamp.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamp
