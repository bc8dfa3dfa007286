"""Takes the labels that no row uses out of the views that go as their rows.

DuckDB reads a pandas category as an `ENUM` of all its labels, with those of the rows that a filter took out.
"""

import re
from collections import defaultdict
from pathlib import Path

import duckdb

from agentnb.sharing.connections.source import Facts
from agentnb.sharing.databases.duckdb_catalog import label_of
from agentnb.sharing.databases.engine import literal, quoted
from agentnb.sharing.wording import some
from agentnb.support.words import plural

LABEL = r"'(?:[^']|'')*'"
ENUM = re.compile(rf"ENUM\({LABEL}(?:, {LABEL})*\)")
# The tables' columns that have one, and the named types, for which there is no column.
DECLARED = """
    SELECT table_name || '.' || column_name, data_type FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
    WHERE list_contains($databases, database_name) AND contains(data_type, 'ENUM(')
    UNION ALL
    SELECT NULL, 'ENUM(' || array_to_string(['''' || replace(x, '''', '''''') || '''' FOR x IN labels], ', ') || ')'
    FROM duckdb_types() WHERE list_contains($databases, database_name) AND labels NOT NULL ORDER BY ALL
"""
# Every text in a column, however deep it lies.
TEXTS = """
    SELECT DISTINCT unnest([node.key, node.atom ->> '$'])
    FROM (SELECT DISTINCT to_json({}) AS tree FROM {}), json_tree(tree) AS node
"""


def leave_unused_labels(
    target: Path, views: list[list[str]], declared: list[tuple[str | None, str]], facts: Facts
) -> None:
    """Narrow the types of the tables that were made of `views`, and keep the order of their labels.

    Columns of one type compare by that order, and others as text. So a type keeps the labels that any of its columns
    uses, and stays whole if it is `declared`, since it then goes anyway.
    """
    whole = {enum for _, type_ in declared for enum in ENUM.findall(type_)}
    named = {type_ for column, type_ in declared if not column}
    unnamed = [column for column, type_ in declared if column and set(ENUM.findall(type_)) - named]
    facts.remarks += [f"carries every label, used or not, of {some(unnamed, 20, 100)}"] if unnamed else []
    if not views:
        return
    with duckdb.connect(target) as copy:
        used: dict[str, set[str]] = defaultdict(set)
        columns = []
        for path in views:
            table = quoted(target.stem, *path)
            for column, type_, *_ in copy.execute(f"DESCRIBE {table}").fetchall():
                if enums := set(ENUM.findall(type_)) - whole:
                    columns.append((path, column, type_, enums))
                    texts = copy.execute(TEXTS.format(quoted(column), table)).fetchall()
                    for enum in enums:
                        used[enum].update(literal(text) for (text,) in texts if text is not None)
        kept = {enum: [label for label in re.findall(LABEL, enum) if label in used[enum]] for enum in used}
        narrow = _types_of(kept, whole)
        for path, column, type_, enums in columns:
            if count := sum(len(re.findall(LABEL, enum)) - len(kept[enum]) for enum in enums):
                narrowed = ENUM.sub(lambda match: narrow.get(match[0], match[0]), type_)
                copy.execute(f"ALTER TABLE {quoted(target.stem, *path)} ALTER {quoted(column)} TYPE {narrowed}")
                facts.left_behind.append(f"{plural(count, 'unused label')} of {label_of(path[:-1], path[-1])}.{column}")
                facts.has_remains = True


def _types_of(kept: dict[str, list[str]], whole: set[str]) -> dict[str, str]:
    """Write each type with the labels that it keeps. A blank one parts two that would no longer compare as text."""
    types: dict[str, str] = {}
    for enum in sorted(kept, key=lambda enum: (enum != _enum(kept[enum]), enum)):  # those that lose nothing first
        labels = kept[enum]
        is_in_text_order = labels == sorted(labels, key=lambda label: label[1:-1])
        while not is_in_text_order and _enum(labels) in {*whole, *types.values()}:
            labels = [*labels, literal(" " * max(map(len, labels)))]
        types[enum] = _enum(labels)
    return types


def _enum(labels: list[str]) -> str:
    return f"ENUM({', '.join(labels)})" if labels else "VARCHAR"
