"""Lets the model read its own session, including what its context has left out."""

from collections.abc import Iterable, Sequence

from agentnb.context.long_outputs import self_contained
from agentnb.context.plain_text import text_of_block, text_of_event
from agentnb.context.turns import covered
from agentnb.errors import ToolError
from agentnb.events import CallEnd, ContextEdited, Emitted, Event, StepCompleted
from agentnb.tools.protocol import ToolCall

PAGE = 12_000
MAX_HITS = 20
AROUND = 200


def recall(
    call: ToolCall, position: int | None = None, stop: int | None = None, offset: int = 0, query: str = ""
) -> str:
    """Read earlier parts of this session that were left out or shortened. Give a position, or a query.

    Args:
        position: The position to read.
        stop: Read all positions from `position` up to, not including, this one.
        offset: The character to start from, in something long.
        query: Words to search for, in any case and order. Gives the positions, oldest first, with excerpts.
    """
    events = without_hidden(call.events)
    if position is not None and not -len(events) <= position < len(events):
        raise ToolError(f"Positions run from 0 to {len(events) - 1}.")
    blobs = call._harness.store.blobs
    in_range = (self_contained(event, blobs) for event in events[position:stop])  # one long output at a time
    if query.split():
        return search(in_range, query)
    if position is None:
        raise ToolError("Give a position or a query.")
    if stop is None:
        text = (text_of_event(self_contained(events[position], blobs)) or ("", ""))[1]
    else:
        texts = ((event.position, text_of_event(event)) for event in in_range)
        text = "\n\n".join(f"[{at}] {found[0]}: {found[1]}" for at, found in texts if found)
    if not text:
        raise ToolError(f"There is no text at position {position}. Read a range with `stop`, or search.")
    offset = max(offset, 0)
    more = f"\n[{len(text)} characters in all. Read on with offset {offset + PAGE}.]"
    return text[offset : offset + PAGE] + (more if len(text) > offset + PAGE else "")


def without_hidden(events: Sequence[Event]) -> list[Event]:
    """Blank the events that an experiment has hidden, keeping every position."""
    edits = (event.body for event in events if isinstance(event.body, ContextEdited))
    hidden = covered([span for edit in edits if edit.hidden for span in edit.ranges], len(events))
    return [event._replace(body=Emitted({})) if event.position in hidden else event for event in events]


def search(events: Iterable[Event], query: str) -> str:
    words = query.lower().split()
    hits = []
    for event in events:
        label, text = text_of_event(event) or ("", "")
        lowered = text.lower()
        if not is_own_echo(event) and all(word in lowered for word in words):
            at = lowered.find(query.lower()) if query.lower() in lowered else lowered.find(max(words, key=len))
            start = max(at - AROUND, 0)
            hits.append(f"[{event.position}] {label}, from offset {start}: {text[start : at + len(query) + AROUND]}")
    if len(hits) > MAX_HITS:
        skipped = f"[{len(hits) - MAX_HITS} more. Add words, or narrow the search with `position` and `stop`.]"
        hits[MAX_HITS // 2 : -MAX_HITS // 2] = [skipped]
    return "\n\n".join(hits) or "Nothing in this session has all of those words."


def is_own_echo(event: Event) -> bool:
    """Tell whether an event is only an earlier use of this tool, which holds the words that it looked for."""
    if isinstance(body := event.body, StepCompleted):
        return [block.get("name") for block in body.content if text_of_block(block)][:1] == ["recall"]
    return isinstance(body, CallEnd) and body.name == "recall"
