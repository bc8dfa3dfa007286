"""An export as one table of events, with the figures in columns of their own."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from agentnb import events as ev
from agentnb.formats.bundle import Bundle, Part
from agentnb.formats.readers.fields import label
from agentnb.messages import Json, Usage
from agentnb.support.blobs import Blobs

TEXTS = ("model", "tool_call_id", "name", "parent_run_id", "parent_tool_call_id", "outcome", "failure")
AMOUNTS = ("first_token_ms", "ms", "cost")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("session_id", "session_name", "parent_session_id"), pa.string()),
        **dict.fromkeys(("forked_at", "position"), pa.int32()),
        **dict.fromkeys(("kind", "run_id"), pa.string()),
        "created_at": pa.timestamp("us", "UTC"),  # Spark reads no finer
        "payload": pa.string(),
        "step": pa.int32(),
        **dict.fromkeys(TEXTS, pa.string()),
        **dict.fromkeys(Usage.__slots__, pa.int64()),
        **dict.fromkeys(AMOUNTS, pa.float64()),
    }
)


def write(bundle: Bundle, blobs: Blobs, path: Path) -> None:
    rows = [row for part in bundle.parts.values() for row in rows_of(part)]
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), path, compression="zstd")


def rows_of(part: Part) -> Iterator[Json]:
    parent, forked_at = part.fork_of or (None, None)
    session = {"session_name": part.name, "parent_session_id": parent, "forked_at": forked_at}
    model = None
    for event in part.events:
        body, payload = event.body, event.stored_payload
        model = body.model if isinstance(body, ev.StepStarted) else model
        figures = {} if isinstance(body, ev.Emitted) else (payload.get("usage") or {}) | body._asdict()
        if isinstance(body, ev.StepEnd):
            figures["model"] = model
        figures |= {name: label(figures[name]) for name in TEXTS if figures.get(name)}
        yield figures | session | event._asdict() | {"created_at": event.created_at, "payload": json.dumps(payload)}
