"""Copies a database with its journals, and recovers the copy as if its owner had crashed at that moment.

That takes no lock and writes nothing beside the original, so it works whoever has the database open, and however.
"""

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import xxhash

from agentnb.sharing.databases.duckdb import DuckDB
from agentnb.sharing.databases.engine import Engine, Table, Unreadable, beside, is_write_locked
from agentnb.sharing.databases.sqlite import SQLite
from agentnb.sharing.keys import Keys, key_in
from agentnb.sharing.wording import some
from agentnb.support.blobs import CHUNK_SIZE
from agentnb.support.lock_safe import Reader

ENGINES: tuple[Engine, ...] = (DuckDB(), SQLite())
PAUSE_SECONDS = 0.02


class Contents(NamedTuple):
    engine: Engine
    digest: str
    tables: list[Table]


def engine_of(path: Path) -> Engine | None:
    with path.open("rb") as file:
        header = file.read(20)
    return next((engine for engine in ENGINES if engine.recognises(header)), None)


def owner_of(path: Path, reader: Reader) -> Path | None:
    """Return the database whose journal or scratch space `path` is, if any."""
    for engine in ENGINES:
        for suffix in filter(path.name.endswith, engine.journals + engine.scratch):
            owner = Path(str(path).removesuffix(suffix))
            if owner.is_file() and os.access(owner, os.R_OK) and type(reader.call(engine_of, owner)) is type(engine):
                return owner
    return None


def is_in_use(path: Path, engine: Engine) -> bool:
    """Whether a writer has it open, or has left something in its journals."""
    if is_write_locked(path):
        return True
    return any(other.is_file() and other.stat().st_size for other in beside(path, engine.journals + engine.scratch))


def copy_committed(path: Path, engine: Engine, copy: Path, patience: float) -> Contents:
    """Write all that is committed to the single file `copy`, trying for `patience` seconds if it keeps changing."""
    deadline = time.monotonic() + patience
    while not _copy_files(path, engine, copy):
        try:
            _remove(copy, engine)
            engine.copy_under_lock(path, copy)
            break
        except Unreadable:
            if time.monotonic() > deadline:
                raise
            time.sleep(PAUSE_SECONDS)
    engine.recover(copy)
    return Contents(engine, digest_of(copy, engine), engine.tables(copy, count_rows=True))


def rewrite(copy: Path, contents: Contents, target: Path) -> str | None:
    """Write `copy` anew as `target`, and check that nothing changed. Failing that, copy its rows, and return why."""
    try:
        contents.engine.rewrite(copy, target)
        reason = None if digest_of(target, contents.engine) == contents.digest else "its content would change"
    except Unreadable as error:
        reason = str(error)
    if reason:
        _remove(target, contents.engine)
        if lost := contents.engine.copy_rows(copy, target):
            reason += f"; it also leaves behind {some(lost, 20, 100)}"
    return reason


def key_in_rows(copy: Path, engine: Engine, keys: Keys) -> str | None:
    """Search a database's rows for a key.

    The file's own bytes may be compressed, or have a page break in the middle of a key.
    """
    return key_in(engine.dump(copy, with_numbers=False), keys)


def digest_of(path: Path, engine: Engine) -> str:
    hasher = xxhash.xxh3_128(engine.name.encode())
    for text in engine.dump(path):
        hasher.update(text)
    return hasher.hexdigest()


def _copy_files(path: Path, engine: Engine, copy: Path) -> bool:
    """Return whether the copies are of one moment: the file did not change meanwhile, and its journals only grew.

    Their bytes are read again to tell. Their times are too coarse.
    """
    shutil.copyfile(path, copy)
    pairs = zip(beside(path, engine.journals), beside(copy, engine.journals), strict=True)
    journals = [(journal, copied) for journal, copied in pairs if journal.exists()]
    try:
        for journal, copied in journals:
            shutil.copyfile(journal, copied)
        return (
            not engine.is_unrecoverable(path)
            and _starts_with(path, copy)
            and path.stat().st_size == copy.stat().st_size
            and all(_starts_with(journal, copied) for journal, copied in journals)
        )
    except FileNotFoundError:  # a checkpoint or a commit has removed a journal
        return False


def _remove(copy: Path, engine: Engine) -> None:
    for part in beside(copy, ("", *engine.journals)):
        part.unlink(missing_ok=True)


def _starts_with(path: Path, start: Path) -> bool:
    with path.open("rb") as whole, start.open("rb") as part:
        return all(whole.read(len(chunk)) == chunk for chunk in iter(lambda: part.read(CHUNK_SIZE), b""))
