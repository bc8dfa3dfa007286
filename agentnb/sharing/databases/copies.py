"""Copies a database with its journals, and recovers the copy as if its owner had crashed at that moment.

That takes no lock and writes nothing beside the original, so it works whoever has the database open, and however.
"""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

import xxhash

from agentnb.blobs import CHUNK_SIZE
from agentnb.sharing.databases.duckdb import DuckDB
from agentnb.sharing.databases.engine import Engine, Table, beside, is_write_locked
from agentnb.sharing.databases.sqlite import SQLite

ENGINES: tuple[Engine, ...] = (DuckDB(), SQLite())
PAUSES = (0.0, 0.01, 0.05, 0.2, 0.5, 1.0)  # seconds, before each attempt at a copy


class Contents(NamedTuple):
    engine: Engine
    digest: str
    tables: list[Table]


def engine_of(path: Path) -> Engine | None:
    with path.open("rb") as file:
        header = file.read(20)
    return next((engine for engine in ENGINES if engine.recognises(header)), None)


def is_in_use(path: Path, engine: Engine) -> bool:
    """Whether a writer has it open, or has left something in its journals."""
    if is_write_locked(path):
        return True
    return any(other.is_file() and other.stat().st_size for other in beside(path, engine.journals + engine.scratch))


def copy_committed(path: Path, engine: Engine, copy: Path) -> Contents:
    """Write all that is committed to the single file `copy`."""
    for pause in PAUSES:
        time.sleep(pause)
        if _copy_files(path, engine, copy):
            break
        for part in beside(copy, ("", *engine.journals)):
            part.unlink(missing_ok=True)
    else:
        engine.copy_under_lock(path, copy)
    engine.recover(copy)
    return Contents(engine, digest_of(copy, engine), engine.tables(copy, count_rows=True))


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


def _starts_with(path: Path, start: Path) -> bool:
    with path.open("rb") as whole, start.open("rb") as part:
        return all(whole.read(len(chunk)) == chunk for chunk in iter(lambda: part.read(CHUNK_SIZE), b""))
