"""Append events at an expected position; read a range."""

import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentnb.errors import Conflict, LogError
from agentnb.events import Event, body_of
from agentnb.interrupts import uninterrupted
from agentnb.messages import Json
from agentnb.redaction import redact
from agentnb.store import payloads
from agentnb.store.blob_folder import BlobFolder
from agentnb.store.claims import Claims
from agentnb.store.database import Database
from agentnb.store.sessions import Point, Sessions

Listener = Callable[[Event], object]
COLUMNS = "session_id, position, kind, run_id, created_at, event_id, payload"
WITHIN_SPANS = "JOIN (SELECT unnest(?) AS session_id, unnest(?) AS length) USING (session_id) WHERE position < length"


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        self.db = Database(path)
        self.sessions = Sessions(self.db)
        self.claims = Claims(self.db)
        self.blobs = BlobFolder(self.db.beside("blobs"))
        self.listeners: list[Listener] = []

    def append(self, events: Sequence[Event], epoch: int | None = None) -> None:
        """Write all of `events` or none. They must come at their session's end; writing them again does nothing.

        A harness presents the epoch of its claim. Anyone else may write only to a session that nobody is running.
        """
        session_id, first = events[0].session_id, events[0].position
        contents: dict[str, str] = {}
        rows = [payloads.row_of(event, contents) for event in events]
        self.blobs.sync()
        with self.db.held(), uninterrupted():
            if epoch is None:
                self.claims.require_idle(session_id)
            elif epoch != self.claims.epoch(session_id):
                raise Conflict("Another harness has taken this session over.")
            if first != (length := self.sessions.length(session_id)):
                written = self.read(Point(session_id, min(length, first + len(events))), first)
                if [event.id for event in written] == [event.id for event in events]:
                    return
                raise Conflict(f"Cannot append at position {first}: the session has {length} events.")
            del self.db.known["length", session_id]
            if contents:
                with self.db.transaction():
                    self._add_contents(contents)
                    self._insert(rows)
            else:
                self._insert(rows)
            self.db.known["length", session_id] = first + len(events)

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
            stored = self.db.rows("SELECT hash FROM log.contents WHERE hash IN (SELECT unnest(?))", list(contents))
            new = contents.keys() - {digest for (digest,) in stored}
            self.db.insert_many("contents", [{"hash": digest, "text": contents[digest]} for digest in new])
            self.db.insert_many("events", rows)
            self.db.known.update({("length", session_id): length for session_id, length in lengths.items()})

    def read(self, end: Point, start: int = 0) -> list[Event]:
        """The events from position `start` to `end`, inherited ones included."""
        if start >= end.length:
            return []
        with self.db.held():
            spans = [span for span in self.sessions.spans(end) if span.length > start]
            columns = map(list, zip(*spans, strict=True))
            events = self.select(f"{WITHIN_SPANS} AND position >= ? ORDER BY position", *columns, start)
        if len(events) != end.length - start:
            raise LogError(f"{self.path} is damaged: session {end.session_id} lacks some of its events.")
        return events

    def history(self, session_id: str) -> list[Event]:
        with self.db.held():
            return self.read(self.sessions.head(session_id))

    def latest(self, end: Point, kind: str) -> Event | None:
        with self.db.held():
            spans = map(list, zip(*self.sessions.spans(end), strict=True))
            found = self.select(f"{WITHIN_SPANS} AND kind = ? ORDER BY position DESC LIMIT 1", *spans, kind)
        return found[0] if found else None

    def of_kind(self, end: Point, kind: str) -> list[Event]:
        with self.db.held():
            spans = map(list, zip(*self.sessions.spans(end), strict=True))
            return self.select(f"{WITHIN_SPANS} AND kind = ? ORDER BY position", *spans, kind)

    def run_events(self, run_id: str) -> list[Event]:
        return self.select("WHERE run_id = ? ORDER BY position", run_id)

    def children(self, run_id: str) -> list[list[Event]]:
        """The events of each run that this one started."""
        runs: dict[str | None, list[Event]] = {}
        for event in self.select(
            """WHERE run_id IN (SELECT run_id FROM log.events WHERE parent_run_id = ?)
            ORDER BY min(created_at) OVER (PARTITION BY run_id), position""",
            run_id,
        ):
            runs.setdefault(event.run_id, []).append(event)
        return list(runs.values())

    def select(self, clauses: str, *parameters: Any) -> list[Event]:
        with self.db.held():
            rows = self.db.rows(f"SELECT {COLUMNS} FROM log.events {clauses}", *parameters)
            text = "[" + ",".join([row[6] for row in rows]) + "]"
            if hashes := payloads.hashes_in(text):
                query = "SELECT hash, text FROM log.contents WHERE hash IN (SELECT unnest(?))"
                text = payloads.with_large_parts(text, dict(self.db.rows(query, list(set(hashes)))))
        return [
            Event(session_id, position, kind, run_id, timestamp, event_id, body_of(kind, fields))
            for (session_id, position, kind, run_id, timestamp, event_id, _), fields in zip(
                rows, json.loads(text), strict=True
            )
        ]

    def announce(self, events: Sequence[Event], *listeners: Listener) -> None:
        """Tell the listeners of committed events. What goes wrong in one is no business of the writer's."""
        for event in events:
            for listener in (*listeners, *self.listeners):
                try:
                    listener(event)
                except Exception as error:
                    message = redact(f"The listener {listener!r} raised {error!r}.")
                    warnings.showwarning(message, RuntimeWarning, __file__, 0)

    def add_record(self, topic: str, key: str, payload: Json) -> None:
        """Append to what the log keeps beside its events, such as a notebook's line of cells."""
        query = "INSERT INTO log.records SELECT coalesce(max(serial), 0) + 1, ?, ?, ? FROM log.records"
        self.db.rows(query, topic, key, redact(payloads.dumps(payload)))

    def records(self, topic: str, key: str | None = None, after: int = 0) -> list[tuple[int, str, Json]]:
        """Each record's serial number, key and payload, oldest first."""
        query = """SELECT serial, key, payload FROM log.records
            WHERE topic = ? AND key = coalesce(?, key) AND serial > ? ORDER BY serial"""
        return [(serial, key, json.loads(payload)) for serial, key, payload in self.db.rows(query, topic, key, after)]

    def record_keys(self, topic: str) -> list[str]:
        """The most recently written first."""
        query = "SELECT key FROM log.records WHERE topic = ? GROUP BY key ORDER BY max(serial) DESC"
        return [key for (key,) in self.db.rows(query, topic)]

    def last_erasure(self) -> int:
        """Changes whenever something is forgotten, which is the only time that records go away."""
        with self.db.held():
            if "erasure" not in self.db.known:
                self.db.known["erasure"] = max((serial for serial, _, _ in self.records("erasure")), default=0)
            erasure: int = self.db.known["erasure"]
            return erasure

    def _insert(self, rows: list[Json]) -> None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        values = ",".join("(" + ",".join("?" if name in row else "NULL" for name in columns) + ")" for row in rows)
        parameters = [row[name] for row in rows for name in columns if name in row]
        self.db.rows(f"INSERT INTO log.events ({','.join(columns)}) VALUES {values}", *parameters)

    def _add_contents(self, contents: dict[str, str]) -> None:
        stored = self.db.rows("SELECT hash FROM log.contents WHERE hash IN (SELECT unnest(?))", list(contents))
        for digest in contents.keys() - {digest for (digest,) in stored}:
            self.db.rows("INSERT INTO log.contents VALUES (?, ?)", digest, contents[digest])


# Kept outside this module, which reloading the extension may run again: two stores of one file would deadlock.
_stores: dict[tuple[int, str], Store] = vars(sys).setdefault("_agentnb_stores", {})
_opening = threading.Lock()


def store_at(real_path: str) -> Store:
    """This process's one store for the file. A forked process gets its own, and never touches its parent's."""
    key = (os.getpid(), real_path)
    if key not in _stores:
        with _opening:
            if key not in _stores:
                _stores[key] = Store(Path(real_path))
    return _stores[key]
