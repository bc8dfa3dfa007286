"""A log in PostgreSQL, which many machines share. A process has one connection, and its locks end with that."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from duckdb import DuckDBPyConnection
from psycopg.conninfo import conninfo_to_dict

from agentnb.errors import Conflict, Disconnected, LogError
from agentnb.store import schema
from agentnb.store.addresses import secrets_for
from agentnb.store.database import Row, RowsToErase, T, transaction_in
from agentnb.store.postgresql.advisory_locks import AdvisoryLocks
from agentnb.store.postgresql.blob_table import BlobTable
from agentnb.store.postgresql.mirror import Mirror
from agentnb.support import interrupts

PATIENCE_SECONDS = 60.0
LOG_LOCK = 0x616E6201  # the key of the advisory lock that `exclusive` takes
# Either end notices in about a minute that the other's machine is gone.
CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
SETTINGS = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET client_encoding = 'UTF8'; SET extra_float_digits = 3; SET lock_timeout = {patience};
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgreSQL:
    def __init__(self, address: str) -> None:
        self.location = address
        self.cache: dict[Any, Any] = {}
        self.locks = AdvisoryLocks(self)
        self.blobs = BlobTable(self)
        self._mirror = Mirror(self)
        self._mutex = threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None
        self._depth = 0
        self._is_exclusive = self.in_transaction = self._is_retrying = False

    def open(self) -> None:
        with self.access():
            self.if_connected("SELECT 1")
            if self._connection and self._connection.closed:
                self._close()
            migrate(self._connected(), self.location)  # with no patience: a server that is down is reported at once

    @contextmanager
    def access(self) -> Iterator[None]:
        with self._mutex:
            self._depth += 1
            try:
                yield
            except psycopg.Error as error:
                raise self._as_log_error(error) from None
            finally:
                self._depth -= 1
                if not self._depth:
                    self.cache.clear()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.access():
            if self._is_exclusive:
                yield
                return
            try:
                self.rows(f"SELECT pg_advisory_lock({LOG_LOCK}, 0)")
                self._is_exclusive = True
                self.cache.clear()
                yield
            finally:
                self._is_exclusive = False
                self.if_connected(f"SELECT pg_advisory_unlock({LOG_LOCK}, 0)")

    def transaction(self) -> AbstractContextManager[None]:
        return transaction_in(self, lambda: self._connected().transaction())

    def retrying(self, work: Callable[[], T]) -> T:
        with self.access():
            if self._is_exclusive or self._is_retrying:  # what came before it would have to be done again too
                return work()
            self._is_retrying = True
            try:
                return self._until_connected(work)
            finally:
                self._is_retrying = False

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        def fetch() -> list[Any]:
            with interrupts.uninterrupted():
                cursor = self._connected().execute(query.replace("?", "%s"), parameters or None)
                return cursor.fetchall() if cursor.description else []

        return self.retrying(fetch)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        statement = f"COPY log.{table} FROM STDIN"
        with self.access(), interrupts.uninterrupted(), self._connected().cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)

    def write_events(self, rows: Sequence[Row], contents: Mapping[str, str]) -> None:
        stored = set(self.rows(schema.STORED_CONTENTS, list(contents))) if contents else set()
        if new := sorted(digest for digest in contents if (digest,) not in stored):
            query = "INSERT INTO log.contents SELECT unnest(?::text[]), unnest(?::text[]) ON CONFLICT DO NOTHING"
            self.rows(query, new, [contents[digest] for digest in new])
        self.insert("events", rows)

    def sync(self) -> None:
        """Do nothing: the server has synced, in committing."""

    def erase(self, to_erase: RowsToErase) -> None:
        with self.exclusive():
            with self.transaction():
                for table, (column, values) in to_erase.items():
                    self.rows(f"DELETE FROM log.{table} WHERE {column} = ANY(?)", list(values))
            self.cache.clear()
            self.rows("VACUUM (FULL, ANALYZE) " + ", ".join(f"log.{table}" for table in to_erase))

    @contextmanager
    def as_duckdb(self) -> Iterator[DuckDBPyConnection]:
        with self.access():
            yield self._mirror.refreshed()

    def release(self) -> None:
        """Do nothing: an open connection keeps nobody out."""

    def close(self) -> None:
        with self._mutex:
            if not (self._depth or self.locks.are_held):
                self._close()

    def before_fork(self) -> None:
        """Do nothing: the child gives up its copy of the connection."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._drop_inherited_connection()

    def if_connected(self, query: str, *parameters: Any) -> None:
        """Run a statement unless the connection is lost. It is for unlocking, which that loss has done already."""
        with self._mutex, interrupts.uninterrupted(), suppress(psycopg.OperationalError):
            if self._connection:
                self._connection.execute(query.replace("?", "%s"), parameters or None)

    def _until_connected(self, work: Callable[[], T]) -> T:
        deadline, wait = time.monotonic() + PATIENCE_SECONDS, 0.01
        while True:
            try:
                with self.access():
                    return work()
            except Disconnected:
                if time.monotonic() > deadline:
                    raise
            self.cache.clear()
            self._close()
            interrupts.sleep(wait := min(wait * 2, 1))

    def _connected(self) -> psycopg.Connection[Any]:
        if not self._connection:
            options: dict[str, Any] = CONNECTION_DEFAULTS | conninfo_to_dict(self.location) | secrets_for(self.location)
            connection = psycopg.connect(autocommit=True, fallback_application_name="agentnb", **options)
            try:
                connection.execute(SETTINGS.format(patience=round(PATIENCE_SECONDS * 1000)))
                migrate(connection, self.location)
                self.locks.take_again(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _drop_inherited_connection(self) -> None:
        """Drop a forked child's copy of the connection, which would keep its parent's claims alive."""
        with suppress(psycopg.Error), open(os.devnull, "rb") as nothing:
            if self._connection:
                os.dup2(nothing.fileno(), self._connection.fileno())
        self._connection = None

    def _as_log_error(self, error: psycopg.Error) -> LogError:
        said = " ".join(str(error).split())
        if isinstance(error, psycopg.errors.UniqueViolation):
            return Conflict(f"Another writer came first. ({said})")
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LogError(f"Another process has held {self.location} for {PATIENCE_SECONDS:g} s. Is it suspended?")
        is_lost = isinstance(error, psycopg.OperationalError) and (not self._connection or self._connection.closed)
        if is_lost and "password" not in said:  # waiting does not mend a password
            return Disconnected(f"Cannot reach the log {self.location}: {said}")
        return LogError(f"Cannot use the log {self.location}: {said}")


def migrate(connection: psycopg.Connection[Any], address: str) -> None:
    def version() -> int:
        is_made = connection.execute(
            "SELECT FROM pg_tables WHERE schemaname = 'log' AND tablename = 'agentnb'"
        ).rowcount
        return int(connection.execute(schema.FORMAT).fetchall()[0][0]) if is_made else 0

    if version() != len(schema.MIGRATIONS):
        connection.execute(f"SELECT pg_advisory_lock({LOG_LOCK}, 0)")
        try:
            if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'log'").rowcount:
                connection.execute("CREATE SCHEMA log")
            schema.migrate(connection.execute, version(), address, postgresql=True)
        finally:
            connection.execute(f"SELECT pg_advisory_unlock({LOG_LOCK}, 0)")
