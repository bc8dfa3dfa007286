"""Append events at an expected position; read a range."""

import json
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from agentnb.errors import Conflict, LogError, UsageError
from agentnb.events import Event, RunStarted
from agentnb.store import payloads
from agentnb.store.addresses import is_address
from agentnb.store.claims import Claims
from agentnb.store.database import Database, cached
from agentnb.store.duckdb.database import DuckDBFile
from agentnb.store.records import Erasure, Records
from agentnb.store.sessions import Point, Sessions
from agentnb.support.interrupts import uninterrupted
from agentnb.support.redaction import redact
from agentnb.support.runtime import Service

Listener = Callable[[Event], object]
T = TypeVar("T")
LONG_HISTORY = 500  # events
MOST_READ_AHEAD = 5000
COLUMNS = "session_id, position, kind, run_id, created_at, event_id, payload"
# The last condition says nothing new, but DuckDB applies it before it decompresses any payload.
WITHIN_SPANS = """JOIN (SELECT unnest(?::text[]) AS session_id, unnest(?::integer[]) AS length) AS spans
    USING (session_id) WHERE position < length AND array_position(?::text[], events.session_id) > 0"""


class Store:
    """One log, with its sessions, claims, records and blobs. A process has one for each location: see `store_at`."""

    def __init__(self, database: Database) -> None:
        self.db = database  # for this folder alone
        self.location = database.location
        self.sessions = Sessions(database)
        self.claims = Claims(database)
        self.records = Records(database)
        self.blobs = database.blobs
        self.listeners: list[Listener] = []
        # The last history that was long or read ahead, with its spans. The next is nearly always it, or a fork of it.
        self._recent: tuple[list[Point], list[Event]] = [], []
        self._derived: dict[Any, Any] = {}

    def open(self) -> None:
        """Make the log if there is none, and bring its format up to date."""
        self.db.open()

    def release(self) -> None:
        """Let other processes in now, rather than in a moment."""
        self.db.release()

    def close(self) -> None:
        """Give up the connection and the cached history. The next use starts afresh."""
        self.db.close()
        self._recent = [], []

    def reading(self) -> AbstractContextManager[None]:
        """Keep this process's other threads out during the block."""
        return self.db.access()

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep other processes from changing anything too, except the sessions that they have claimed."""
        return self.db.exclusive()

    def transaction(self) -> AbstractContextManager[None]:
        """Make the block exclusive, and all or nothing."""
        return self.db.transaction()

    def version(self) -> object:
        """Return a token that stays the same object for as long as no other process can have changed the log."""
        return cached(self.db, "version", object)

    def derived(self, kind: Callable[["Store"], T]) -> T:
        """Return this log's one instance of a class that keeps track of it, such as its memo."""
        found: T = self._derived.get(kind) or self._derived.setdefault(kind, kind(self))
        return found

    def append(self, events: Sequence[Event], epoch: int | None = None) -> None:
        """Write all of `events` or none. They must come at their session's end; writing them again does nothing.

        A harness presents the epoch of its claim. Anyone else may write only to a session that nobody is running.
        """
        session_id, first = events[0].session_id, events[0].position
        if any((event.session_id, event.position) != (session_id, first + n) for n, event in enumerate(events)):
            raise Conflict("The events of one append must follow each other in one session.")
        contents: dict[str, str] = {}
        rows = [payloads.row_of(event, contents) for event in events]

        def write() -> None:
            with self.db.exclusive() if epoch is None else self.db.access(), uninterrupted():
                if epoch is None:
                    self.claims.require_idle(session_id)
                elif epoch != self.claims.epoch(session_id):
                    raise Conflict("Another harness has taken this session over.")
                if first == (length := self.sessions.length(session_id)):
                    cache = self.db.cache
                    self.db.write_events(rows, {h: text for h, text in contents.items() if ("content", h) not in cache})
                    cache.update({("content", h): True for h in contents})
                    cache["length", session_id] = first + len(events)
                    self._note_parents(events)
                    return
                written = self.read(Point(session_id, min(length, first + len(events))), first)
                if [event.id for event in written] != [event.id for event in events]:
                    raise Conflict(f"Cannot append at position {first}: the session has {length} events.")

        self.blobs.sync()
        self.db.retrying(write)
        self.db.sync()

    def append_many(self, events: Sequence[Event]) -> None:
        """Write a large batch, all or none. It may span idle sessions, and must come at the end of each."""
        contents: dict[str, str] = {}
        rows = [payloads.row_of(event, contents) for event in events]
        self.blobs.sync()
        with self.db.transaction():
            lengths: dict[str, int] = {}
            for event in events:
                if event.session_id not in lengths:
                    self.claims.require_idle(event.session_id)
                    lengths[event.session_id] = self.sessions.length(event.session_id)
                if event.position != (length := lengths[event.session_id]):
                    raise Conflict(f"Cannot append at position {event.position}: the session has {length} events.")
                lengths[event.session_id] += 1
            self.db.write_events(rows, contents)
            self.db.cache.update({("length", session_id): length for session_id, length in lengths.items()})
            self._note_parents(events)

    def _note_parents(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event.body, RunStarted):
                self.db.cache.pop(("childless", event.body.parent_run_id), None)

    def read(self, end: Point, start: int = 0) -> list[Event]:
        """Return the events from position `start` to `end`, inherited ones included."""
        if start >= end.length:
            return []
        if (history := self._cached_history(end)) is not None:
            return history[start : end.length]
        return self._read(end, start) if start or end.length < LONG_HISTORY else list(self._cache_history(end))

    def read_ahead(self, end: Point) -> None:
        """Make reads up to `end` and further on cost no query, as when cell after cell is about to replay."""
        with self.db.access():
            head = self.sessions.head(end.session_id)
            if self._cached_history(end) is None and 0 < head.length <= MOST_READ_AHEAD:
                run_ids = {event.run_id for event in self._cache_history(head) if event.run_id}
                self.db.cache.update({("childless", id): True for id in run_ids - self.with_children([*run_ids])})

    def _cached_history(self, end: Point) -> list[Event] | None:
        """Return the cached history, if it reaches `end` and no other process has had the log since."""
        with self.db.access():
            spans, events = self._recent
            is_fresh = self.db.cache.get("recent") is events
            return events if is_fresh and shared_length(self.sessions.spans(end), spans) >= end.length else None

    def _cache_history(self, end: Point) -> list[Event]:
        """Read and cache the history up to `end`, reusing what it shares with the last one."""
        with self.db.access():
            spans, (recent_spans, recent) = self.sessions.spans(end), self._recent
            shared = shared_length(spans, recent_spans)
            # The last shared event is read again: the log may have been replaced, or the session imported anew.
            rest = self._read(end, shared - 1) if shared else []
            events = recent[: shared - 1] + rest if shared and rest[0] == recent[shared - 1] else self._read(end, 0)
            self._recent, self.db.cache["recent"] = (spans, events), events
            return events

    def _read(self, end: Point, start: int) -> list[Event]:
        # They come nearly in order, so Python sorts them in a tenth of the time that DuckDB would take.
        events = sorted(self._select_before(end, "AND position >= ?", start), key=attrgetter("position"))
        if len(events) != end.length - start:
            raise LogError(f"{self.location} is damaged: session {end.session_id} lacks some of its events.")
        return events

    def history(self, session_id: str) -> list[Event]:
        return self.read(self.sessions.head(session_id))

    def latest(self, end: Point, kind: str) -> Event | None:
        if (history := self._cached_history(end)) is not None:
            return next((history[at] for at in reversed(range(end.length)) if history[at].kind == kind), None)
        return next(iter(self._select_before(end, "AND kind = ? ORDER BY position DESC LIMIT 1", kind)), None)

    def of_kind(self, end: Point, kind: str) -> list[Event]:
        if (history := self._cached_history(end)) is not None:
            return [event for event in history[: end.length] if event.kind == kind]
        return self._select_before(end, "AND kind = ? ORDER BY position", kind)

    def run_events(self, run_id: str) -> list[Event]:
        return self.select("WHERE run_id = ? ORDER BY position", run_id)

    def child_runs(self, run_ids: Collection[str]) -> list[list[Event]]:
        """Return the events of each run that one of these started, the oldest run first."""
        with self.db.access():
            parents = [run_id for run_id in run_ids if ("childless", run_id) not in self.db.cache]
        query = f"SELECT run_id, created_at FROM log.events WHERE parent_run_id IN ({', '.join('?' * len(parents))})"
        started = sorted(self.db.rows(query, *parents), key=lambda row: row[1] or 0) if parents else []
        runs: dict[str | None, list[Event]] = {child: [] for child, _ in started}
        # Unlike ANY, DuckDB applies IN before it decompresses any payload.
        among = f"WHERE run_id IN ({', '.join('?' * len(runs))}) ORDER BY position"
        for event in self.select(among, *runs) if runs else ():
            runs[event.run_id].append(event)
        return list(runs.values())

    def with_children(self, run_ids: Sequence[str]) -> set[str]:
        """Pick the runs that have started others."""
        query = "SELECT parent_run_id FROM log.events WHERE parent_run_id = ANY(?)"
        return {run_id for (run_id,) in self.db.rows(query, list(run_ids))}

    def own_events(self, session_ids: Sequence[str]) -> list[Event]:
        """Return what these sessions wrote, without what they inherited."""
        return self.select("WHERE session_id = ANY(?) ORDER BY position", list(session_ids))

    def select(self, clauses: str, *parameters: Any) -> list[Event]:
        try:
            with self.db.access():
                rows = self.db.rows(f"SELECT {COLUMNS} FROM log.events {clauses}", *parameters)
                hashes = payloads.hashes_in_rows(rows)
                contents = dict(self.db.rows(payloads.CONTENTS, hashes)) if hashes else {}
            return payloads.events_of(rows, contents)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise LogError(f"{self.location} is damaged: an event cannot be read ({error!r}).") from None

    def _select_before(self, end: Point, clauses: str, *parameters: Any) -> list[Event]:
        spans = self.sessions.spans(end)
        if len(spans) == 1:
            return self.select(f"WHERE session_id = ? AND position < ? {clauses}", *spans[0], *parameters)
        session_ids, lengths = map(list, zip(*spans, strict=True))
        return self.select(f"{WITHIN_SPANS} {clauses}", session_ids, lengths, session_ids, *parameters)

    def announce(self, events: Sequence[Event], *listeners: Listener) -> None:
        """Tell the listeners of committed events. What goes wrong in one is no business of the writer's."""
        for event in events:
            for listener in (*listeners, *self.listeners):
                try:
                    listener(event)
                except Exception as error:
                    message = redact(f"The listener {listener!r} raised {error!r}.")
                    warnings.showwarning(message, RuntimeWarning, __file__, 0)

    def last_erasure(self) -> int:
        """Return a number that changes whenever something is forgotten, the only time that records go away."""
        return cached(self.db, "erasure", lambda: max((e.serial for e in self.records.read(Erasure)), default=0))


def shared_length(one: Sequence[Point], other: Sequence[Point]) -> int:
    """Count the events that two histories begin with in common, given their spans."""
    pairs = zip(one, other, strict=False)
    return max((min(a.length, b.length) for a, b in pairs if a.session_id == b.session_id), default=0)


class Stores(Service):
    """The logs that this process has opened."""

    def __init__(self) -> None:
        self.by_location: dict[str, Store] = {}
        self.opening = threading.Lock()
        self._forking: list[Store] = []

    def close(self) -> None:
        for store in list(self.by_location.values()):
            store.close()

    def before_fork(self) -> None:
        stores = list(self.by_location.values())
        for store in stores:
            store.db.before_fork()
        self._forking = stores

    def after_fork(self, in_child: bool) -> None:
        for store in self._forking:
            store.db.after_fork(in_child)


def store_at(location: str) -> Store:
    """Return this process's one store for a real path or an address."""
    stores = Stores.get()
    if location not in stores.by_location:
        with stores.opening:
            if location not in stores.by_location:
                stores.by_location[location] = Store(database_at(location))
    return stores.by_location[location]


@contextmanager
def scratch_store(path: Path) -> Iterator[Store]:
    """Open or make a log that nothing uses after the block."""
    file, stores = DuckDBFile(path), Stores.get().by_location
    store = stores[file.location] = Store(file)
    try:
        yield store
    finally:
        del stores[file.location]
        file.discard()


def database_at(location: str) -> Database:
    if not is_address(location):
        return DuckDBFile(Path(location), may_create=False)  # only `open` makes one, and a worker never calls that
    try:
        from agentnb.store.postgresql.database import PostgreSQL
    except ImportError:
        raise UsageError('A PostgreSQL log needs psycopg: pip install "psycopg[binary]"') from None
    return PostgreSQL(location)
