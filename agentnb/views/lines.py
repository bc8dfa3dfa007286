"""Each step, call and other event as one line that unfolds. Every view, in HTML or plain text, is made of these."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.messages import Json, Usage, text_of
from agentnb.state.changes import in_words
from agentnb.state.trace import CallSpan, Row, StepSpan, Trace
from agentnb.support.words import plural
from agentnb.views.formatting import dollars, duration, tokens_used
from agentnb.views.text import gist, prose_gist

SOURCES = {"python": "code", "bash": "command"}
EDITS = {"trim": "Trimmed", "compact": "Compacted", "forget_thinking": "Thinking left out"}


class Part(NamedTuple):
    title: str
    text: str
    form: str = ""  # "markdown", "error", or a language to highlight


@dataclass
class Line:
    position: int
    end: int  # the position of its closing event
    kind: str  # prompt, step, call, note or stop
    label: str
    gist: str = ""
    status: str = "completed"
    ms: float | None = None
    first_token_ms: float | None = None
    tokens: str = ""  # a fact that a narrow view leaves out
    facts: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # what must be seen without unfolding
    changes: str = ""  # what a call did to the state, in short
    parts: list[Part] = field(default_factory=list)
    images: Sequence[Json] = ()
    tables: Sequence[Json] = ()
    charts: Sequence[Json] = ()
    children: Sequence[Trace] = ()

    def __str__(self) -> str:
        status = "" if self.status == "completed" else self.status
        facts = " · ".join(filter(None, [status, self.tokens, *self.facts, duration(self.ms)]))
        told = f"{self.gist}  → {self.changes}" if self.changes else self.gist
        return f"{self.position:>4}  {gist(self.label)}  {told}" + (f"  ({facts})" if facts else "")


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def extent(row: Row) -> tuple[int, int]:
    """Give the positions of a row's first and its last event."""
    if isinstance(row, ev.Event):
        return row.position, row.position
    return row.opening.position, (row.closing or row.opening).position


def line_of(row: Row) -> Line:
    if isinstance(row, StepSpan):
        return step_line(row)
    return call_line(row) if isinstance(row, CallSpan) else event_line(row)


def step_line(span: StepSpan) -> Line:
    opening, closing = span.opening.body, span.closing and span.closing.body
    assert isinstance(opening, ev.StepStarted)
    model = opening.model or "unknown model"
    line = Line(*extent(span), "step", f"Step {opening.step}", model, span.status)
    if not isinstance(closing, ev.StepEnd):
        return line
    line.ms = closing.ms
    if (usage := Usage.of(closing.usage)) != Usage():
        line.tokens, line.facts = tokens_used(usage), [dollars(closing.cost)]
    if isinstance(closing, ev.StepFailed):
        line.status, line.gist = "interrupted" if closing.failure == "interrupted" else "failed", gist(closing.error)
        line.parts = [Part("Error", closing.error, "error")]
        line.facts += [f"retry in {duration(closing.retry_in * 1000)}"] if closing.retry_in is not None else []
    else:
        thought = " ".join(block.get("thinking") or "" for block in closing.content)
        called = ", ".join(block["name"] for block in closing.content if block["type"] == "tool_use")
        line.gist = prose_gist(text_of(closing.content).strip() or thought) or gist(
            f"calls {called}" if called else model
        )
        line.first_token_ms = closing.first_token_ms
        line.parts = list(reply_parts(closing.content))
        line.alerts = list(filter(None, map(server_work, closing.content)))
    about = [
        model,
        line.first_token_ms is not None and f"first token after {duration(line.first_token_ms)}",
        usage.cache_read_tokens and f"{usage.cache_read_tokens:,} tokens from the cache",
        isinstance(closing, ev.StepCompleted) and f"stopped on {closing.stop_reason}",
    ]
    line.parts.append(Part("Model", " · ".join(map(str, filter(None, about))), "plain"))
    return line


def reply_parts(content: Sequence[Json]) -> Iterator[Part]:
    for block in content:
        summary = [part.get("text", "") for part in block.get("summary") or () if isinstance(part, dict)]
        if thought := block.get("thinking") or "\n\n".join(summary):
            yield Part("Thinking", str(thought), "markdown")
    if text := text_of(content).strip():
        yield Part("Reply", text, "markdown")


def server_work(block: Json) -> str:
    """Say what the provider did by itself, in a sentence."""
    if block["type"].endswith("_tool_use"):
        return gist(f"{block.get('name')}: {arguments_gist(block.get('input'))}", 200)
    if not block["type"].endswith("_tool_result"):
        return ""
    found = block.get("content")
    if isinstance(found, dict) and "tool_references" in found:
        return gist(f"Loaded: {', '.join(tool['tool_name'] for tool in found['tool_references']) or 'no tools'}", 400)
    if isinstance(found, list):
        titles = [str(item.get("title") or item.get("type")) for item in found if isinstance(item, dict)]
        return gist(f"Found: {'; '.join(titles) or 'nothing'}", 400)
    return gist(f"Result: {json.dumps(found, ensure_ascii=False)}", 200)


def arguments_gist(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return gist(str(arguments))
    if len(arguments) == 1 and isinstance(only := next(iter(arguments.values())), str):
        return gist(" ↵ ".join(filter(str.strip, only[:600].splitlines())))
    return gist(", ".join(f"{name}={value!r:.120}" for name, value in arguments.items()))


def input_part(name: str, arguments: Json) -> Part:
    """Show all of a call's arguments: as source code only where that leaves nothing out."""
    if list(arguments) == [SOURCES.get(name)] and isinstance(source := arguments[SOURCES[name]], str):
        return Part("Code", source, name)
    return Part("Input", as_json(arguments), "json")


def call_line(span: CallSpan) -> Line:
    closing = span.closing and span.closing.body
    line = Line(*extent(span), "call", span.name, arguments_gist(span.input), span.status, children=span.children)
    line.parts = [input_part(span.name, span.input)]
    if not isinstance(closing, ev.CallEnd):
        return line
    line.ms, line.images, line.tables, line.charts = closing.ms, closing.images, closing.tables, closing.charts
    line.parts += [Part("Output", closing.output)] if closing.output else []
    if closing.bulk:
        whole = f"{closing.bulk['characters']:,} characters, which session.output({line.end}) gives."
        line.parts.append(Part("Whole output", whole, "plain"))
    if isinstance(closing, ev.ToolFailed):
        title, form = ("Error", "error") if line.status == "failed" else ("The model was told", "plain")
        line.parts.append(Part(title, closing.error, form))
        line.alerts.append(gist(closing.error.strip().rpartition("\n")[2], 200))
    if changes := [in_words(change, most=sys.maxsize) for change in closing.changes or ()]:
        line.parts.append(Part("State", "\n".join(changes), "python"))
        line.changes = gist("; ".join(changes), 200)
    sandbox = closing.sandbox or {}
    line.facts += ["unconfined"] if sandbox.get("confinement") == "unconfined" else []
    line.alerts += [gist(notice.strip("[]"), 400) for notice in sandbox.get("notice", "").splitlines()]
    if lost := sandbox.get("lost"):
        line.parts.append(Part("Not in the snapshot", "\n".join(f"{name}: {why}" for name, why in lost.items())))
    return line


def event_line(event: ev.Event) -> Line:
    def line(kind: str, label: str, text: str, form: str = "", status: str = "completed") -> Line:
        brief = prose_gist(text) if form == "markdown" else gist(text)
        return Line(*extent(event), kind, label, brief, status, parts=[Part(label, text, form)] if text else [])

    match body := event.body:
        case ev.RunStarted():
            started = line("prompt", "Continued" if body.continues_run_id else "Prompt", body.prompt)
            started.parts += [Part("Shared", "\n".join(captions(body)), "plain")] if body.shares else []
            if body.state is not None:
                started.parts.append(Part("State", in_words({"path": [], "value": body.state}, sys.maxsize), "python"))
            started.facts += ["unconfined"] if (body.agent or {}).get("sandbox") == "unconfined" else []
            started.facts += ["scripted model"] if "scripted" in (body.agent or {}).get("models", ()) else []
            return started
        case ev.RunCompleted():
            return line("stop", "Answer", body.text, "markdown")
        case ev.RunPaused():
            return line("stop", "Paused", body.reason, status="paused")
        case ev.RunFailed():
            return line("stop", "Failed", body.error, "error", "failed")
        case ev.FailedOver():
            return line("note", "Failover", f"{body.from_model} → {body.to_model}: {body.error}")
        case ev.ModelReminded():
            return line("note", "Reminder", body.text)
        case ev.ApprovalDecided():
            return line("note", "Approved" if body.approved else "Denied", f"{body.tool_call_id} {body.reason}")
        case ev.ContextEdited():
            ranges = ",".join(f"{start}:{stop}" for start, stop in body.ranges)
            aim = "results before" if body.operation == "trim" else "position"
            told = [ranges, "" if body.target is None else f"{aim} {body.target}", body.text]
            told += [] if body.input is None else [arguments_gist(body.input)]
            told += ["(hidden from recall)"] if body.hidden else []
            return line("note", EDITS.get(body.operation, body.operation.title()), " ".join(filter(None, told)))
        case ev.RunScored():
            value = "none" if body.value is None else f"{body.value:g}"
            scored = line("note", "Score", f"{body.name} = {value}")
            scored.alerts = [gist(f"Judged by a model: {body.model}")] if body.model else []
            grounds = {"Criterion": body.criterion, "Reason": body.reason}
            scored.parts = [Part(title, text, "plain") for title, text in grounds.items() if text]
            return scored
        case ev.CredentialUsed():
            return line("note", "Credential", f"{body.credential}: {body.action}")
    return line("note", event.kind, as_json(event.payload), "json")


def add_credentials(line: Line, uses: Sequence[ev.CredentialUsed]) -> None:
    """Tell of a call's uses of credentials in its own line, since it may make hundreds of requests."""
    counts = Counter(use.credential for use in uses)
    line.alerts += [gist(f"Used the credential {name} in {plural(n, 'request')}") for name, n in counts.items()]
    line.parts.append(Part("Credentials", "\n".join(f"{use.credential}: {use.action}" for use in uses)))


def captions(started: ev.RunStarted) -> list[str]:
    return [gist(f"@{share['name']}: {share.get('caption') or share['kind']}", 20_000) for share in started.shares]
