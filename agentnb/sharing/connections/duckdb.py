"""Reads an open DuckDB connection.

Committed rows come through a cursor, which is a connection of its own. Only the owner's sees temporary objects.
"""

import json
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
from agentnb.sharing.connections import enums
from agentnb.sharing.connections.source import Facts, refuse_if_large
from agentnb.sharing.databases.duckdb_catalog import (
    SCHEMAS,
    create_schema,
    define_again,
    label_of,
    plan_query,
    triggers,
)
from agentnb.sharing.databases.engine import Table, Unreadable, literal, quoted
from agentnb.sharing.files import LARGEST_DATABASE

ROWS_AT_A_TIME = 983_040  # whole row groups
SETTINGS = """
    SELECT name, value FROM duckdb_settings() WHERE name IN ('TimeZone', 'Calendar', 'default_collation',
        'default_null_order', 'default_order', 'ieee_floating_point_ops', 'integer_division') ORDER BY name
"""
# `current_database` is spelled as the search path has it.
CURRENT = """
    SELECT database_name, current_setting('search_path') FROM duckdb_databases()
    WHERE lower(database_name) = lower(current_database())
"""
RELATIONS = f"""
    SELECT database_name, path, table_name, sql, temporary FROM (
        SELECT database_name, schema_oid, table_name, NULL AS sql, temporary FROM duckdb_tables()
        UNION ALL SELECT database_name, schema_oid, view_name, sql, temporary FROM duckdb_views() WHERE NOT internal
    ) JOIN {SCHEMAS} USING (database_name, schema_oid)
    WHERE list_contains($databases, database_name) ORDER BY 1, 2, 3
"""
TEMPORARY_MACROS = """
    SELECT function_name, function_type, list((parameters, parameter_types, macro_definition))
    FROM duckdb_functions() WHERE database_name = 'temp' AND macro_definition NOT NULL
    GROUP BY ALL ORDER BY min(function_oid)
"""
IN_MEMORY = "SELECT memory_usage_bytes + temporary_storage_bytes FROM duckdb_memory() WHERE tag = 'IN_MEMORY_TABLE'"
REGISTERED_FRAME = re.compile(r"AS SELECT \* FROM (pandas|python_\w+)_scan\(\) AS \w+;$")
NAME = r'(?:"[^"]*")+|[^.,"]+'  # a part of an entry of the search path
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
        [(self._database, search_path)] = owner.sql(CURRENT).fetchall()
        facts.advice.append(f"The copy has another name, so write a table's name without `{self._database}.`.")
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
        steps = [f"USE {quoted(self._database)}", f"SET search_path = {literal(search_path)}"]
        cursor.execute("; ".join([*steps[: 2 if search_path else 1], *facts.setup]))
        self._search_path = self._entries_of(search_path or "main")
        self._schema = self._search_path[0][1]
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
            self._write_piecemeal(target)
        self.facts.left_behind += [label for label, _ in triggers(self._cursor, self._database)]
        duckdb.connect(target).close()

    def add_rows(self, target: Path | None, present: list[Table]) -> None:
        usable = {table.name for table in present if not table.reads_outside}
        # The temporary ones come last, since they hide others of the same name.
        relations = self._cursor.sql(RELATIONS, params={"databases": self._databases}).fetchall()
        relations += self._owner.sql(RELATIONS, params={"databases": ["temp"]}).fetchall()
        taken = {table.name.lower() for table in present}
        views, attached = [], set()
        for database, schema, name, definition, is_temporary in relations:
            place = self._schema if is_temporary else schema if database == self._database else [database]
            label = label_of(place, name)
            if database == self._database and label in usable:
                continue
            is_attached = not is_temporary and database != self._database
            if not target or (is_attached and (schema != ["main"] or label.lower() in taken)):
                self.facts.left_behind.append(".".join([database, *schema, name]) if schema != ["main"] else label)
            elif rows := self._select([database, *schema, name], definition, is_temporary):
                self._write_rows(*rows, target, place, name)
                self.facts.as_rows.append(label)
                self.facts.has_remains |= label.lower() in taken
                views += [[*place, name]] if definition else []
                attached |= {database} if is_attached else set()
                if is_temporary and label.lower() in taken:
                    self.facts.left_behind.append(f"the {label} that the temporary one hides")
            else:
                self.facts.left_behind.append(f"the rows of the view {label}")
        if target:
            enums.leave_unused_labels(target, views, self._declared_enums(), self.facts)
        self.facts.setup += [*self._search_path_in_copy(attached), *self._temporary_macros()]

    def _write_piecemeal(self, target: Path) -> None:
        relations = self._cursor.sql(RELATIONS, params={"databases": [self._database]}).fetchall()
        for database, schema, name, definition, _ in relations:
            if not definition and (rows := self._select([database, *schema, name], None, False)):
                self._write_rows(*rows, target, schema, name)
        with duckdb.connect(target, config={"enable_external_access": False}) as copy:
            lost = define_again(self._cursor, self._database, copy)
        # A view that is lost here goes as its rows.
        self.facts.left_behind += ["its constraints and indexes", *(x for x in lost if not x.startswith("the view "))]

    def _entries_of(self, search_path: str) -> list[tuple[str, list[str]]]:
        """Find the database and the schema that each entry of a search path names, spelled as they were made."""
        known: dict[tuple[str, ...], tuple[str, list[str]]] = {}
        for database, path in self._owner.sql(f"SELECT database_name, path FROM {SCHEMAS}").fetchall():
            for names in [[database, *path], path] if database == self._database else [[database, *path]]:
                known[tuple(map(str.lower, names))] = database, path
        entries = []
        for entry in re.findall(rf"(?:{NAME}|\.)+", search_path):
            names = [name[1:-1].replace('""', '"') if name[0] == '"' else name for name in re.findall(NAME, entry)]
            entries.append(known.get(tuple(map(str.lower, names)), (self._database, names)))
        return entries

    def _search_path_in_copy(self, attached: set[str]) -> list[str]:
        """Write the statement that sets it, if any. The `attached` databases are schemas there."""
        schemas = []
        for database, schema in self._search_path:
            if database == self._database or (database in attached and schema == ["main"]):
                schemas.append(quoted(*schema) if database == self._database else quoted(database))
            elif database not in ("temp", "system"):
                self.facts.left_behind.append(f"the search path's {'.'.join([database, *schema])}")
        return [] if schemas == [quoted("main")] else [f"SET search_path = {literal(','.join(schemas))}"]

    def _declared_enums(self) -> list[tuple[str | None, str]]:
        found = self._cursor.sql(enums.DECLARED, params={"databases": self._databases}).fetchall()
        return [*found, *self._owner.sql(enums.DECLARED, params={"databases": ["temp"]}).fetchall()]

    def _select(self, path: list[str], definition: str | None, is_temporary: bool) -> tuple[Any, Any] | None:
        """Return a relation's columns and its rows. None for a view that cannot be read, or not safely."""
        source = quoted(*path)
        # A query that fails would abort the owner's transaction.
        is_safe = not (self._is_in_transaction and definition) or REGISTERED_FRAME.search(definition or "")
        for connection in [*([] if is_temporary else [self._cursor]), *([self._owner] if is_safe else [])]:
            with suppress(duckdb.CatalogException, duckdb.BinderException, duckdb.IOException):
                whole = _in_notebook(connection, f"FROM {source}", "")
                columns = list(zip(whole.columns, map(str, whole.types), strict=True))
                values = [quoted(name) + ("::VARCHAR" if NOT_IN_ARROW.search(kind) else "") for name, kind in columns]
                query = f"SELECT {', '.join(values)} FROM {source}"
                columns = self._collated(connection, path, columns)
                return columns, _in_notebook(connection, query, f".to_arrow_reader({ROWS_AT_A_TIME})")
        return None

    def _collated(self, connection: Any, path: list[str], columns: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Add their collations to the columns' types. Only a plan tells them, and this one is reduced to its types."""
        [(text,)] = _in_notebook(connection, plan_query(f"FROM {quoted(*path)} LIMIT 0"), ".fetchall()")
        if not (types := json.loads(text).get("plans", [{}])[0].get("return_types")):
            self.facts.left_behind.append(f"any collations of {path[-1]}")
            return columns
        collated = []
        for (name, kind), tree in zip(columns, types, strict=True):
            if collation := (tree.get("type_info") or {}).get("collation"):
                kind += f" COLLATE {quoted(*collation.split('.'))}"
            elif '"collation": ' in json.dumps(tree):  # a table cannot declare one inside a list or a struct
                self.facts.left_behind.append(f"the collation inside {path[-1]}.{name}")
            collated.append((name, kind))
        return collated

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

    def _temporary_macros(self) -> list[str]:
        """Write the statements that define them. DuckDB does not tell their parameters' defaults."""
        statements = []
        for name, kind, overloads in self._owner.sql(TEMPORARY_MACROS).fetchall():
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


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= LARGEST_DATABASE
