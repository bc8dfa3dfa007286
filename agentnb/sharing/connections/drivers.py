"""Recognises connections, and finds the driver's own inside SQLAlchemy's."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal

from agentnb.sharing.libraries import is_a

DRIVERS: dict[str, list[tuple[str, ...]]] = {
    "duckdb": [("duckdb", "DuckDBPyConnection")],
    "sqlite": [("sqlite3", "Connection")],
    "postgresql": [
        ("psycopg", "Connection", "AsyncConnection"),
        ("psycopg2.extensions", "connection"),
        ("agentnb.sharing.connections.servers", "Server"),
    ],
}


def dialect_of(value: Any) -> str | None:
    """Name the kind of database that `value` is a connection to, as SQLAlchemy does. None if it is no connection."""
    if interface_of(value) != "native":
        return str(value.dialect.name)
    return next((name for name, kinds in DRIVERS.items() if any(is_a(value, *kind) for kind in kinds)), None)


def interface_of(value: Any) -> Literal["native", "engine", "connection"]:
    if is_a(value, "sqlalchemy", "Engine"):
        return "engine"
    return "connection" if is_a(value, "sqlalchemy", "Connection") else "native"


@contextmanager
def driver_of(value: Any) -> Iterator[Any]:
    """Yield the driver's connection behind `value`. An engine lends one."""
    match interface_of(value):
        case "native":
            yield value
        case "connection" if not value.closed:
            yield _unwrapped(value.connection.dbapi_connection)
        case _ if is_a(pool := value.engine.pool, "sqlalchemy", "StaticPool", "SingletonThreadPool"):
            # These lend the same one to all, so giving it back would roll its owner's transaction back.
            yield _unwrapped(pool._do_get().get_connection())
        case _:
            with closing(value.engine.raw_connection()) as lent:
                yield _unwrapped(lent.dbapi_connection)


def _unwrapped(connection: Any) -> Any:
    """Take DuckDB's connection out of the wrapper that its SQLAlchemy dialect has."""
    inside = getattr(connection, "__dict__", {}).values()
    return next((each for each in inside if is_a(each, "duckdb", "DuckDBPyConnection")), connection)
