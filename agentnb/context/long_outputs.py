"""Keeps a very long output in a blob. Its event, which every wake and view reads, holds only the two ends."""

from contextlib import suppress
from typing import TypeVar

from agentnb import events as ev
from agentnb.errors import LogError
from agentnb.messages import Json
from agentnb.support.blobs import Blobs
from agentnb.support.redaction import redact

LONG = 5_000_000  # characters. Up to here an output stays in its event, where SQL and a search can read it
LEAST_KEPT = 30_000
GAP = "\n[… {count:,} characters are left out here. The recall tool and session.output(position) give them. …]\n"

B = TypeVar("B", bound=ev.Body)


def split(output: str, blobs: Blobs, max_result_chars: int) -> tuple[str, Json | None]:
    """Return an event's `output` and `bulk`. The ends hold all that the model is shown, so its request is the same."""
    kept = max(LEAST_KEPT, max_result_chars)
    longest = max(LONG, 2 * kept)
    if len(output) <= longest or len(output := redact(output)) <= longest:
        return output, None
    try:
        digest = blobs.put(output.encode(errors="surrogatepass"))
    except (LogError, OSError):  # the event then holds it all, and is kept until the log can take it
        return output, None
    head = kept * 2 // 3
    ends = output[:head] + GAP.format(count=len(output) - kept) + output[head - kept :]
    return ends, {"blob": digest, "characters": len(output)}


def characters_outside(body: ev.CallEnd) -> int:
    """Count how much longer the whole output is than the event's."""
    return int(body.bulk["characters"]) - len(body.output) if body.bulk else 0


def whole(body: B, blobs: Blobs) -> B:
    """Put all of a call's output back into its body. Raises `LogError` if the blob is missing or damaged."""
    if isinstance(body, ev.CallEnd) and body.bulk:
        output = blobs.get(body.bulk["blob"]).decode(errors="surrogatepass")
        return body._replace(output=output, bulk=None)  # type: ignore[return-value]
    return body


def self_contained(event: ev.Event, blobs: Blobs) -> ev.Event:
    """Make an event that needs no blob for its output. If that is gone, the gap between its ends says so."""
    if not (isinstance(body := event.body, ev.CallEnd) and body.bulk):
        return event
    with suppress(LogError, UnicodeDecodeError):
        return event._replace(body=whole(body, blobs))
    gap = GAP.format(count=0).partition(" characters")[2]
    output = body.output.replace(gap, " characters are lost: the log's blobs lack them. …]\n")
    return event._replace(body=body._replace(output=output, bulk=None))
