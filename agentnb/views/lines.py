"""Each step, call and other event as one line that unfolds. Every view, in HTML or plain text, is made of these."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.context.outline import CallSpan, Outline, StepSpan
from agentnb.messages import Json, text_of
from agentnb.views.text import gist, prose_gist
from agentnb.views.words import dollars, duration, tokens
from agentnb.words import plural

SOURCES = {"python": "code", "bash": "command"}
EDITS = {"trim": "Trimmed", "compact": "Compacted", "forget_thinking": "Thinking left out"}
# The log closes these as failures too, though nothing is known to have gone wrong. Only the harness's words tell.
NO_FAULTS = {
    "The process stopped during this call": "unknown",
    "The transcript has no result": "unknown",
    "The user denied this call": "denied",
    "This call was not run": "skipped",
    "The user interrupted this call": "interrupted",
    "Interrupted.": "interrupted",
}


Row = StepSpan | CallSpan | ev.Event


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
    facts: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # what must be seen without unfolding
    parts: list[Part] = field(default_factory=list)
    images: Sequence[Json] = ()
    tables: Sequence[Json] = ()
    children: Sequence[Outline] = ()

    def __str__(self) -> str:
        status = "" if self.status == "completed" else self.status
        facts = " · ".join(filter(None, [status, *self.facts, duration(self.ms)]))
        return f"{self.position:>4}  {gist(self.label)}  {self.gist}" + f"  ({facts})" * bool(facts)


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def extent(row: Row) -> tuple[int, int]:
    """The positions of its first and its last event."""
    if isinstance(row, ev.Event):
        return row.position, row.position
    return row.opening.position, (row.closing or row.opening).position


def status_of(error: str) -> str:
    return next((status for words, status in NO_FAULTS.items() if error.startswith(words)), "failed")


def lines_of(rows: Iterable[Row], live: Sequence[ev.Event] = ()) -> list[Line]:
    """`live` is the events of a session that is running. What was left open before its latest step is not."""
    latest = next((e.position for e in reversed(live) if e.kind in ("run_started", "step_started")), 0)
    return [line_of(row, "running" if live and extent(row)[0] >= latest else "unfinished") for row in rows]


def line_of(row: Row, unfinished: str = "unfinished") -> Line:
    if isinstance(row, StepSpan):
        return step_line(row, unfinished)
    return call_line(row, unfinished) if isinstance(row, CallSpan) else event_line(row)


def step_line(span: StepSpan, unfinished: str) -> Line:
    opening, closing = span.opening.body, span.closing and span.closing.body
    assert isinstance(opening, ev.StepStarted)
    model = opening.model or "unknown model"
    line = Line(*extent(span), "step", f"Step {opening.step}", model)
    if not isinstance(closing, ev.StepCompleted | ev.StepFailed):
        line.status = unfinished
        return line
    line.ms = closing.ms
    usage = {name: count or 0 for name, count in (closing.usage or {}).items()}
    if any(usage.values()):
        written = usage.get("output_tokens", 0)
        line.facts = [f"{tokens(sum(usage.values()) - written)} → {tokens(written)} tokens", dollars(closing.cost)]
    if isinstance(closing, ev.StepFailed):
        line.status, line.gist = status_of(closing.error), gist(closing.error)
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
        usage.get("cache_read_tokens") and f"{usage['cache_read_tokens']:,} tokens from the cache",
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
    """What the provider did by itself, in a sentence."""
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
    """All of a call's arguments: as source code only where that leaves nothing out."""
    if list(arguments) == [SOURCES.get(name)] and isinstance(source := arguments[SOURCES[name]], str):
        return Part("Code", source, name)
    return Part("Input", as_json(arguments), "json")


def call_line(span: CallSpan, unfinished: str) -> Line:
    closing = span.closing and span.closing.body
    line = Line(*extent(span), "call", span.name, arguments_gist(span.input), children=span.children)
    line.parts = [input_part(span.name, span.input)]
    if not isinstance(closing, ev.ToolCompleted | ev.ToolFailed):
        line.status = "waiting" if isinstance(span.opening.body, ev.ApprovalRequested) else unfinished
        return line
    line.ms, line.images, line.tables = closing.ms, closing.images, closing.tables
    line.parts += [Part("Output", closing.output)] if closing.output else []
    if isinstance(closing, ev.ToolFailed):
        line.status = status_of(closing.error)
        title, form = ("Error", "error") if line.status == "failed" else ("The model was told", "plain")
        line.parts.append(Part(title, closing.error, form))
        line.alerts.append(gist(closing.error.strip().rpartition("\n")[2], 200))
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
            return line("note", EDITS.get(body.operation, body.operation.title()), " ".join(filter(None, told)))
        case ev.Emitted({"credential": credential, "action": action}) if event.kind == "credential_used":
            return line("note", "Credential", f"{credential}: {action}")
    return line("note", event.kind, as_json(event.payload), "json")


def add_credentials(line: Line, uses: Sequence[Json]) -> None:
    """A call may make hundreds of requests, so a run's view tells of them in the call's own line."""
    counts = Counter(str(use.get("credential")) for use in uses)
    line.alerts += [gist(f"Used the credential {name} in {plural(n, 'request')}") for name, n in counts.items()]
    line.parts.append(Part("Credentials", "\n".join(f"{use.get('credential')}: {use.get('action')}" for use in uses)))


def captions(started: ev.RunStarted) -> list[str]:
    return [gist(f"@{share['name']}: {share.get('caption') or share['kind']}", 20_000) for share in started.shares]
