"""Users' queries: exactly one SELECT, over the views."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from agentnb.errors import UsageError
from agentnb.store.store import Store
from agentnb.support.interrupts import POLL_SECONDS, Job

if TYPE_CHECKING:
    from pandas import DataFrame

VIEWS = ("sessions", "events", "runs", "steps", "tool_calls", "scores")


def select(store: Store, query: str, parameters: Sequence[Any], frames: Mapping[str, Any]) -> "DataFrame":
    """Run a query. A frame may hide the view `scores`, since programs from before that view pass one by its name."""
    if taken := [name for name in frames if name.lower() in VIEWS and name.lower() != "scores"]:
        raise UsageError(f"{taken[0]} is one of the log's views. Pass the frame under another name.")
    # A cursor is a connection of its own, so nothing that a query sets or registers outlives it.
    with store.db.as_duckdb() as connection, connection.cursor() as cursor:
        if not cursor.execute("FROM duckdb_views() WHERE database_name = 'memory' AND view_name = 'runs'").fetchall():
            cursor.execute(Path(__file__).with_name("views.sql").read_text(encoding="utf-8"))
        cursor.execute(
            "SET python_enable_replacements = false; SET enable_progress_bar = false; TRUNCATE live_sessions"
        )
        cursor.execute("INSERT INTO live_sessions SELECT unnest(?::VARCHAR[])", [store.claims.live()])
        try:
            # A read-only transaction is not enough: `COMMIT; INSERT …` would leave it.
            statements = cursor.extract_statements(query)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                pivot = " A PIVOT is one if it lists its values: ON model IN ('a', 'b')."
                hint = pivot if "pivot" in query.lower() else ""
                raise UsageError(f"The log is read-only in SQL: give exactly one SELECT.{hint}")
            for name, frame in frames.items():
                cursor.register(name, frame)
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            return run_interruptibly(cursor, statements[0], parameters)
        except duckdb.CatalogException as error:
            raise UsageError(f"{str(error).splitlines()[0]} The views are {', '.join(VIEWS)}.") from None
        except duckdb.Error as error:
            raise UsageError(str(error)) from None


def run_interruptibly(
    cursor: duckdb.DuckDBPyConnection, query: duckdb.Statement, parameters: Sequence[Any]
) -> "DataFrame":
    """Run a query in a thread. Left to itself, DuckDB often ignores an interrupt until the end, with the log held."""
    job = Job(lambda: cursor.execute(query, parameters).df())
    try:
        job.start()
        while not job.wait(POLL_SECONDS):
            pass
    finally:
        while job.ident and not job.is_done:
            cursor.interrupt()
            job.wait(POLL_SECONDS)
    return job.result()
