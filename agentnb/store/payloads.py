"""Payloads as rows: escaped JSON text with its large parts stored once, beside the figures that queries need."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentnb.collector import collector_slowed
from agentnb.events import Emitted, Event, body_of, fields_of
from agentnb.messages import Json
from agentnb.store.database import Row

LARGE = 4096
# A part is replaced by its hash between two marks. Escaped JSON never holds this character itself.
MARK = "\x01"
CONTENTS = "SELECT hash, text FROM log.contents WHERE hash = ANY(?)"
PAYLOAD = 6  # its place in a row

dumps = json.JSONEncoder(separators=(",", ":")).encode


def row_of(event: Event, contents: dict[str, str]) -> Row:
    """The event's columns. Its large parts are added to `contents`."""
    fields = fields_of(event.body)
    payload = without_large_parts(fields, contents)
    head = (event.session_id, event.position, event.kind, event.run_id, event.timestamp, event.id)
    return (*head, payload, MARK in payload, *figures_in({} if isinstance(event.body, Emitted) else fields))


def figures_in(fields: Json) -> Row:
    """Copies, for queries. Their sources are models and imported files, so what no column can hold is left out."""
    given = fields | usage if (usage := fields.get("usage")) else fields
    return [fitted(given[name]) if name in given else None for name, fitted in FIGURES.items()]


def as_text(value: object) -> str | None:
    return value.encode(errors="replace").decode().replace("\0", "?") if isinstance(value, str) else None


def as_count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and abs(value) < 2**31 else None


def as_number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


FIGURES: dict[str, Callable[[object], object]] = {  # in the order of their columns
    "parent_run_id": as_text,
    **dict.fromkeys(("step", "started"), as_count),
    **dict.fromkeys(("model", "tool_call_id", "name"), as_text),
    **dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), as_count),
    **dict.fromkeys(("first_token_ms", "ms", "cost"), as_number),
}


@collector_slowed()
def events_of(rows: Sequence[Row], contents: Mapping[str, str]) -> list[Event]:
    """The payloads are parsed as one list, which is much faster than a call for each."""
    texts = [with_large_parts(row[PAYLOAD], contents) if MARK in row[PAYLOAD] else row[PAYLOAD] for row in rows]
    return [
        Event(session_id, position, kind, run_id, timestamp, event_id, body_of(kind, fields))
        for (session_id, position, kind, run_id, timestamp, event_id, _), fields in zip(
            rows, json.loads(f"[{','.join(texts)}]"), strict=True
        )
    ]


def without_large_parts(value: Any, contents: dict[str, str]) -> str:
    text = dumps(value)
    if isinstance(value, dict) and (len(text) > LARGE or "setup" in value):
        members = (
            f"{dumps(key)}:{mark(dumps(item), contents) if key == 'setup' else without_large_parts(item, contents)}"
            for key, item in value.items()
        )
        return "{" + ",".join(members) + "}"
    if len(text) <= LARGE:
        return text
    if isinstance(value, list):
        return "[" + ",".join(without_large_parts(item, contents) for item in value) + "]"
    return mark(text, contents)


def mark(text: str, contents: dict[str, str]) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()
    contents[digest] = text
    return MARK + digest + MARK


def hashes_in(text: str) -> list[str]:
    return text.split(MARK)[1::2]


def hashes_in_rows(rows: Sequence[Row]) -> list[str]:
    return list({digest for row in rows if MARK in row[PAYLOAD] for digest in hashes_in(row[PAYLOAD])})


def with_large_parts(text: str, contents: Mapping[str, str]) -> str:
    parts = text.split(MARK)
    parts[1::2] = [contents[digest] for digest in parts[1::2]]
    return "".join(parts)
