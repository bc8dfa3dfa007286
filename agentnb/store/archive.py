"""A log in a single file, with its blobs among its records: writing one, and safely opening one from elsewhere."""

import base64
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from agentnb.errors import LogError
from agentnb.store.duckdb.blob_folder import BlobFolder
from agentnb.store.duckdb.file_locks import LogLock, beside
from agentnb.store.records import Export, record
from agentnb.store.store import Store, scratch_store
from agentnb.support.blobs import Blobs
from agentnb.support.lock_safe import Reader

BLOBS_AT_A_TIME = 32
# A file can define these, and reading it would run them. A log has none.
CODE_IN_FILE = """
    SELECT 'a view' FROM duckdb_views() WHERE database_name = 'given'
    UNION SELECT 'a macro' FROM duckdb_functions() WHERE database_name = 'given'
    UNION SELECT 'a trigger' FROM duckdb_triggers() WHERE database_name = 'given'
    UNION SELECT 'an index' FROM duckdb_indexes() WHERE database_name = 'given'
    UNION SELECT 'a constraint' FROM duckdb_constraints() WHERE database_name = 'given'
    UNION SELECT 'a computed column' FROM duckdb_columns() WHERE database_name = 'given' AND column_default IS NOT NULL
"""


@record("blob")
class PackedBlob:
    base64: str


class NotALog(LogError):
    """A file is not safe to open as a log. The message gives the reason, as in "it is damaged"."""


class Archive:
    """A file that is being written. Fill `store` and `blobs`, and then `finish` it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.blobs = BlobFolder(beside(Path(store.location), "packed"))

    def finish(self, about: Export) -> int:
        """Copy every blob into the log's records, and return their size in bytes."""
        self.store.records.add(about)
        files = list(self.blobs.folder.glob("*"))
        for start in range(0, len(files), BLOBS_AT_A_TIME):
            some = files[start : start + BLOBS_AT_A_TIME]
            self.store.records.add(*(PackedBlob(base64.b64encode(file.read_bytes()).decode()) for file in some))
        return sum(file.stat().st_size for file in files)


@contextmanager
def writing(path: Path) -> Iterator[Archive]:
    """Make an archive in one transaction. `path` is in a folder of its own."""
    with scratch_store(path) as store, store.transaction():
        yield Archive(store)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Store, Blobs]]:
    """Open a copy of an archive, or of any log, and give its store and its blobs. Raises `OSError` or `LogError`."""
    with tempfile.TemporaryDirectory(prefix="agentnb-") as folder:
        copy, real = Path(folder, "given.duckdb"), path.resolve()
        # It may be a database that the user has open.
        with locked_if_in_use(real), Reader() as reader, reader.readable(real) as source:
            shutil.copyfile(source, copy)
            for suffix in ("wal", "tail"):  # what a log that was not closed has yet to take in
                if beside(real, suffix).is_file():
                    shutil.copyfile(beside(real, suffix), beside(copy, suffix))
        refuse_code(copy)
        with scratch_store(copy) as store:
            yield store, unpacked(store) if store.records.has(Export) else BlobFolder(beside(real, "blobs"))


def unpacked(store: Store) -> Blobs:
    """Read an archive's blobs out in one pass: the records have no index to find each by."""
    blobs = Archive(store).blobs
    with store.db.as_duckdb() as connection:
        records = connection.execute("SELECT payload FROM log.records WHERE topic = 'blob'")
        for (payload,) in iter(records.fetchone, None):
            blobs.put(base64.b64decode(store.records.decode(payload, PackedBlob).base64))
    return blobs


@contextmanager
def locked_if_in_use(path: Path) -> Iterator[None]:
    """Keep a log that is in use from being written meanwhile. An export has no lock, and gets none."""
    if not os.access(beside(path, "lock"), os.W_OK):
        yield
        return
    _, note = (lock := LogLock(path)).acquire()
    try:
        yield
    finally:
        lock.release(note)


def refuse_code(copy: Path) -> None:
    """Raise `NotALog` if the file defines anything that reading it would run."""
    quoted = str(copy).replace("'", "''")
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as probe:
        try:
            probe.execute(f"ATTACH '{quoted}' AS given (TYPE duckdb, READ_ONLY); SET enable_external_access = false")
            found = probe.execute(CODE_IN_FILE).fetchall()
        except duckdb.Error:
            raise NotALog("it is not a DuckDB database, or is damaged") from None
    if found:
        raise NotALog(f"it holds {found[0][0]}, which no agentnb log does")
