"""Connections to the copies of the user's databases. A snapshot has the file, and opens it again."""

import importlib
import os
import sqlite3
import sys
import warnings
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal
from urllib.parse import quote

from . import paths

Unread = Literal["none", "kept", "dropped"]

MOST_UNREAD = 100_000  # rows
DRIVERS = {"duckdb": "duckdb", "sqlite": "sqlite3"}
# What a connection has that its file does not.
HELD = {
    "duckdb": """
        SELECT 'the temporary table ' || table_name FROM system.main.duckdb_tables() WHERE temporary
        UNION ALL SELECT 'the view ' || view_name FROM system.main.duckdb_views() WHERE temporary AND NOT internal
        UNION ALL SELECT DISTINCT 'the function ' || function_name FROM system.main.duckdb_functions()
            WHERE database_name IN ('temp', 'system')
        UNION ALL SELECT 'the type ' || type_name FROM system.main.duckdb_types() WHERE database_name = 'temp'
        UNION ALL SELECT 'the sequence ' || sequence_name FROM system.main.duckdb_sequences() WHERE temporary
        UNION ALL SELECT 'the database ' || database_name FROM system.main.duckdb_databases()
        UNION ALL SELECT 'the variable ' || name FROM system.main.duckdb_variables()
        UNION ALL SELECT 'the statement ' || name FROM system.main.duckdb_prepared_statements()
        UNION ALL SELECT 'the setting ' || name || ' = ' || coalesce(value, '') FROM system.main.duckdb_settings()
    """,
    "sqlite": """
        SELECT 'the temporary ' || type || ' ' || name FROM sqlite_temp_master
        UNION ALL SELECT 'the database ' || name FROM pragma_database_list WHERE name != 'temp'
        UNION ALL SELECT 'the function ' || name FROM pragma_function_list WHERE NOT builtin
        UNION ALL SELECT 'the collation ' || name FROM pragma_collation_list
        UNION ALL SELECT 'the setting foreign_keys = ' || foreign_keys FROM pragma_foreign_keys
    """,
}

recipes: dict[int, tuple[Any, tuple[Any, ...]]] = {}  # what each of these objects pickles as, by its id
_copies: list["Copy"] = []


class Copy:
    """One shared database, open through its driver or through SQLAlchemy."""

    def __init__(self, name: str, engine: str, path: str, interface: str, setup: Sequence[str]) -> None:
        self.name, self.path = name, path
        self.arguments = name, engine, path, interface, setup
        self._engine, self._setup, self._interface = engine, setup, interface
        self._drivers: list[tuple[Any, set[str]]] = []  # each with what it held when it was new
        file = os.path.join(paths.folders[paths.WORKSPACE], path)
        self.value = open_database(engine, file, interface, os.path.islink(file), self._prepare)

    def _prepare(self, driver: Any, *_: Any) -> None:
        for statement in self._setup:
            with suppress(Exception):  # a macro that needs something which stayed behind
                driver.execute(statement)
        self._drivers.append((driver, self._held_by(driver) or set()))

    def look(self) -> list[str]:
        """Bring its recipe up to date, and list what it holds that a restore would not."""
        now = [(self._held_by(driver), new) for driver, new in self._drivers]
        is_closed = now[0][0] is None if self._interface == "native" else getattr(self.value, "closed", False)
        recipes[id(self.value)] = connect_and_close if is_closed else connect, self.arguments
        return sorted({each for held, new in now for each in (held or set()) - new})

    def close(self) -> None:
        for driver, _ in self._drivers:
            with suppress(Exception):
                driver.close()

    def _held_by(self, driver: Any) -> set[str] | None:
        """Return what a connection holds besides its file, or None if it is closed."""
        if self._engine == "sqlite":
            try:
                with plain_cursor(driver) as cursor:
                    held = {each for (each,) in cursor.execute(HELD["sqlite"])}
            except sqlite3.ProgrammingError:
                return None
            states = {"an open transaction": driver.in_transaction, "a row_factory": driver.row_factory}
        else:
            import duckdb

            try:
                with result_set_aside(driver) as unread:
                    held = {each for (each,) in driver.sql(HELD["duckdb"]).fetchall()}
                    states = {"an open transaction": is_in_transaction(driver), "unread rows": unread == "kept"}
                    states["its unread rows, which were too many and are gone already"] = unread == "dropped"
            except duckdb.ConnectionException:
                return None
            except duckdb.Error:
                return {"a result or a transaction that has failed"}
        return held | {state for state, applies in states.items() if applies}


def open_database(engine: str, file: str, interface: str, read_only: bool, prepare: Any) -> Any:
    target, options = driver_arguments(engine, file, read_only)
    if interface == "native":
        prepare(connection := importlib.import_module(DRIVERS[engine]).connect(target, **options))
        return connection
    import sqlalchemy

    opened = sqlalchemy.create_engine(sqlalchemy_url(engine, target, options), connect_args=options)
    sqlalchemy.event.listen(opened, "connect", prepare)
    return opened if interface == "engine" else opened.connect()


def driver_arguments(engine: str, file: str, read_only: bool) -> tuple[str, dict[str, Any]]:
    """Return the arguments of the driver's `connect`."""
    if not read_only:
        return file, {}
    return (file, {"read_only": True}) if engine == "duckdb" else (f"file:{quote(file)}?mode=ro", {"uri": True})


def sqlalchemy_url(engine: str, target: str, options: dict[str, Any]) -> str:
    return f"{engine}:///{target}&uri=true" if options.get("uri") else f"{engine}:///{target}"


def connect(name: str, engine: str, path: str, interface: str, setup: Sequence[str]) -> Any:
    """Open the database at `path` in the workspace."""
    _copies.append(copy := Copy(name, engine, path, interface, setup))
    recipes[id(copy.value)] = connect, copy.arguments
    return copy.value


def connect_and_close(*arguments: Any) -> Any:
    (connection := connect(*arguments)).close()
    return connection


def close_those_to(files: Collection[str]) -> None:
    """Close the connections to files that a share is about to replace."""
    for copy in [copy for copy in _copies if copy.path in files]:
        copy.close()
        _copies.remove(copy)
        del recipes[id(copy.value)]


def unkept() -> dict[str, str]:
    """Name what the connections hold besides their files. This comes before they are pickled."""
    held = {copy.name: copy.look() for copy in _copies}
    return {f"a part of {name}": f"only its file is kept, not {', '.join(each)}" for name, each in held.items() if each}


def keep_relation(value: Any) -> None:
    """Have a DuckDB relation that arrives pickle as its rows. Any other depends on a connection, and cannot be kept."""
    if (duckdb := sys.modules.get("duckdb")) and isinstance(value, duckdb.DuckDBPyRelation):
        _pickle_as_rows(value, value.to_arrow_table())


def relation(rows: Any) -> Any:
    import duckdb

    _pickle_as_rows(value := duckdb.from_arrow(rows), rows)
    return value


def _pickle_as_rows(value: Any, rows: Any) -> None:
    recipes[id(value)] = relation, (rows,)
    weakref.finalize(value, recipes.pop, id(value))


@contextmanager
def plain_cursor(connection: sqlite3.Connection) -> Iterator[sqlite3.Cursor]:
    """Yield a cursor that gives tuples and `str`, whatever the connection's factories are."""
    factory, connection.text_factory = connection.text_factory, str
    try:
        with closing(sqlite3.Cursor(connection)) as cursor:
            yield cursor
    finally:
        connection.text_factory = factory


def is_in_transaction(connection: Any) -> bool:
    first, second = (connection.sql("SELECT txid_current()").fetchall() for _ in range(2))
    return bool(first == second)


@contextmanager
def result_set_aside(connection: Any) -> Iterator[Unread]:
    """Free a DuckDB connection of an unfinished result for the block, and yield what becomes of its other rows.

    `execute(…).fetchone()` leaves one, and DuckDB then refuses other work. The rows can still be fetched afterwards,
    unless there are too many to hold.
    """
    import duckdb

    rows = []
    try:
        connection.sql("SELECT 1").fetchall()
    except duckdb.ResourceInUseException:
        columns = [(name.replace('"', '""'), kind) for name, kind, *_ in connection.description]
        rows = connection.fetchmany(MOST_UNREAD + 1)  # Arrow's reader would run the query to its end first
        connection.abort()
    try:
        yield "dropped" if len(rows) > MOST_UNREAD else "kept" if rows else "none"
    finally:
        if 0 < len(rows) <= MOST_UNREAD:
            values = ", ".join(f'unnest(?::{kind}[]) AS "{name}"' for name, kind in columns)
            try:
                connection.execute(f"SELECT {values}", [list(column) for column in zip(*rows, strict=True)])
            except duckdb.Error:  # a type that cannot be a parameter, such as a tuple
                warnings.warn("A connection's unread rows could not be put back. Run its query again.", stacklevel=1)
