"""Recovers, reads and rewrites SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from agentnb.sharing.databases.engine import Table, Unreadable, beside, is_write_locked, quoted

ROWS_AT_A_TIME = 256
LOCK_SECONDS = 0.1
EXCLUSIVE_LOCK = 0x40000002  # the first of the bytes that are locked while the file itself is written
# The planner's statistics are left out: closing a connection may update them.
SCHEMA = "SELECT type, name, rootpage > 0, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_stat*' ORDER BY 2, 1"
COLUMNS = "SELECT name, type, hidden FROM pragma_table_xinfo(?, ?)"
COMPUTED = 2  # of a hidden column: on reading, perhaps by a function that only its owner has
# No pragma tells a column's collation, but a compound query compares by that of its first part.
COLLATION = "SELECT count(*) FROM (SELECT {} FROM {} WHERE 0 UNION VALUES ('a'), ('A'), ('b'), ('b '), ('b  '))"
COLLATIONS = {4: " COLLATE NOCASE", 3: " COLLATE RTRIM"}  # by how many of those values it tells apart


class SQLite:
    name = "SQLite"
    journals: tuple[str, ...] = ("-wal", "-journal")
    scratch: tuple[str, ...] = ("-shm",)

    def recognises(self, header: bytes) -> bool:
        return header.startswith(b"SQLite format 3\0")

    def is_unrecoverable(self, path: Path) -> bool:
        # With `journal_mode` MEMORY or OFF, a large transaction spills into the file.
        return is_write_locked(path, EXCLUSIVE_LOCK) and not any(map(Path.exists, beside(path, self.journals)))

    def recover(self, copy: Path) -> None:
        with _opened(copy, "mode=rw") as connection:
            connection.execute("PRAGMA journal_mode = DELETE")

    def copy_under_lock(self, path: Path, copy: Path) -> None:
        with _opened(path, "mode=ro") as source, _opened(copy, "mode=rwc") as target:
            # The read takes the lock, or gives up. Left to itself, the backup would wait for ever.
            source.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
            source.backup(target)

    def tables(self, path: Path, count_rows: bool) -> list[Table]:
        found = []
        with _opened(path) as connection:
            for kind, name, is_stored, _ in connection.execute(SCHEMA).fetchall():
                if kind in ("table", "view") and not name.startswith("sqlite_"):
                    try:
                        columns = connection.execute(COLUMNS, [name, "main"]).fetchall()
                        if not is_stored:
                            connection.execute(f"SELECT * FROM {quoted(name)} LIMIT 0")
                    except sqlite3.OperationalError:
                        if is_stored:
                            raise
                        found.append(Table(name, [], None, True))  # it needs a function or a module of its owner's
                        continue
                    count = f"SELECT count(*) FROM {quoted(name)} NOT INDEXED"
                    rows = connection.execute(count).fetchone()[0] if is_stored and count_rows else None
                    described = [f"{column} {type_}".strip() for column, type_, hidden in columns if hidden != 1]
                    found.append(Table(name, described, rows))
        return found

    def dump(self, path: Path, with_numbers: bool = True) -> Iterator[bytes]:
        with _opened(path) as connection:
            schema = connection.execute(SCHEMA).fetchall()
            versions = connection.execute("SELECT * FROM pragma_user_version, pragma_application_id").fetchall()
            yield ascii([versions, schema]).encode()
            # A virtual table's data is in ordinary tables.
            names = [name for kind, name, is_stored, _ in schema if kind == "table" and is_stored]
            stored = {name: _stored(connection, "main", name) for name in names}
            connection.text_factory = bytearray  # text need not be valid UTF-8, and must differ from a blob
            for name, columns in stored.items():
                yield ascii(name).encode()
                cursor = connection.execute(f"SELECT {', '.join(columns)} FROM {quoted(name)} NOT INDEXED")
                while rows := cursor.fetchmany(ROWS_AT_A_TIME):
                    yield repr(rows).encode()

    def rewrite(self, path: Path, target: Path) -> None:
        with _opened(path, "mode=rw") as connection:
            connection.execute("VACUUM INTO ?", [str(target)])

    def copy_rows(self, path: Path, target: Path) -> list[str]:
        with _opened(target, "mode=rwc") as connection:
            connection.execute("ATTACH ? AS shared", [f"{path.as_uri()}?mode=ro&immutable=1"])
            schema = connection.execute(SCHEMA.replace("FROM ", "FROM shared.")).fetchall()
            for kind, name, is_stored, sql in schema:
                if kind == "view":
                    connection.execute(sql)
                elif kind == "table" and is_stored and not name.startswith("sqlite_"):
                    values = ", ".join(_stored(connection, "shared", name))
                    columns = connection.execute(COLUMNS, [name, "shared"]).fetchall()
                    kept = [column for column in columns if column[2] != COMPUTED]
                    connection.execute(plain_table(connection, "shared", name, kept))
                    connection.execute(
                        f"INSERT INTO main.{quoted(name)} ({values}) "
                        f"SELECT {values} FROM shared.{quoted(name)} NOT INDEXED"
                    )
            connection.commit()
        return [f"the trigger {name}" for kind, name, _, _ in schema if kind == "trigger"]


def plain_table(reader: sqlite3.Connection | sqlite3.Cursor, database: str, name: str, columns: list[Any]) -> str:
    """Write the statement that makes a table with these of another's `COLUMNS`, and with their collations."""
    declared = []
    for column, type_, _ in columns:
        try:
            [(count,)] = reader.execute(COLLATION.format(quoted(column), quoted(database, name))).fetchall()
        except sqlite3.OperationalError:  # the collation is its owner's
            count = 0
        declared.append(f"{quoted(column)} {quoted(type_) if type_ else ''}{COLLATIONS.get(count, '')}")
    return f"CREATE TABLE main.{quoted(name)} ({', '.join(declared)})"


def rowid_of(reader: sqlite3.Connection | sqlite3.Cursor, database: str, name: str, columns: list[Any]) -> list[str]:
    """Return a name for a table's rowid that none of its `COLUMNS` hides, if it has a rowid."""
    free = sorted({"rowid", "_rowid_", "oid"} - {column.lower() for column, _, _ in columns})[:1]
    try:
        reader.execute(f"SELECT {''.join(free)} FROM {quoted(database, name)} LIMIT 0").fetchall()
    except sqlite3.OperationalError:
        return []
    return free


def _stored(connection: sqlite3.Connection, database: str, name: str) -> list[str]:
    """Name in SQL all that a table stores of a row."""
    columns = connection.execute(COLUMNS, [name, database]).fetchall()
    stored = [quoted(column) for column, _, hidden in columns if hidden != COMPUTED]
    return [*rowid_of(connection, database, name, columns), *stored]


@contextmanager
def _opened(path: Path, options: str = "mode=ro&immutable=1") -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{options}", LOCK_SECONDS, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise Unreadable(str(error)) from None
