"""Runs one query on PostgreSQL, under rules that the server itself enforces."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd
import psycopg

from agentnb.sharing.databases.engine import Table, quoted
from agentnb.sharing.wording import some
from agentnb.support.words import plural, size

MOST_BYTES = 1_000_000_000  # of one result, as Python holds it
GRACE_SECONDS = 2.0
# Each right that a read-only transaction does not stop, of any role that this one can become.
RIGHTS = r"""
    WITH mine AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER'))
    SELECT 1, CASE WHEN rolname = session_user THEN 'is a superuser' ELSE 'is a member of the superuser ' || rolname END
        FROM mine WHERE rolsuper AND (rolname = session_user
            OR NOT (SELECT rolsuper FROM mine WHERE rolname = session_user))
    UNION SELECT 2, 'is a member of ' || rolname FROM mine
        WHERE rolname ~ '^pg_((read|write)_server_files|execute_server_program|signal_.*)$'
    UNION SELECT 2, 'has the right of replication' FROM mine WHERE rolreplication
    UNION SELECT 2, 'may call ' || proname FROM pg_catalog.pg_proc, mine
        WHERE proname ~ ('^(pg_(read_file|read_binary_file|ls_dir|stat_file|file_.*|reload_conf|rotate_logfile|promote'
            '|switch_wal|create_restore_point|backup_start|wal_replay_.*|stat_reset.*)|lo_(im|ex)port|dblink.*)$')
        AND prolang IN (SELECT oid FROM pg_catalog.pg_language WHERE lanname IN ('internal', 'c'))
        AND proname !~ '^(pg_file_(write|rename|unlink|sync)_v1_0|dblink_fdw_validator)$'
        AND pg_catalog.has_function_privilege(mine.oid, pg_proc.oid, 'EXECUTE')
    ORDER BY 1, 2
"""
TABLES = """
    SELECT c.oid::regclass::text, array_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod)
        ORDER BY attnum), CASE WHEN reltuples > 0 THEN reltuples::bigint END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
        AND nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
        AND has_column_privilege(c.oid, attnum, 'SELECT')
    GROUP BY c.oid, reltuples ORDER BY NOT pg_table_is_visible(c.oid), 1
"""
# Any role may end its own sessions, which the user's are. The server cannot be told otherwise for one transaction.
SIGNALS = re.compile(r"pg_(terminate|cancel)_backend", re.IGNORECASE)
DTYPES = {"int2": "int64", "int4": "int64", "int8": "int64", "float4": "float64", "float8": "float64", "bool": "bool"}
NULLABLE = {"int64": "Int64", "bool": "boolean"}


class Unfit(Exception):
    """The role has rights that a read-only transaction does not stop. The message says which, and what to do."""


class Refused(Exception):
    """A query was not run, or was stopped."""


class Rows(NamedTuple):
    frame: pd.DataFrame
    cut_by: str | None  # the limit that the query's other rows are past


@contextmanager
def read_only(parameters: dict[str, str], timeout: float) -> Iterator[psycopg.Connection[Any]]:
    """Open a connection of its own, in a read-only transaction that is never committed. Raises `Unfit`."""
    defaults = {"connect_timeout": "10", "fallback_application_name": "agentnb"}
    with closing(psycopg.connect(**(defaults | parameters | {"client_encoding": "utf8"}))) as connection:  # type: ignore[arg-type]
        connection.read_only = True
        connection.execute("SELECT set_config('statement_timeout', %s, true)", [str(max(round(timeout * 1000), 1))])
        if rights := connection.execute(RIGHTS).fetchall():
            raise Unfit(_why_unfit([right for rank, right in rights if rank == rights[0][0]], connection.info))
        yield connection


def _why_unfit(rights: list[str], info: psycopg.ConnectionInfo) -> str:
    lines = [
        f"the role {info.user} {some(rights, 4, 100)}, so a read-only transaction would not keep the model's queries "
        "from acting on the server. Connect as a role that can only read:",
        "    CREATE ROLE agent_reader LOGIN PASSWORD '…';",
        f"    GRANT CONNECT ON DATABASE {quoted(info.dbname)} TO agent_reader;",
        "    GRANT SELECT ON ALL TABLES IN SCHEMA public TO agent_reader;",
    ]
    if functions := [right.removeprefix("may call ") for right in rights if right.startswith("may call ")]:
        lines.append(
            f"If every role may call them: REVOKE EXECUTE ON FUNCTION {functions[0]}(…) FROM PUBLIC; and so on."
        )
    return "\n".join(lines)


def tables(connection: psycopg.Connection[Any]) -> list[Table]:
    """List what the role can read, with the planner's estimates of the rows."""
    return [Table(*row) for row in connection.execute(TABLES)]


def run(parameters: dict[str, str], query: str, timeout: float, max_rows: int) -> Rows:
    """Run one statement that returns rows. Raises `Refused`, `Unfit` or the driver's errors."""
    if "\0" in query or SIGNALS.search(query):
        raise Refused("A query may hold no NUL character, and may not signal other sessions.")
    with read_only(parameters, timeout) as connection:
        columns = _columns_of(connection, query)
        # A function may catch the server's own timeout.
        watchdog = threading.Timer(timeout + GRACE_SECONDS, _terminate, [parameters, connection.info.backend_pid])
        watchdog.daemon = True
        watchdog.start()
        try:
            rows, cut_by = _fetch(connection, query, max_rows)
        except (psycopg.errors.QueryCanceled, psycopg.errors.AdminShutdown) as error:
            raise Refused(
                f"The query was stopped ({error.diag.message_primary}). Its limit is {timeout:g} s."
            ) from None
        finally:
            watchdog.cancel()
    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    series = {number: _series(column, columns[number][1]) for number, column in enumerate(values)}
    return Rows(pd.DataFrame(series).set_axis([name for name, _ in columns], axis="columns"), cut_by)


def _columns_of(connection: psycopg.Connection[Any], query: str) -> list[tuple[str, str]]:
    """Have the server prepare the statement, which refuses several, and return its columns' names and types."""
    result = connection.pgconn.prepare(b"", query.encode())
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
    result = connection.pgconn.describe_prepared(b"")
    if not result.nfields:
        raise Refused("The connection is read-only, and runs only a statement that returns rows.")
    types = (connection.adapters.types.get(result.ftype(number)) for number in range(result.nfields))
    return [
        ((result.fname(number) or b"").decode(), kind.name if kind and kind.oid == result.ftype(number) else "")
        for number, kind in enumerate(types)
    ]


def _fetch(connection: psycopg.Connection[Any], query: str, max_rows: int) -> tuple[list[Any], str | None]:
    rows: list[Any] = []
    room = MOST_BYTES
    chunk = 1000 if psycopg.capabilities.has_stream_chunked() else 1
    with closing(connection.cursor().stream(query.encode(), size=chunk)) as stream:  # type: ignore[type-var]
        for row in stream:
            room -= sum(map(sys.getsizeof, row))
            if len(rows) == max_rows or room < 0:
                return rows, size(MOST_BYTES) if room < 0 else plural(max_rows, "row")
            rows.append(row)
    return rows, None


def _terminate(parameters: dict[str, str], process: int) -> None:
    with suppress(psycopg.Error), closing(psycopg.connect(**parameters)) as connection:  # type: ignore[arg-type]
        connection.execute("SELECT pg_terminate_backend(%s)", [process])


def _series(values: tuple[Any, ...], kind: str) -> "pd.Series[Any]":
    """Make a column. A `numeric` one becomes floats, unless all its values are whole, which stay exact."""
    if kind == "numeric":
        numbers: list[Decimal] = [value for value in values if value is not None]
        if not all(number.as_tuple().exponent == 0 for number in numbers):
            return pd.Series(values, dtype="float64")
        values = tuple(None if value is None else int(value) for value in values)
        kind = "int8" if all(abs(number) < 2**63 for number in numbers) else "other"
    if dtype := DTYPES.get(kind):
        return pd.Series(values, dtype=NULLABLE.get(dtype, dtype) if None in values else dtype)
    return pd.Series(list(values), dtype=object).infer_objects()
