"""Recovers, reads and rewrites DuckDB files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from agentnb.sharing.databases.duckdb_catalog import (
    SCHEMAS,
    create_schema,
    define_again,
    definitions,
    label_of,
    triggers,
)
from agentnb.sharing.databases.engine import Table, Unreadable, literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

ROWS_AT_A_TIME = 8192
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)|BOOLEAN|DATE|TIME[A-Z_ ]*")
BINARY = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?|FLOAT|DOUBLE")
TABLES = f"""
    SELECT path, table_name, list(column_name ORDER BY column_index), list(data_type ORDER BY column_index),
        table_oid IN (SELECT table_oid FROM duckdb_tables())
    FROM duckdb_columns() JOIN {SCHEMAS} USING (database_name, schema_oid)
    WHERE database_name = 'shared' GROUP BY path, table_name, table_oid ORDER BY 1, 2
"""


class DuckDB:
    name = "DuckDB"
    journals: tuple[str, ...] = (".wal", ".wal.checkpoint", ".wal.recovery")
    scratch: tuple[str, ...] = (".tmp",)

    def recognises(self, header: bytes) -> bool:
        # A version number follows, whose zeros tell it from a text about ducks.
        return header[8:12] == b"DUCK" and header[16:20] == bytes(4)

    def is_unrecoverable(self, path: Path) -> bool:
        return False  # it writes to free blocks, and switches to them with one write

    def recover(self, copy: Path) -> None:
        with _opened(copy, read_only=False) as connection:
            connection.execute("CHECKPOINT shared")

    def copy_under_lock(self, path: Path, copy: Path) -> None:
        raise Unreadable("it keeps changing, and DuckDB lets no second process read it. Pause what writes to it")

    def tables(self, path: Path, count_rows: bool) -> list[Table]:
        found = []
        with _opened(path) as connection:
            for schema, name, columns, types, is_stored in connection.execute(TABLES).fetchall():
                table = quoted("shared", *schema, name)
                count = f"SELECT count(*) FROM {table}"
                rows = connection.execute(count).fetchall()[0][0] if is_stored and count_rows else None
                described = [f"{column} {type_}" for column, type_ in zip(columns, types, strict=True)]
                reads_outside = not is_stored and not _binds(connection, table)
                # The types of such a view are those of what it once read, with all the labels of a frame's categories.
                found.append(
                    Table(label_of(schema, name), columns if reads_outside else described, rows, reads_outside)
                )
        return found

    def dump(self, path: Path, with_numbers: bool = True) -> Iterator[bytes]:
        with _opened(path) as connection:
            yield ascii(sorted(map(ascii, definitions(connection, "shared")))).encode()
            yield ascii(triggers(connection, "shared")).encode()
            for schema, name, columns, types, is_stored in connection.execute(TABLES).fetchall():
                if is_stored:
                    yield ascii([*schema, name]).encode()
                    table, typed = quoted("shared", *schema, name), list(zip(columns, types, strict=True))
                    no_text = BINARY if with_numbers else NUMBER
                    yield from _text(connection, table, [pair for pair in typed if not no_text.fullmatch(pair[1])])
                    if with_numbers:
                        yield from _digests(connection, table, [name for name, kind in typed if BINARY.fullmatch(kind)])

    def rewrite(self, path: Path, target: Path) -> None:
        with _opened(path, target=target) as connection:
            # One thread lays out equal data equally, so that the log stores it once.
            connection.execute("SET threads = 1; COPY FROM DATABASE shared TO target; CHECKPOINT target")

    def copy_rows(self, path: Path, target: Path) -> list[str]:
        with _opened(path, target=target) as connection:
            for schema, name, _, _, is_stored in connection.execute(TABLES).fetchall():
                if is_stored:
                    create_schema(connection, "target", schema)
                    table = quoted(*schema, name)
                    connection.execute(f"CREATE TABLE target.{table} AS FROM shared.{table}")
            lost = define_again(connection, "shared", connection.execute("USE target"))
            connection.execute("CHECKPOINT target")
            return lost + [label for label, _ in triggers(connection, "shared")]


def _text(connection: "DuckDBPyConnection", table: str, columns: list[tuple[str, str]]) -> Iterator[bytes]:
    if columns:
        rows = connection.sql(f"SELECT row({', '.join(_value(*column) for column in columns)})::VARCHAR FROM {table}")
        for batch in rows.to_arrow_reader(ROWS_AT_A_TIME):
            _, offsets, text = batch.column(0).buffers()
            yield text[: memoryview(offsets).cast("q")[len(batch)]].to_pybytes()


def _digests(connection: "DuckDBPyConnection", table: str, columns: list[str]) -> Iterator[bytes]:
    """Digest columns of numbers from their bytes, which is many times quicker than writing them as text."""
    if columns:
        values = ", ".join(f"coalesce({name}, 0), ({name} IS NULL)::UTINYINT" for name in map(quoted, columns))
        hashers = [xxhash.xxh3_128() for _ in range(2 * len(columns))]
        for batch in connection.sql(f"SELECT {values} FROM {table}").to_arrow_reader(ROWS_AT_A_TIME):
            for hasher, column in zip(hashers, batch.columns, strict=True):
                hasher.update(column.to_numpy())
        yield from (hasher.digest() for hasher in hashers)


def _binds(connection: "DuckDBPyConnection", view: str) -> bool:
    import duckdb

    try:
        return bool(connection.execute(f"DESCRIBE FROM {view}").fetchall())
    except duckdb.Error:
        return False


def _value(column: str, type_: str) -> str:
    """Return the SQL that gives a column's value.

    As plain text, a union or a variant would not show which of its types it holds.
    """
    return f"to_json({quoted(column)})" if "UNION(" in type_ or "VARIANT" in type_ else quoted(column)


@contextmanager
def _opened(path: Path, read_only: bool = True, target: Path | None = None) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    settings = """SET arrow_large_buffer_size = true; SET TimeZone = 'UTC'; SET enable_external_access = false;
        SET python_enable_replacements = false"""
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""}) as connection:
            connection.execute(f"ATTACH {literal(path)} AS shared (TYPE duckdb, READ_ONLY {read_only})")
            if target:
                connection.execute(f"ATTACH {literal(target)} AS target (TYPE duckdb)")
            connection.execute(settings)
            yield connection
    except (duckdb.Error, OSError) as error:  # the latter is how Arrow passes on DuckDB's errors
        raise Unreadable(str(error).splitlines()[0].replace(str(path), path.name)) from None
