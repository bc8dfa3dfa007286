"""An export as a log of its own, in one DuckDB file. Its records hold the blobs and the notebooks' cells."""

import base64
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb

from agentnb.blobs import Blobs
from agentnb.errors import AgentnbError
from agentnb.formats.bundle import Bundle, Pull, parts_in
from agentnb.formats.cargo import Cargo
from agentnb.formats.conversation import Malformed
from agentnb.formats.json_files import Refused, reading
from agentnb.lock_safe import Reader
from agentnb.store.blob_folder import BlobFolder
from agentnb.store.duckdb_file import DuckDBFile
from agentnb.store.file_locks import TurnLock, beside
from agentnb.store.sessions import NewSession
from agentnb.store.store import Store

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


def pack(blobs: BlobFolder, store: Store) -> int:
    """Copy every blob into the log's records, and return their bytes."""
    files = list(blobs.folder.glob("*"))
    for start in range(0, len(files), BLOBS_AT_A_TIME):
        some = files[start : start + BLOBS_AT_A_TIME]
        store.add_records("blob", "", [{"base64": base64.b64encode(file.read_bytes()).decode()} for file in some])
    return sum(file.stat().st_size for file in files)


def unpack(store: Store, blobs: BlobFolder) -> None:
    """In one pass: the records have no index, so finding each blob there would read them all again."""
    with store.db.as_duckdb() as connection:
        records = connection.execute("SELECT payload FROM log.records WHERE topic = 'blob'")
        for (payload,) in iter(records.fetchone, None):
            blobs.put(base64.b64decode(json.loads(payload)["base64"]))


@contextmanager
def scratch_store(path: Path) -> Iterator[Store]:
    with closing(DuckDBFile(path)) as file:
        yield Store(file)


def write(bundle: Bundle, blobs: Blobs, path: Path) -> tuple[Cargo, int]:
    """`path` is in a folder of its own. Returns what was carried, and its bytes."""
    with scratch_store(path) as store, store.db.transaction():
        cargo = Cargo(blobs, carried := BlobFolder(beside(path, "carried")))
        store.sessions.create_many([NewSession(p.session_id, p.name, p.fork_of) for p in bundle.parts.values()])
        if events := [cargo.carry(event) for event in bundle.events()]:
            store.append_many(events)
        pulls = list(filter(None, map(cargo.pull, bundle.pulls)))
        store.add_record("export", "", {"chosen": bundle.chosen, "recordings": bundle.recordings, "pulls": pulls})
        return cargo, pack(carried, store)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Bundle, Blobs]]:
    """The contents of an export, or of any log, as yet unchecked. It is a copy that is opened, never the file."""
    with tempfile.TemporaryDirectory(prefix="agentnb-") as folder:
        copy, real = Path(folder, "given.duckdb"), path.resolve()
        # It may be a database that the user has open.
        with reading(path), kept_still(real), Reader() as reader, reader.readable(real) as source:
            shutil.copyfile(source, copy)
            for suffix in ("wal", "tail"):  # what a log that was not closed has yet to take in
                if beside(real, suffix).is_file():
                    shutil.copyfile(beside(real, suffix), beside(copy, suffix))
        refuse_code(copy, path)
        with scratch_store(copy) as store:
            try:
                bundle, is_export = bundle_in(store, carried := BlobFolder(beside(copy, "carried")))
            except (AgentnbError, Malformed, LookupError, TypeError, ValueError, RecursionError) as error:
                cause = str(error).replace(str(copy), "it") if isinstance(error, AgentnbError) else f"{error!r:.200}"
                raise Refused(path, f"it is not a sound agentnb log: {cause.rstrip('.')}") from None
            yield bundle, carried if is_export else BlobFolder(beside(real, "blobs"))


@contextmanager
def kept_still(path: Path) -> Iterator[None]:
    """A log in use is not copied half-way through a write. An export has no lock, and gets none."""
    if not os.access(beside(path, "lock"), os.W_OK):
        yield
        return
    (lock := TurnLock(path)).acquire()
    try:
        yield
    finally:
        lock.release()


def refuse_code(copy: Path, path: Path) -> None:
    quoted = str(copy).replace("'", "''")
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as probe:
        try:
            probe.execute(f"ATTACH '{quoted}' AS given (TYPE duckdb, READ_ONLY); SET enable_external_access = false")
            found = probe.execute(CODE_IN_FILE).fetchall()
        except duckdb.Error:
            raise Refused(path, "it is not a DuckDB database, or is damaged") from None
    if found:
        raise Refused(path, f"it holds {found[0][0]}, which no agentnb log does")


def bundle_in(store: Store, blobs: BlobFolder) -> tuple[Bundle, bool]:
    """And whether the file is an export, whose data is then in `blobs`."""
    with store.db.held():
        session_ids = [session_id for _, session_id in store.sessions.numbered()]
        if not all(isinstance(session_id, str) for session_id in session_ids):
            raise Malformed("a session has no id")
        parts = parts_in(store, session_ids)
        if not (records := store.records("export")):
            return Bundle(parts, list(parts)), False
        about = records[-1][2]
        unpack(store, blobs)
        pulls = [Pull(str(p["snapshot"]), str(p["name"]), [*map(blobs.get, p["parts"])]) for p in about["pulls"]]
        return Bundle(parts, [id for id in about["chosen"] if id in parts], list(about["recordings"]), pulls), True
