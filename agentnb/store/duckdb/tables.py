"""The log's tables in DuckDB: making, attaching, filling and rewriting them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from agentnb.errors import LogError
from agentnb.store import schema
from agentnb.store.database import Row, RowsToErase
from agentnb.store.duckdb.blob_folder import sync_folder
from agentnb.store.duckdb.file_locks import beside, open_private

# A checkpoint writes the last row group anew, so its time and memory grow with that group. The default is 122,880.
ROW_GROUP_SIZE = 8192
CHARACTERS_A_ROW = 512
LOCKED = r"Could not set lock|used by another process"
CAUSES = {
    r"No space left|Disk quota|File too large": "The disk is full. Free some space and go on: nothing stored is lost.",
    r"Permission denied|Read-only file system": "It or its folder is read-only. Copy it somewhere that you can write.",
    r"not a valid DuckDB|[Cc]orrupt|checksum|Could not read enough|Serialization": (
        "The file is damaged, or is no log. Restore it from a copy, or choose another path."
    ),
    LOCKED: "A program other than agentnb has it open. Close that, and use log.sql to query the log.",
    r"file handle conflict": "A DuckDB connection of this process has it open. Close that, and use log.sql instead.",
}


def as_log_error(error: Exception, path: Path) -> LogError:
    said = str(getattr(error, "strerror", None) or error).splitlines()[0].rstrip(".")
    cause = next((f" {cause}" for pattern, cause in CAUSES.items() if re.search(pattern, said)), "")
    return LogError(f"Cannot use the log {path}.{cause} ({said})")


def connect() -> DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    # For JSON, zstd is smaller than the default for short text, and takes a sixth of the time to write.
    # Times and costs barely compress, and trying slows each checkpoint.
    connection.execute("SET zstd_min_string_length = 1; SET disabled_compression_methods = 'fsst,dict_fsst,alp,alprd'")
    # It would have the views' scans of the events share one copy, which takes longer than scanning again.
    connection.execute("SET disabled_optimizers = 'common_subplan'")
    return connection


def attach(connection: DuckDBPyConnection, path: Path, alias: str = "log", options: str = "") -> None:
    quoted = str(path).replace("'", "''")
    connection.execute(f"ATTACH '{quoted}' AS {alias} (TYPE duckdb, ROW_GROUP_SIZE {ROW_GROUP_SIZE}{options})")


def keep_wal_private(path: Path) -> None:
    """Make the write-ahead log before DuckDB does, by the umask. It removes the file at each checkpoint."""
    if os.name == "posix":
        os.close(open_private(f"{path}.wal", os.O_CREAT | os.O_RDONLY))


def format_of(connection: DuckDBPyConnection, path: Path) -> int:
    try:
        version: int = connection.execute(schema.FORMAT).fetchall()[0][0]
    except (duckdb.CatalogException, duckdb.BinderException):
        raise LogError(f"{path} is a DuckDB database, but not an agentnb log. Choose another path.") from None
    schema.refuse_newer(version, str(path))
    return version


def migrate(connection: DuckDBPyConnection, version: int, path: Path) -> None:
    schema.migrate(connection.execute, version, str(path))
    connection.execute("CHECKPOINT log")


@contextmanager
def drafted(connection: DuckDBPyConnection, path: Path, alias: str) -> Iterator[Path]:
    """Attach a new file beside `path`, to fill and then `move_in`, so that a crash never leaves half a log."""
    draft = beside(path, "new")
    for leftover in (draft, beside(draft, "wal")):
        leftover.unlink(missing_ok=True)
    attach(connection, draft, alias, ", BLOCK_SIZE 16384")  # small blocks keep a small log small
    try:
        draft.chmod(0o600)
        keep_wal_private(draft)
        yield draft
        connection.execute(f"CHECKPOINT {alias}")
    finally:
        connection.execute(f"DETACH {alias}")


def move_in(draft: Path, path: Path) -> None:
    for leftover in (beside(path, "wal"), beside(path, "tail")):
        with suppress(FileNotFoundError):
            os.truncate(leftover, 0)
    os.replace(draft, path)
    sync_folder(path.parent)


def create(connection: DuckDBPyConnection, path: Path) -> None:
    with drafted(connection, path, "log") as draft:
        schema.migrate(connection.execute, 0, str(path))
    move_in(draft, path)


def rewrite_without(connection: DuckDBPyConnection, path: Path, to_erase: RowsToErase) -> None:
    """Write the file anew, since deleted rows would stay in it. It is left detached."""
    with drafted(connection, path, "draft") as draft:
        connection.execute("COPY FROM DATABASE log TO draft (SCHEMA)")
        for (table,) in connection.execute("SHOW TABLES FROM log").fetchall():
            column, values = to_erase.get(table, ("NULL", ()))
            kept = f"WHERE NOT coalesce({column} = ANY(?), false)" if values else ""
            connection.execute(f"INSERT INTO draft.{table} FROM log.{table} {kept}", [list(values)] if values else [])
    connection.execute("CHECKPOINT log; DETACH log")
    move_in(draft, path)


@contextmanager
def transaction(connection: DuckDBPyConnection) -> Iterator[None]:
    connection.begin()
    try:
        yield
        connection.commit()
    except BaseException:
        with suppress(duckdb.Error):  # a failed commit has already rolled back
            connection.rollback()
        raise


def insert(connection: DuckDBPyConnection, table: str, rows: Sequence[Row]) -> None:
    if rows:
        with connection.appender(f"log.{table}") as appender:
            appender.append_rows(rows)


def insert_events(connection: DuckDBPyConnection, rows: Sequence[Row], contents: Mapping[str, str]) -> None:
    if contents:
        stored = set(connection.execute(schema.STORED_CONTENTS, [list(contents)]).fetchall())
        insert(connection, "contents", padded(content for content in contents.items() if content[:1] not in stored))
    insert(connection, "events", rows)


def padded(contents: Iterable[tuple[str, str]]) -> list[Row]:
    """Follow each large value with empty rows, as many as it is long.

    DuckDB compresses 2,048 rows together, however long they are. It writes the last such block anew at each checkpoint,
    and unpacks a whole one to read any row. The empty rows, which take next to no space, keep each block to a megabyte.
    """
    rows: list[Row] = []
    for digest, text in contents:
        rows += [(digest, text), *[(None, None)] * (len(text) // CHARACTERS_A_ROW)]
    return rows


def not_yet_stored(connection: DuckDBPyConnection, rows: list[Row]) -> list[Row]:
    """Pick the tail's rows that the table lacks. A crash may have come before the tail was emptied."""
    if not rows:
        return []
    query = """SELECT session_id, coalesce(max(position), -1) FROM log.sessions LEFT JOIN log.events USING (session_id)
        WHERE session_id = ANY(?) GROUP BY session_id"""
    last = dict(connection.execute(query, [list({row[0] for row in rows})]).fetchall())
    return [row for row in rows if row[0] in last and row[1] > last[row[0]]]
