"""Finding rows by their words. Drawing a line costs far more than looking through it, so none is drawn here."""

from collections.abc import Callable, Sequence
from typing import Any

from agentnb import events as ev
from agentnb.context.rendering import result_text
from agentnb.state.trace import CallSpan, Row, StepSpan
from agentnb.support.cycle_collector import collector_slowed
from agentnb.views.lines import event_line, server_work
from agentnb.views.waterfall import rows_of


def has_failed(row: Row) -> bool:
    body = (row if isinstance(row, ev.Event) else row.closing or row.opening).body
    if isinstance(body, ev.StepFailed | ev.RunFailed):
        return body.failure != "interrupted"
    return isinstance(row, CallSpan) and row.status == "failed"


FILTERS: dict[str, Callable[[Row], bool]] = {
    "Everything": lambda row: True,
    "Steps": lambda row: isinstance(row, StepSpan),
    "Tool calls": lambda row: isinstance(row, CallSpan),
    "Errors": has_failed,
    "Prompts": lambda row: isinstance(row, ev.Event) and row.kind == "run_started",
}


class Index:
    @collector_slowed()
    def __init__(self, events: Sequence[ev.Event], is_live: bool = False) -> None:
        self._rows = rows_of(events, is_live)
        self._texts = [words_in(row).lower() for row in self._rows]

    def find(self, words: str, only: str) -> list[Row]:
        words, is_wanted = words.lower(), FILTERS[only]
        return [row for row, text in zip(self._rows, self._texts, strict=True) if words in text and is_wanted(row)]


def words_in(row: Row) -> str:
    if isinstance(row, ev.Event):
        line = event_line(row)
        return flat([line.label, *(part.text for part in line.parts)])
    opening, closing = row.opening.body, row.closing and row.closing.body
    if isinstance(row, CallSpan):
        return f"{row.name}\n{flat(row.input)}\n{result_text(closing) if isinstance(closing, ev.CallEnd) else ''}"
    assert isinstance(opening, ev.StepStarted)
    texts = [f"Step {opening.step}", opening.model or "", getattr(closing, "error", "")]
    for block in closing.content if isinstance(closing, ev.StepCompleted) else ():
        said = block.get("text") or block.get("thinking") or block.get("summary")
        texts.append(flat(said or server_work(block) or block.get("name", "")))
    return "\n".join(texts)


def flat(value: Any) -> str:
    """Write JSON data with its strings as they are, so that a search finds quotes and backslashes."""
    if isinstance(value, dict):
        return "\n".join([f"{name}={flat(item)}" for name, item in value.items()])
    return "\n".join(map(flat, value)) if isinstance(value, list) else str(value)
