"""Finds the state that no snapshot can hold, so that it is named."""

import asyncio
import os
import re
import resource
import sys
import threading
import traceback
from typing import Any

from . import libraries, settings

# Their threads wait for work, and are started again when there is some.
POOLS = ("concurrent.futures", "joblib", "loky", "multiprocessing", "tqdm")

# Calls that change what their library offers no way to read back. Only the code's text tells of them.
UNREADABLE = re.compile(
    r"\b(add_type|addfont|atexit|copyreg|install_opener|register_(?:adapter|converter|dialect|error|extension_type"
    r"|namespace)|set_random_seed|set_start_method|setitimer|setprofile|setrlimit|setseed|settrace|signal\.alarm"
    r"|signal\.signal|tracemalloc\.start)\b"
)

DUCKDB_OBJECTS = """
    SELECT 'table ' || table_name FROM system.main.duckdb_tables()
    UNION ALL SELECT 'view ' || view_name FROM system.main.duckdb_views() WHERE NOT internal
    UNION ALL SELECT DISTINCT 'function ' || database_name || '.' || function_name FROM system.main.duckdb_functions()
    UNION ALL SELECT 'type ' || type_name FROM system.main.duckdb_types() WHERE NOT internal
    UNION ALL SELECT 'sequence ' || sequence_name FROM system.main.duckdb_sequences()
    UNION ALL SELECT 'schema ' || schema_name FROM system.main.duckdb_schemas() WHERE NOT internal
    UNION ALL SELECT 'database ' || database_name FROM system.main.duckdb_databases()
    UNION ALL SELECT 'variable ' || name FROM system.main.duckdb_variables()
    UNION ALL SELECT 'statement ' || name FROM system.main.duckdb_prepared_statements()
    UNION ALL SELECT 'setting ' || name || ' = ' || coalesce(value, '') FROM system.main.duckdb_settings()
"""


def threads() -> dict[str, str]:
    frames, found = sys._current_frames(), {}
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and (frame := frames.get(thread.ident or 0)):
            stack = [each.f_globals for each, _ in traceback.walk_stack(frame)]
            is_of_a_pool = any(str(namespace.get("__name__")).startswith(POOLS) for namespace in stack)
            if not is_of_a_pool or any(map(libraries.is_own_namespace, stack)):
                found[f"the thread {thread.name}"] = "a running thread cannot be kept"
    return found


def tasks() -> dict[str, str]:
    """Return the tasks that a cell with `await` left unfinished."""
    loop = sys.modules["IPython.core.async_helpers"]._asyncio_event_loop
    pending = asyncio.all_tasks(loop) if loop else ()
    return {f"the task {task.get_name()}": "a running task cannot be kept" for task in pending}


def unchecked_libraries() -> dict[str, str]:
    unknown = sorted({name.partition(".")[0] for name in libraries.imported} - settings.KNOWN)
    return {f"any settings made inside {', '.join(unknown)}": "they could not be checked"} if unknown else {}


def unreadable_settings(source: str) -> dict[str, str]:
    return {f"what {name} set": "it cannot be read back" for name in UNREADABLE.findall(source)}


class Children:
    """Tells cheaply whether the box may have had processes besides the worker. Only the kernel can list them."""

    def __init__(self, page_faults: int) -> None:
        self._page_faults = page_faults  # of the children that have ended

    def any_since_last_asked(self) -> bool:
        before, self._page_faults = self._page_faults, resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        if sys.platform == "linux":
            try:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return before != self._page_faults
        return True


class DuckDB:
    """What the connection behind `duckdb.sql` holds that a new one does not. No variable stands for it."""

    def __init__(self) -> None:
        self._new: set[tuple[str]] = set()
        self._seen: tuple[Any, int] | None = None
        self._held = ""
        self._zone: str | None = None

    def unkept(self) -> dict[str, str]:
        if not (duckdb := sys.modules.get("duckdb")):
            return {}
        try:
            self._look(duckdb)
        except duckdb.Error:
            self._seen, self._held = None, "it is in the middle of a result or a transaction"
        return {"DuckDB's default connection": self._held} if self._held else {}

    def _look(self, duckdb: Any) -> None:
        """Read the connection's catalog. That is slow, so it is skipped if the only transactions since were our own."""
        if self._zone != os.environ.get("TZ"):  # a connection keeps the zone that it was opened in
            self._zone, self._new, self._seen = os.environ.get("TZ"), set(), None
        connection = duckdb.default_connection()
        first, last = transaction_number(connection), transaction_number(connection)
        if (is_open := first == last) or self._seen != (connection, first - (last - first)):
            if not self._new:
                with duckdb.connect() as new:
                    self._new = set(new.sql(DUCKDB_OBJECTS).fetchall())
            held = sorted(name for (name,) in set(connection.sql(DUCKDB_OBJECTS).fetchall()) - self._new)
            held += ["an open transaction"] if is_open else []
            self._held = f"it holds {', '.join(held)}" if held else ""
            last = transaction_number(connection)
        self._seen = None if is_open else (connection, last)


def transaction_number(connection: Any) -> int:
    return int(connection.sql("SELECT txid_current()").fetchall()[0][0])
