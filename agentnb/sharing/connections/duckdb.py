"""Reads an open DuckDB connection.

Committed rows come through a cursor, which is a connection of its own. Only the owner's sees temporary objects.
"""

import re
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from agentnb.sandbox.worker.connections import MOST_UNREAD, is_in_transaction, result_set_aside
from agentnb.sharing.connections.source import Facts, refuse_if_large
from agentnb.sharing.databases.duckdb import SCHEMAS, create_schema, label_of
from agentnb.sharing.databases.engine import Table, Unreadable, literal, quoted
from agentnb.sharing.files import LARGEST_DATABASE

ROWS_AT_A_TIME = 983_040  # whole row groups
SETTINGS = """
    SELECT name, value FROM duckdb_settings() WHERE name IN ('TimeZone', 'Calendar', 'default_collation',
        'default_null_order', 'default_order', 'ieee_floating_point_ops', 'integer_division') ORDER BY name
"""
RELATIONS = f"""
    SELECT database_name, path, table_name, sql, temporary FROM (
        SELECT database_name, schema_oid, table_name, NULL AS sql, temporary FROM duckdb_tables()
        UNION ALL SELECT database_name, schema_oid, view_name, sql, temporary FROM duckdb_views() WHERE NOT internal
    ) JOIN {SCHEMAS} USING (database_name, schema_oid)
    WHERE list_contains($databases, database_name) ORDER BY 1, 2, 3
"""
MACROS = """
    SELECT schema_name, function_name, function_type, list((parameters, parameter_types, macro_definition))
    FROM duckdb_functions() WHERE database_name = ? AND macro_definition NOT NULL
    GROUP BY ALL ORDER BY min(function_oid)
"""
IN_MEMORY = "SELECT memory_usage_bytes + temporary_storage_bytes FROM duckdb_memory() WHERE tag = 'IN_MEMORY_TABLE'"
REGISTERED_FRAME = re.compile(r"AS SELECT \* FROM (pandas|python_\w+)_scan\(\) AS \w+;$")
NOT_IN_ARROW = re.compile(r"\b(U?HUGEINT|BIT|TIME WITH TIME ZONE|VARIANT)\b")


@contextmanager
def reading(connection: Any) -> Iterator["DuckDBSource"]:
    with result_set_aside(connection) as unread, connection.cursor() as cursor:
        if unread == "dropped":
            warnings.warn(
                f"Sharing a connection has ended its last result, which had over {MOST_UNREAD:,} unread rows. "
                "Run that query again if you need them.",
                stacklevel=1,
            )
        yield DuckDBSource(connection, cursor)


class DuckDBSource:
    def __init__(self, owner: Any, cursor: Any) -> None:
        self._owner, self._cursor = owner, cursor
        self.facts = facts = Facts()
        self._copied = 0  # bytes of rows
        self._is_in_transaction = is_in_transaction(owner)
        [(self._database, schema)] = owner.sql("SELECT current_database(), current_schema()").fetchall()
        self._databases: list[str] = []
        for name, kind, path in owner.sql("SELECT database_name, type, path FROM duckdb_databases()").fetchall():
            if name == self._database and kind != "duckdb":
                raise Unreadable(f"it uses {name}, which is of the type {kind}. Share the result of a query")
            if name == self._database:
                self.file = Path(path).resolve() if path else None
            elif kind != "duckdb" or (path and not _is_small(Path(path))):
                facts.left_behind.append(f"the attached database {name}")
                continue
            self._databases += [] if name in ("temp", "system") else [name]
        with duckdb.connect() as new:
            usual = [setting for setting in new.sql(SETTINGS).fetchall() if setting[0] != "TimeZone"]
        settings = [setting for setting in owner.sql(SETTINGS).fetchall() if setting not in usual]
        facts.setup += [f"SET {name} = {literal(value)}" for name, value in settings]
        self._schema = self._path_to(schema)
        cursor.execute("; ".join([f"USE {quoted(self._database, *self._schema)}", *facts.setup]))
        facts.setup += [f"SET schema = {literal(schema)}"] if schema != "main" else []
        facts.setup += self._macros("temp")
        variables = owner.sql("SELECT name FROM duckdb_variables() ORDER BY name").fetchall()
        facts.left_behind += [f"the variable {name}" for (name,) in variables]
        facts.left_behind += ["what its open transaction has changed"] if self._is_in_transaction else []

    def write(self, target: Path) -> None:
        refuse_if_large(self._cursor.sql(IN_MEMORY).fetchall()[0][0])
        alias = f"agentnb_{secrets.token_hex(8)}"
        try:
            try:
                self._cursor.execute(f"ATTACH {literal(target)} AS {alias} (TYPE duckdb, READ_ONLY false)")
                self._cursor.execute(f"COPY FROM DATABASE {quoted(self._database)} TO {alias}")
            finally:
                self._cursor.execute(f"DETACH DATABASE IF EXISTS {alias}")
        except duckdb.Error:  # it may open no file, or has a table that refers to itself. Its rows can still go
            target.unlink(missing_ok=True)
            self.facts.setup += self._macros(self._database)
            self.facts.left_behind.append("its constraints and indexes")
        duckdb.connect(target).close()

    def add_rows(self, target: Path | None, present: list[Table]) -> None:
        usable = {table.name for table in present if not table.reads_outside}
        # The temporary ones come last, since they hide others of the same name.
        relations = self._cursor.sql(RELATIONS, params={"databases": self._databases}).fetchall()
        relations += self._owner.sql(RELATIONS, params={"databases": ["temp"]}).fetchall()
        taken = {table.name.lower() for table in present}
        for database, schema, name, definition, is_temporary in relations:
            place = self._schema if is_temporary else schema if database == self._database else [database]
            label = label_of(place, name)
            if database == self._database and label in usable:
                continue
            is_attached = not is_temporary and database != self._database
            if not target or (is_attached and (schema != ["main"] or label.lower() in taken)):
                self.facts.left_behind.append(".".join([database, *schema, name]) if schema != ["main"] else label)
            elif rows := self._select(quoted(database, *schema, name), definition, is_temporary):
                self._write_rows(*rows, target, place, name)
                self.facts.as_rows.append(label)
                if is_temporary and label.lower() in taken:
                    self.facts.left_behind.append(f"the {label} that the temporary one hides")
            else:
                self.facts.left_behind.append(f"the rows of the view {label}")

    def _path_to(self, schema: str) -> list[str]:
        """Find the names that lead to the schema that `current_schema` gives. It joins them, and quotes some."""
        query = f"SELECT path FROM {SCHEMAS} WHERE database_name = ? ORDER BY len(path)"
        paths = (path for (path,) in self._cursor.sql(query, params=[self._database]).fetchall())
        return next((path for path in paths if _bare(".".join(path)) == _bare(schema)), [schema])

    def _select(self, source: str, definition: str | None, is_temporary: bool) -> tuple[Any, Any] | None:
        """Return a relation's columns and its rows. None for a view that cannot be read, or not safely."""
        # A query that fails would abort the owner's transaction.
        is_safe = not (self._is_in_transaction and definition) or REGISTERED_FRAME.search(definition or "")
        for connection in [*([] if is_temporary else [self._cursor]), *([self._owner] if is_safe else [])]:
            with suppress(duckdb.CatalogException, duckdb.BinderException, duckdb.IOException):
                whole = _in_notebook(connection, f"FROM {source}", "")
                columns = list(zip(whole.columns, map(str, whole.types), strict=True))
                values = [quoted(name) + ("::VARCHAR" if NOT_IN_ARROW.search(kind) else "") for name, kind in columns]
                query = f"SELECT {', '.join(values)} FROM {source}"
                return columns, _in_notebook(connection, query, f".to_arrow_reader({ROWS_AT_A_TIME})")
        return None

    def _write_rows(
        self, columns: list[tuple[str, str]], batches: Any, target: Path, schema: list[str], name: str
    ) -> None:
        table = quoted(target.stem, *schema, name)
        with batches, duckdb.connect(target) as copy:
            for kind in "VIEW", "TABLE":
                with suppress(duckdb.CatalogException):  # it is of the other kind
                    copy.execute(f"DROP {kind} IF EXISTS {table}")
            create_schema(copy, target.stem, schema)
            copy.execute(f"CREATE TABLE {table} ({', '.join(f'{quoted(column)} {kind}' for column, kind in columns)})")
            for batch in batches:
                self._copied += batch.nbytes
                refuse_if_large(self._copied)
                copy.from_arrow(batch).query("agentnb_rows", f"INSERT INTO {table} FROM agentnb_rows")

    def _macros(self, database: str) -> list[str]:
        """Write the statements that define a database's macros. DuckDB does not tell their parameters' defaults."""
        statements = []
        for _, name, kind, overloads in self._owner.sql(MACROS, params=[database]).fetchall():
            forms = []
            for parameters, types, body in overloads:
                typed = (f"{quoted(each)} {type_ or ''}".strip() for each, type_ in zip(parameters, types, strict=True))
                forms.append(f"({', '.join(typed)}) AS {'TABLE ' if kind == 'table_macro' else ''}{body}")
            statements.append(f"CREATE TEMP MACRO {quoted(name)}{', '.join(forms)}")
        return statements


def _in_notebook(connection: Any, query: str, then: str) -> Any:
    """Make a relation as the notebook's own code would, since a view may find a frame there by its name."""
    given = {"agentnb_connection": connection, "agentnb_query": query}
    return eval(f"agentnb_connection.sql(agentnb_query){then}", vars(sys.modules["__main__"]), given)


def _bare(name: str) -> str:
    return name.replace('"', "").lower()


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= LARGEST_DATABASE
