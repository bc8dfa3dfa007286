"""Payloads as rows: escaped JSON text with its large parts stored once, beside the fields that queries need."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import countOf
from typing import Any

import msgspec
from msgspec.structs import astuple

from agentnb.events import BODIES, Body, Event, StepEnd, parse_payload
from agentnb.messages import Json, Usage
from agentnb.store.database import Row
from agentnb.support.cycle_collector import collector_slowed

LARGE = 4096
# A part is replaced by its hash between two marks. Escaped JSON never holds this character itself.
MARK = "\x01"
# As a join, DuckDB applies it before it decompresses any text. It does not with ANY, or with a list.
CONTENTS = "SELECT hash, text FROM log.contents WHERE hash IN (SELECT unnest(?::text[]))"
PAYLOAD = 6  # its place in a row, which begins as an `Event` does
NUMBERS = (int, float)

dumps = json.JSONEncoder(separators=(",", ":")).encode
encode = msgspec.json.Encoder().encode


def row_of(event: Event, contents: dict[str, str]) -> Row:
    """Make an event's row, and add its large parts to `contents`."""
    payload = without_large_parts(event.stored_payload, contents)
    return (*event[:PAYLOAD], payload, MARK in payload, *columns_of(event.body))


def columns_of(body: Body) -> Row:
    """Copy the fields that have a column. Models and files are their source, so one that does not fit is left out."""
    columns: list[Any] = [None] * len(COLUMN_FIELDS)
    for column, field, fitted in places_of(body._fields):
        if (value := body[field]) is not None:
            columns[column] = fitted(value)
    if isinstance(body, StepEnd) and body.usage:
        for column, field, fitted in places_of(Usage.__slots__):
            columns[column] = fitted(body.usage.get(Usage.__slots__[field]))
    return columns


@cache
def places_of(fields: tuple[str, ...]) -> list[tuple[int, int, Callable[[object], object]]]:
    """List those of these fields that have a column: its index, the field's, and what makes a value fit."""
    numbered = enumerate(COLUMN_FIELDS.items())
    return [(column, fields.index(name), fitted) for column, (name, fitted) in numbered if name in fields]


def as_text(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    return (value if value.isascii() else value.encode(errors="replace").decode()).replace("\0", "?")


def as_count(value: object, limit: int = 2**31) -> int | None:
    return int(value) if isinstance(value, NUMBERS) and abs(value) < limit else None


def as_number(value: object) -> float | None:
    return float(value) if isinstance(value, NUMBERS) and abs(value) < 1e300 else None


COLUMN_FIELDS: dict[str, Callable[[object], object]] = {  # in the order of their columns
    "parent_run_id": as_text,
    **dict.fromkeys(("step", "started"), as_count),
    **dict.fromkeys(("model", "tool_call_id", "name"), as_text),
    **dict.fromkeys(Usage.__slots__, partial(as_count, limit=2**53)),
    **dict.fromkeys(("first_token_ms", "ms", "cost"), as_number),
    **dict.fromkeys(("outcome", "failure"), as_text),
    "withdrawn": bool,
}


@collector_slowed()
def events_of(rows: Sequence[Row], contents: Mapping[str, str]) -> list[Event]:
    """Read rows as events. `tuple.__new__` takes a third of the time of a named tuple's own constructor."""
    events = []
    for session_id, position, kind, run_id, timestamp, event_id, text in rows:
        body, unknown = parsed(kind, with_large_parts(text, contents) if MARK in text else text)
        events.append(tuple.__new__(Event, (session_id, position, kind, run_id, timestamp, event_id, body, unknown)))
    return events


def parsed(kind: str, text: str) -> tuple[Body, Json | None]:
    """Do `parse_payload` on JSON text. The usual payload goes straight into its fields, in half the time."""
    if declared := BODIES.get(kind):
        try:
            return tuple.__new__(declared, astuple(decoder_of(declared)(text))), None
        except msgspec.DecodeError:  # an unknown field, a lone surrogate or NaN
            pass
    return parse_payload(kind, json.loads(text))


@cache
def decoder_of(declared: Any) -> Callable[[str], msgspec.Struct]:
    fields = [(name, Any, declared._field_defaults.get(name, msgspec.NODEFAULT)) for name in declared._fields]
    return msgspec.json.Decoder(msgspec.defstruct(declared.__name__, fields, forbid_unknown_fields=True)).decode


def json_of(value: Any) -> str:
    """Encode JSON data as ASCII. msgspec is much quicker, but escapes less, and writes NaN and infinity as null."""
    try:
        text = encode(value).decode()
    except (TypeError, ValueError, OverflowError):
        return dumps(value)
    if not text.isascii():
        text = text.encode("ascii", "backslashreplace").decode()
        if "\\x" in text or "\\U" in text:  # of Python's three escapes, JSON has only \u
            return dumps(value)
    if "null" not in text or (type(value) is dict and text.count("null") == countOf(value.values(), None)):
        return text
    return dumps(value)


def without_large_parts(value: Any, contents: dict[str, str]) -> str:
    """Encode a value as JSON, with a hash in place of each large part and each setup. Those go into `contents`."""
    if isinstance(value, dict):
        output = value.get("output")  # the usual large part, best encoded once
        is_split = "setup" in value or (isinstance(output, str) and len(output) > LARGE)
        if not is_split and len(text := json_of(value)) <= LARGE:
            return text
        members = (f"{json_of(key)}:{member_text(key, item, contents)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if len(text := json_of(value)) <= LARGE:
        return text
    if isinstance(value, list):
        return "[" + ",".join(without_large_parts(item, contents) for item in value) + "]"
    return mark(text, contents)


def member_text(key: str, item: Any, contents: dict[str, str]) -> str:
    """Encode one member of a dict. A setup, or a large state, is one part: many runs have the very same."""
    if key == "setup" or (key == "state" and len(json_of(item)) > LARGE):
        return mark(json_of(item), contents)
    return without_large_parts(item, contents)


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
