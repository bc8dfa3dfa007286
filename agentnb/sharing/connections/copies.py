"""Offers a DuckDB or SQLite connection as one database file, which the sandbox opens under the same name."""

import importlib
import operator
import pickle
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from agentnb.errors import UsageError
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing.connections import duckdb as duckdb_source
from agentnb.sharing.connections import sqlite as sqlite_source
from agentnb.sharing.connections.drivers import dialect_of, driver_of, interface_of
from agentnb.sharing.databases import copies
from agentnb.sharing.databases.duckdb import DuckDB
from agentnb.sharing.databases.engine import Table, Unreadable
from agentnb.sharing.databases.sqlite import SQLite
from agentnb.sharing.file_summaries import database_details
from agentnb.sharing.files import LARGEST_COPY, Database, File, chunks_of, file_at
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.keys import key_in, refuse_key
from agentnb.sharing.locations import is_log
from agentnb.sharing.offer import Offer
from agentnb.sharing.pickling import Call
from agentnb.sharing.wording import one_line, some
from agentnb.support.blobs import Blobs, put_all, put_chunks
from agentnb.support.lock_safe import Reader
from agentnb.support.redaction import known_keys
from agentnb.support.words import plural, size

SOURCES: dict[str, Any] = {
    "duckdb": (DuckDB(), duckdb_source.reading, duckdb.connect),
    "sqlite": (SQLite(), sqlite_source.reading, sqlite3.connect),
}
INTERFACES = {
    "native": "{} connection",
    "engine": "SQLAlchemy engine of {}",
    "connection": "SQLAlchemy connection to {}",
}


def offer(name: str, value: Any) -> Offer:
    with _reading(name):
        copy = ConnectionCopy(name, value)
    return Offer(
        kind="connection",
        name=name,
        fingerprint=copy.fingerprint,
        describe=copy.caption,
        pack=copy.pack,
        summarize=lambda: "\n".join([copy.caption(), *copy.advice, *database_details(copy.tables)]),
        attachments=list,
        fields=copy.fields | {"size": copy.size},
    )


class ConnectionCopy:
    """All that a connection could read at one moment. The connection itself is not needed again.

    A database file is shared as any is. What is not in one is written to a temporary file, which lasts as long as this.
    """

    def __init__(self, name: str, value: Any) -> None:
        self._name, dialect = name, str(dialect_of(value))
        self._engine, self._read, self._connect = SOURCES[dialect]
        folder = tempfile.mkdtemp(prefix="agentnb-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._rest = Path(folder, "agentnb_rest")
        with driver_of(value) as driver, self._read(driver) as source, Reader() as reader:
            self._file = source.file and _database_at(source.file, reader)
            if self._file:
                self._connect(self._rest).close()
                present = self._file.tables or []
            else:
                source.write(self._rest)
                present = self._engine.tables(self._rest, count_rows=False)
            self._is_in_place = bool(self._file and self._file.in_place)
            source.add_rows(None if self._is_in_place else self._rest, present)
            digests = [self._file and self._file.digest(reader), copies.digest_of(self._rest, self._engine)]
        self._facts, self.advice = source.facts, source.facts.advice
        rest = {table.name.lower(): table for table in self._engine.tables(self._rest, count_rows=True)}
        self.tables: list[Table] = [*({table.name.lower(): table for table in present} | rest).values()]
        self.size = self._rest.stat().st_size + (self._file.size if self._file else 0)
        # DuckDB names a database after its file, and that name must not be a schema's too.
        path = f".connections/{name}_copy.{dialect}"
        self.fields = {"engine": dialect, "path": path, "interface": interface_of(value), "setup": self._facts.setup}
        self.fingerprint = fingerprint([digests, self.fields])
        self._complete: Path | None = None
        self._lacks: dict[str, str] = {}  # the keys that it has been searched for: a job packs it for each of its rows

    def caption(self) -> str:
        facts, kind = self._facts, INTERFACES[self.fields["interface"]].format(self._engine.name)
        how = "read in place, read-only" if self._is_in_place else "copied"
        if self._file and not self._is_in_place and self._file.size > LARGEST_COPY and self._engine.name == "DuckDB":
            how += " (opened read-only, it would be read in place, at once)"
        lists = {"carries the rows of": facts.as_rows, "leaves behind": facts.left_behind}
        remarks = [f"{verb} {some(items, 20, 100)}" for verb, items in lists.items() if items]
        count = f"{plural(len(self.tables), 'table')} or {'view' if len(self.tables) == 1 else 'views'}"
        return "; ".join([f"{kind}, {count}, {size(self.size)}, {how}", *facts.remarks, *remarks])

    def pack(self, blobs: Blobs) -> ShareManifest:
        path, keys = self.fields["path"], known_keys()
        worker = Call(importlib.import_module, ("agentnb_worker.connections",))
        opening = pickle.dumps(Call(operator.methodcaller("connect", self._name, **self.fields), (worker,)))
        with _reading(self._name), Reader() as reader:
            refuse_key(self._name, key_in([opening], keys))
            refuse_key(self._name, self._file.key_in(reader) if self._file else None)
            if keys != self._lacks:
                refuse_key(self._name, copies.key_in_rows(self._rest, self._engine, keys))
                self._lacks = keys
            manifest = ShareManifest(put_chunks(blobs, opening))
            if self._is_in_place:
                manifest.in_place[path] = str(self._file.path)
            else:
                self._complete = self._complete or self._whole(reader)
                manifest.files[path] = put_all(blobs, chunks_of(self._complete))
        return manifest

    def _whole(self, reader: Reader) -> Path:
        """Return one file that has it all, and nothing else."""
        whole = self._rest
        if isinstance(self._file, Database):
            if not self._facts.as_rows:
                return self._file.rewritten(reader)
            whole = shutil.copyfile(self._file.rewritten(reader), self._rest.with_name("agentnb_merged"))
            with closing(self._connect(self._rest)) as rest, self._read(rest) as source:
                source.add_rows(whole, [])
        if not self._facts.has_remains:
            return whole
        self._engine.rewrite(whole, clean := Path(tempfile.mkdtemp(dir=whole.parent), "clean"))
        return clean


def _database_at(path: Path, reader: Reader) -> File:
    if is_log(path):
        raise Unreadable("it is a log. Share the result of a query on the log instead")
    if not path.stat().st_size:  # SQLite writes nothing until there is something to write
        return File(path)
    if (file := file_at(path, reader)).tables is None:
        raise Unreadable(f"{path.name} is encrypted or damaged. Share the result of a query instead")
    return file


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # the drivers and SQLAlchemy each have their own, and a view may run the user's code
        raise UsageError(f"Cannot share {name}: {one_line(error, 400).rstrip('.')}.") from None
