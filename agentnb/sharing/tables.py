"""Recognises the libraries' tables, and writes small ones out."""

import operator
import warnings
from typing import Any

from agentnb.sandbox.worker.tables import obstacle_to_arrow
from agentnb.sharing.libraries import is_a


def is_table(value: Any) -> bool:
    return (
        is_a(value, "pandas", "DataFrame", "Series")
        or is_a(value, "polars", "DataFrame", "Series", "LazyFrame")
        or is_a(value, "pyarrow", "Table", "RecordBatch", "RecordBatchReader")
        or is_relation(value)
        or (is_a(value, "duckdb", "DuckDBPyConnection") and value.description is not None)  # as `execute` returns it
    )


def is_relation(value: Any) -> bool:
    return is_a(value, "duckdb", "DuckDBPyRelation")


def computed(table: Any) -> tuple[Any, Any]:
    """Run a query or read a stream, once. Returns its rows, and a value of its own type that holds them.

    A stream stays a table, so that it can be read again.
    """
    if is_a(table, "polars", "LazyFrame"):
        return (rows := table.collect()), rows.lazy()
    if is_relation(table):
        return (rows := table.to_arrow_table()), Relation(rows)
    if is_a(table, "pyarrow", "RecordBatchReader"):
        table = table.read_all()
    elif is_a(table, "duckdb", "DuckDBPyConnection"):
        table = unread_rows(table)
    return table, table


def arrow_of(column: Any) -> Any:
    """Convert a polars series, or raise with the reason why it cannot be."""
    if obstacle := obstacle_to_arrow(column.name, column.dtype):
        raise TypeError(obstacle)
    return column.to_arrow()


def unread_rows(connection: Any) -> Any:
    """Fetch the rest of a DuckDB connection's result, as an Arrow table."""
    with warnings.catch_warnings(action="ignore"):  # that a relation would have been faster
        return connection.to_arrow_table()


class Relation:
    """Unpickles as a DuckDB relation over an Arrow table."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __reduce__(self) -> Any:
        import duckdb

        return operator.methodcaller("from_arrow", self.rows), (duckdb,)  # by its public name


def csv_within(rows: Any, limit: int) -> str | None:
    """Write a table as CSV, unless that takes more than `limit` characters. A large one is not written to find out."""
    height, width = (*rows.shape, 1)[:2]
    if height * max(width, 1) > limit:
        return None
    text = _csv(rows)
    return text if len(text) <= limit else None


def _csv(rows: Any) -> str:
    import pandas as pd

    if isinstance(rows, pd.DataFrame | pd.Series):
        return str(rows.to_csv())
    if is_a(rows, "polars", "DataFrame", "Series"):
        rows = rows.to_frame() if is_a(rows, "polars", "Series") else rows
        names, columns = rows.columns, [column.to_list() for column in rows.get_columns()]
    else:
        names, columns = rows.column_names, [column.to_pylist() for column in rows.columns]
    # The libraries' own writers refuse nested columns.
    return pd.DataFrame(dict(enumerate(columns)), dtype=object).to_csv(header=names, index=False)
