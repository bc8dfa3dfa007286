"""What a log keeps beside its events, such as a notebook's cells, a job's rows and memory notes.

A record is an instance of a dataclass that its owner declares with `@record`. `forget` erases each record that mentions
the id of a session that it erases.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, dataclass_transform

import msgspec

from agentnb.errors import LogError
from agentnb.store.database import Database
from agentnb.store.payloads import dumps
from agentnb.store.sessions import add_numbered
from agentnb.support.redaction import redact

R = TypeVar("R")
TOPICS: dict[type, str] = {}


@dataclass_transform(frozen_default=True)
def record(topic: str) -> Callable[[type[R]], type[R]]:
    """Make a class a frozen dataclass that the log stores under `topic`. A released topic never changes."""

    def declare(kind: type[R]) -> type[R]:
        TOPICS[kind] = topic
        return dataclass(frozen=True)(kind)

    return declare


@dataclass(frozen=True)
class Stored(Generic[R]):
    serial: int  # its place in the order of all records
    key: str
    value: R


class Records:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, *records: object, key: str = "") -> None:
        """Append records, all or none. `key` groups them, as by their job's name."""
        rows = [(TOPICS[type(record)], key, redact(dumps(msgspec.to_builtins(record)))) for record in records]
        add_numbered(self._db, "records", rows)

    def read(self, *kinds: type[R], key: str | None = None, after: int = 0) -> list[Stored[R]]:
        """Return the records of these classes that come after a serial number, oldest first."""
        by_topic = {TOPICS[kind]: kind for kind in kinds}
        query = f"""SELECT serial, topic, key, payload FROM log.records
            WHERE topic IN ({", ".join("?" * len(kinds))}) AND key = coalesce(?, key) AND serial > ? ORDER BY serial"""
        rows = self._db.rows(query, *by_topic, key, after)
        return [Stored(serial, key, self.decode(payload, by_topic[topic])) for serial, topic, key, payload in rows]

    def has(self, kind: type[Any]) -> bool:
        return bool(self._db.rows("SELECT 1 FROM log.records WHERE topic = ? LIMIT 1", TOPICS[kind]))

    def decode(self, payload: str, kind: type[R]) -> R:
        try:
            return msgspec.convert(json.loads(payload), kind)
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise LogError(
                f"{self._db.location} is damaged: a {TOPICS[kind]} record cannot be read ({error})."
            ) from None


@record("erasure")
class Erasure:
    """Marks that something was forgotten, for processes that hold on to what they have read."""


@record("freed")
class Freed:
    """The snapshots and shares that a `gc` deleted, by the start of their digests."""

    prefixes: list[str]


@dataclass(frozen=True)
class RecordedPull:
    snapshot: str
    name: str
    parts: list[str]  # the digests of what the sandbox sent


@record("export")
class Export:
    """Marks a log as an export, and says what it was made of."""

    chosen: list[str]  # the ids of the sessions that were asked for
    recordings: list[dict[str, Any]]
    pulls: list[RecordedPull]
