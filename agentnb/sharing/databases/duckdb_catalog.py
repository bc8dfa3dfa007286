"""Reads what a DuckDB database defines, and defines it again in another."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agentnb.sharing.databases.engine import Unreadable, literal, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Each schema with the names that lead to it, since one may lie in another. DuckDB's own lists give only the last.
SCHEMAS = """(
    WITH RECURSIVE nested(database_name, schema_oid, path) AS (
        SELECT database_name, oid, [schema_name] FROM duckdb_schemas() WHERE parent_schema_oid IS NULL
        UNION ALL SELECT nested.database_name, oid, list_append(path, schema_name)
            FROM duckdb_schemas() JOIN nested ON parent_schema_oid = schema_oid
    ) FROM nested
)"""
# These tell how a definition came about, and may differ between equal databases.
INCIDENTAL = {"query_location", "query_location_length", "dependencies", "usage_count"}
REFERRED_TO = "FK_TYPE_PRIMARY_KEY_TABLE"
KINDS = {
    "TYPE_ENTRY": "TYPE",
    "SEQUENCE_ENTRY": "SEQUENCE",
    "MACRO_ENTRY": "MACRO",
    "TABLE_MACRO_ENTRY": "MACRO",
    "VIEW_ENTRY": "VIEW",
}
SEQUENCE = {"INCREMENT": "increment", "MINVALUE": "min_value", "MAXVALUE": "max_value", "START": "start_value"}


def definitions(connection: "DuckDBPyConnection", database: str) -> list[dict[str, Any]]:
    """Return all that a database defines but its triggers, as syntax trees.

    They come from the plan for copying it, which is not run. DuckDB's lists omit parts, such as a macro's defaults, and
    its export writes every row and refuses a table that refers to itself.
    """
    query = plan_query(f"COPY FROM DATABASE {quoted(database)} TO temp (SCHEMA)")
    [(text,)] = connection.execute(query).fetchall()
    plan = json.loads(text, object_hook=_essential)
    if plan["error"]:
        raise Unreadable(plan["error_message"])
    return list(plan["plans"][0]["info"].get("entries", []))


def triggers(connection: "DuckDBPyConnection", database: str) -> list[tuple[str, str]]:
    """Return a label and the statement for each. DuckDB copies none."""
    query = "SELECT 'the trigger ' || trigger_name, sql FROM duckdb_triggers() WHERE database_name = ? ORDER BY ALL"
    return connection.execute(query, [database]).fetchall()


def plan_query(statement: str) -> str:
    """Write the query that gives a statement's plan as JSON. It reports an error in that, and does not raise it."""
    return f"SELECT json_serialize_plan({literal(statement)}, optimize := true, skip_default := true)"


def define_again(source: "DuckDBPyConnection", database: str, target: "DuckDBPyConnection") -> list[str]:
    """Give a database that has the tables of another its schemas, types, sequences, macros and views too.

    Returns the names of those that it cannot have.
    """
    import duckdb

    [(home,)] = target.execute("SELECT current_database()").fetchall()
    waiting = []
    for entry in definitions(source, database):
        *schema, name = entry["qualified_name"]["path"][1:]
        create_schema(target, home, schema)
        if kind := KINDS.get(entry["type"]):
            creation = f"CREATE {kind} {quoted(home, *schema, name)} {_body(target, entry)}"
            statement = f"USE {quoted(home, *schema)}; {creation}"
            waiting.append((f"the {kind.lower()} {label_of(schema, name)}", statement))
    while True:  # DuckDB does not record all that they need of each other
        failed = []
        for label, statement in waiting:
            try:
                target.execute(statement)
            except duckdb.Error:
                failed.append((label, statement))
        if len(failed) == len(waiting):
            return sorted(label for label, _ in failed)
        waiting = failed


def label_of(schema: list[str], name: str) -> str:
    """Name a table as the model is told it."""
    return name if schema == ["main"] else ".".join([*schema, name])


def create_schema(connection: "DuckDBPyConnection", database: str, schema: list[str]) -> None:
    """Make a schema, with those that it lies in, unless it is there."""
    for depth in range(len(schema)):
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(database, *schema[: depth + 1])}")


def _essential(node: dict[str, Any]) -> dict[str, Any]:
    if "constraints" in node:  # a table notes the foreign keys that refer to it, and each copy notes them once more
        node["constraints"] = [each for each in node["constraints"] if each.get("fk_type") != REFERRED_TO]
    return {key: value for key, value in node.items() if key not in INCIDENTAL}


def _body(connection: "DuckDBPyConnection", entry: dict[str, Any]) -> str:
    """Write what follows the name in the statement that makes an entry."""
    match entry["type"]:
        case "TYPE_ENTRY":
            return f"AS {_type(connection, entry['logical_type'])}"
        case "SEQUENCE_ENTRY":
            numbers = (f"{word} {entry.get(field, 0)}" for word, field in SEQUENCE.items())
            return " ".join([*numbers, "CYCLE" if entry.get("cycle") else "NO CYCLE"])
        case "VIEW_ENTRY":
            columns = f"({', '.join(map(quoted, entry['aliases']))}) " if entry.get("aliases") else ""
            return f"{columns}AS {_query(connection, entry['query']['node'])}"
    forms = []
    for form in entry["function"], *entry.get("extra_functions", []):
        is_scalar = "expression" in form
        body = _expression(connection, form["expression"]) if is_scalar else _query(connection, form["query_node"])
        forms.append(f"({', '.join(_parameters(connection, form))}) AS {'' if is_scalar else 'TABLE '}({body})")
    return ", ".join(forms)


def _parameters(connection: "DuckDBPyConnection", form: dict[str, Any]) -> Iterator[str]:
    defaults = {pair["key"]: pair["value"] for pair in form.get("default_parameters", [])}
    for parameter, type_ in zip(form.get("parameters", []), form.get("types", []), strict=True):
        [name] = parameter["column_names"]
        declared = "" if type_["id"] == "UNKNOWN" else f" {_type(connection, type_)}"
        yield quoted(name) + declared + (f" := {_expression(connection, defaults[name])}" if name in defaults else "")


def _type(connection: "DuckDBPyConnection", type_: dict[str, Any]) -> str:
    column = {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": ["x"]}
    cast = {"class": "CAST", "type": "OPERATOR_CAST", "child": column, "cast_type": type_}
    return _expression(connection, cast).removeprefix("CAST(x AS ").removesuffix(")")


def _expression(connection: "DuckDBPyConnection", expression: dict[str, Any]) -> str:
    node = {"type": "SELECT_NODE", "cte_map": {}, "from_table": {"type": "EMPTY"}}
    node |= {"aggregate_handling": "STANDARD_HANDLING"}
    return _query(connection, node | {"select_list": [expression | {"alias": ""}]}).removeprefix("SELECT ")


def _query(connection: "DuckDBPyConnection", node: dict[str, Any]) -> str:
    tree = json.dumps({"statements": [{"node": node}]})
    return str(connection.execute("SELECT json_deserialize_sql(?)", [tree]).fetchall()[0][0])
