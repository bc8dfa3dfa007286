"""What the store needs from a database. All that is above this is written once, in SQL that both databases take."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from agentnb.store.blobs import StoredBlobs
from agentnb.support.interrupts import uninterrupted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
Row = Sequence[Any]  # a value for each of a table's columns
RowsToErase = Mapping[str, tuple[str, Collection[Any]]]  # a table -> a column, and the values of it to erase


class SessionLocks(Protocol):
    """Locks that end with their process, however that ends.

    Acquiring one needs `Database.exclusive`, and asking about one needs `Database.access`.
    """

    def acquire(self, session_id: str) -> bool: ...

    def release(self, session_id: str) -> None: ...

    def is_locked(self, session_id: str) -> bool: ...

    def locked(self) -> list[str]: ...

    def acquire_shared(self) -> Callable[[], None]:
        """Take the one lock that is no session's, and that any number can hold. Returns the way to release it."""

    def is_shared_locked(self) -> bool: ...


class Database(Protocol):
    """A database with the log's tables, in the schema `log`. Every failure is a `LogError` that names the cause."""

    location: str  # a real path, or an address with no password
    cache: dict[Any, Any]  # of queries' answers; emptied whenever another process may have changed them
    in_transaction: bool

    @property
    def locks(self) -> SessionLocks: ...

    @property
    def blobs(self) -> StoredBlobs: ...

    def open(self) -> None:
        """Make the log if there is none, and bring its format up to date."""

    def access(self) -> AbstractContextManager[None]:
        """Keep this process's other threads out. Enough for reading, and for writing to a claimed session."""

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep other processes from changing anything too, except the sessions that they have claimed."""

    def transaction(self) -> AbstractContextManager[None]:
        """Make the block exclusive, and all or nothing. An inner one is part of the outer."""

    def retrying(self, work: Callable[[], T]) -> T:
        """Do `work`, and again if the connection is lost. Doing it twice must be harmless."""

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        """Run a statement and return its rows. One that writes needs `exclusive`."""

    def insert(self, table: str, rows: Sequence[Row]) -> None: ...

    def write_events(self, rows: Sequence[Row], contents: Mapping[str, str]) -> None:
        """Insert all of these events or none, with whichever of their large parts are new."""

    def sync(self) -> None:
        """Make the written events durable. It needs no `access`, so threads wait for the disk together."""

    def erase(self, to_erase: RowsToErase) -> None:
        """Delete rows, all or none, and leave nothing of them in the tables' files."""

    def as_duckdb(self) -> AbstractContextManager["DuckDBPyConnection"]:
        """Give a DuckDB connection that has the log's tables, for the views."""

    def release(self) -> None:
        """Let go now of whatever keeps other processes out, rather than in a moment."""

    def close(self) -> None:
        """Release, and give up any connection that nothing depends on. The next use makes another."""

    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


def facts_of_claim(session_id: str) -> list[object]:
    """List the cache's keys whose answers no other process can change while this one has claimed the session."""
    return [("epoch", session_id), ("length", session_id)]


def cached(database: Database, key: object, fetch: Callable[[], T]) -> T:
    """Return an answer from the database's cache, fetching it if it is not there."""
    with database.access():
        if key not in database.cache:
            database.cache[key] = fetch()
        return cast(T, database.cache[key])


@contextmanager
def transaction_in(database: Database, begin: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Implement `Database.transaction`, given the way to begin the outermost one."""
    with database.exclusive(), uninterrupted():
        if database.in_transaction:
            yield
            return
        try:
            with begin():
                database.in_transaction = True
                yield
        except BaseException:
            database.cache.clear()
            raise
        finally:
            database.in_transaction = False
