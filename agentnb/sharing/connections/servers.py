"""Offers a database server: the model gets its schema, and a tool that queries it from the kernel.

The log holds only a digest of its address. How to reach it is known to this process alone.
"""

import functools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agentnb.errors import ToolError, UsageError
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing.connections.drivers import dialect_of, driver_of, interface_of
from agentnb.sharing.file_summaries import database_details
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.offer import Offer
from agentnb.support.redaction import protect
from agentnb.support.runtime import Service

if TYPE_CHECKING:
    from agentnb.sharing.connections.postgresql import Rows

ADDRESS = ("user", "host", "port", "dbname")


class Servers(Service):
    """The servers that this process has been given, by their fingerprints."""

    is_inherited = True

    def __init__(self) -> None:
        self.known: dict[str, Server] = {}

    def after_fork(self, in_child: bool) -> None:
        for server in self.known.values() if in_child else ():
            if server._engine:  # or it would lend the parent's connections, and two processes would talk on each
                server._engine.dispose(close=False)


class Server:
    """A PostgreSQL engine or connection to share, with limits for each of the model's queries.

    timeout: in seconds.
    max_rows: a result is cut off after so many, and the model is told.
    """

    def __init__(self, connection: Any, *, timeout: float = 30, max_rows: int = 1_000_000) -> None:
        if (dialect := dialect_of(connection)) != "postgresql" or isinstance(connection, Server):
            raise UsageError(
                f"agentnb can enforce a read-only mode on PostgreSQL alone, not on {dialect}. Share the result of a "
                "query, or write a tool that uses an account which can only read."
                if dialect
                else f"Server takes a SQLAlchemy engine or a psycopg connection, not {type(connection).__name__}."
            )
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e6 and isinstance(max_rows, int) and max_rows > 0):
            raise UsageError("timeout is a positive number of seconds, and max_rows a positive whole number.")
        self.timeout, self.max_rows = timeout, max_rows
        self._engine = None if interface_of(connection) == "native" else connection.engine
        self._given = _parameters_in(self._engine.url) if self._engine else _parameters_of(connection)
        if interface_of(connection) == "connection" and not connection.closed and self._asks_engine:
            # It may be the only one that its engine has to lend.
            self._engine, self._given = None, _parameters_of(connection.connection.dbapi_connection)
        with self._errors_as(UsageError):  # it connects only if the engine's URL does not say where to
            given = self._given if self._given.keys() >= {"user", "host", "dbname"} else self._parameters()
        self.role, host, port, database = (given.get(part, "") for part in ADDRESS)
        self.address = f"{host or 'localhost'}:{port or 5432}/{database or self.role}"
        self.fingerprint = str(fingerprint([self.role, self.address, given.get("options"), float(timeout), max_rows]))
        Servers.get().known[self.fingerprint] = self

    def __repr__(self) -> str:
        return f"<Server {self.role}@{self.address}>"

    def __reduce__(self) -> Any:
        raise TypeError("a server's password stays in this process")

    def query(self, query: str) -> "Rows":
        """Run one statement. Raises `ToolError` for what the model can mend, and `UsageError` for an unfit role."""
        with self._errors_as(ToolError):
            rows: Rows = _postgresql().run(self._parameters(), query, self.timeout, self.max_rows)
        return rows

    def schema(self) -> list[str]:
        postgresql = _postgresql()
        with self._errors_as(UsageError), postgresql.read_only(self._parameters(), self.timeout) as connection:
            return database_details(postgresql.tables(connection), rows_are_estimates=True)

    @property
    def _asks_engine(self) -> bool:
        return bool(self._engine and self._engine.driver.startswith("psycopg") and not self._engine.dialect.is_async)

    def _parameters(self) -> dict[str, str]:
        """Find how to connect. An engine is asked each time, since it may add arguments or fetch a new password."""
        if self._asks_engine:
            with driver_of(self._engine) as connection:
                self._given = _parameters_of(connection)
        return self._given

    @contextmanager
    def _errors_as(self, kind: type[Exception]) -> Iterator[None]:
        """Raise the block's errors as `kind`, without the password and without the frames that hold it."""
        try:
            yield
            return
        except UsageError:
            raise
        except Exception as error:  # the drivers and SQLAlchemy each have their own
            kind = UsageError if isinstance(error, _postgresql().Unfit) else kind
            message = str(getattr(error, "orig", None) or error).strip()
        password = self._given.get("password")
        raise kind(message.replace(f":{password}@", ":[password removed]@") if password else message) from None


def offer(name: str, value: Any) -> Offer:
    with _sharing(name):
        server = value if isinstance(value, Server) else Server(value)
    caption = f"PostgreSQL at {server.address}, read-only; the model can read all that the role {server.role} can"

    @functools.cache
    def summarize() -> str:
        with _sharing(name):
            return "\n".join([caption, *server.schema()])

    return Offer(
        kind="server",
        name=name,
        fingerprint=server.fingerprint,
        describe=lambda: caption,
        pack=lambda blobs: ShareManifest(),
        summarize=summarize,
        attachments=list,
        fields={"address": server.address},
    )


def server_of(share: Mapping[str, Any]) -> Server:
    """Find the server that a session was given: as this process knows it, or else in the variable of that name."""
    known = Servers.get().known
    value = vars(sys.modules["__main__"]).get(share["name"])
    if share["fingerprint"] not in known and dialect_of(value):
        with suppress(UsageError):
            Server(value)
    if share["fingerprint"] not in known:
        raise UsageError(
            f"This session queries {share.get('address')}, whose password the log does not keep. Define "
            f"`{share['name']}` as it was, or pass it to nb.Server(…), and resume. No task carries the password "
            "either, so with an executor, call nb.Server(…) in each worker, with the same limits."
        )
    return known[share["fingerprint"]]


@contextmanager
def _sharing(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"Cannot share {name}: {error}") from None


def _parameters_in(url: Any) -> dict[str, str]:
    protect(url.password)
    given = url.translate_connect_args(username="user", database="dbname") | dict(url.query)
    return {name: str(value) for name, value in given.items()}


def _parameters_of(connection: Any) -> dict[str, str]:
    """Read how a connection of psycopg or psycopg2 was made, which sends nothing on it."""
    if connection.closed:
        raise UsageError("the connection is closed.")
    info = connection.info
    protect(info.password)
    given = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
    given = {name: value for name, value in given.items() if value}
    return given | {name: str(value) for name in (*ADDRESS, "password") if (value := getattr(info, name))}


def _postgresql() -> ModuleType:
    try:
        from agentnb.sharing.connections import postgresql
    except ImportError:
        raise UsageError('the sql tool needs psycopg. Install it: pip install "psycopg[binary]>=3.2".') from None
    return postgresql
