"""Payloads as rows: escaped JSON text with its large parts stored once, beside the figures that queries need."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from agentnb.events import Emitted, Event, fields_of
from agentnb.messages import Json

LARGE = 4096
# A part is replaced by its hash between two marks. Escaped JSON never holds this character itself.
MARK = "\x01"
FIGURES = ("parent_run_id", "step", "started", "model", "tool_call_id", "name", "first_token_ms", "ms", "cost")

dumps = json.JSONEncoder(separators=(",", ":")).encode


def row_of(event: Event, contents: dict[str, str]) -> Json:
    """The event's columns. Its large parts are added to `contents`."""
    fields = fields_of(event.body)
    payload = without_large_parts(fields, contents)
    row = {
        "session_id": event.session_id,
        "position": event.position,
        "kind": event.kind,
        "run_id": event.run_id,
        "created_at": event.timestamp,
        "event_id": event.id,
        "payload": payload,
        "has_contents": MARK in payload,
    }
    if not isinstance(event.body, Emitted):
        row |= {name: fields[name] for name in FIGURES if name in fields} | (fields.get("usage") or {})
    return row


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


def with_large_parts(text: str, contents: Mapping[str, str]) -> str:
    parts = text.split(MARK)
    parts[1::2] = [contents[digest] for digest in parts[1::2]]
    return "".join(parts)
