"""What there is to say about a run as a whole."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.outline import CallSpan, Outline, StepSpan
from agentnb.messages import Json, Usage
from agentnb.views.lines import Line, Part, Row, add_credentials, captions, extent, input_part, line_of, lines_of
from agentnb.views.text import Room, exact
from agentnb.views.words import dollars, duration, tokens
from agentnb.words import plural

PAUSES = {
    "stepped": ("Paused after the steps that you asked for.", "%agent step", "%agent resume"),
    "max_steps": ("Paused at the step limit.", "%agent resume"),
    "budget": ("Paused at the budget.", "%agent resume"),
    "interrupt": ("Paused by an interrupt.", "%agent resume"),
    "approval": ("Paused for your approval.",),
    "superseded": ("Left unfinished: a new prompt took over.",),
    "died": ("Paused: the run stops here, unfinished.", "%agent resume"),
}
MOST_EXHIBITS = 12


class Approval(NamedTuple):
    id: str
    name: str
    call: Part


class Report:
    """`first` is the position from which the events are this view's own."""

    def __init__(self, outline: Outline, first: int = 0) -> None:
        self.outline, self.first = outline, first
        stop = outline.stop
        self.status = outline.status or ("running" if outline.live else "paused")
        self.prompt = outline.started.prompt if outline.started else ""
        self.shares = captions(outline.started) if outline.started else []
        self.answer = stop.text if isinstance(stop, ev.RunCompleted) else ""
        self.is_data = isinstance(stop, ev.RunCompleted) and stop.output is not None
        self.error = stop.error if isinstance(stop, ev.RunFailed) else ""
        self.reason = stop.reason if isinstance(stop, ev.RunPaused) else "died" if self.status == "paused" else ""
        self.pause, *self.commands = PAUSES.get(self.reason, ("Paused." if self.reason else "",))
        self.commands += ["%agent resume", "%agent retry"] if self.error else []

    def child(self, outline: Outline) -> "Report":
        return Report(outline)

    @property
    def name(self) -> str:
        return str(agent_of(self.outline).get("name") or "agent")

    @property
    def approvals(self) -> list[Approval]:
        stop = self.outline.stop
        waiting = stop.approvals if isinstance(stop, ev.RunPaused) and stop.reason != "superseded" else ()
        calls = [input_part(request["name"], request["input"]) for request in waiting]
        return [
            Approval(exact(request["tool_call_id"]), exact(request["name"]), call._replace(text=exact(call.text)))
            for request, call in zip(waiting, calls, strict=True)
        ]

    @cached_property
    def models(self) -> list[str]:
        steps = (row.opening.body for row in self.outline.rows if isinstance(row, StepSpan))
        used = dict.fromkeys(step.model for step in steps if isinstance(step, ev.StepStarted) and step.model)
        return list(used) or list(agent_of(self.outline).get("models") or ())[:1]

    @property
    def labels(self) -> list[str]:
        """What the reader must not overlook, in a child too."""
        family = list(self.outline.family())
        scripted = any("scripted" in Report(member).models for member in family)
        return ["scripted model"] * scripted + ["unconfined"] * any(map(is_unconfined, family))

    @property
    def facts(self) -> list[str]:
        outline, nested = self.outline, len(list(self.outline.family())) - 1
        facts = [
            ", ".join(model for model in self.models if model != "scripted"),
            plural(outline.steps, "step"),
            self._time,
            spent(outline.usage, outline.cost),
            f"with {plural(nested, 'nested run')}: {self._inclusive}" if nested else "",
        ]
        return list(filter(None, facts))

    @property
    def totals(self) -> list[str]:
        """With its nested runs rolled up."""
        return list(filter(None, [self._time, self._inclusive]))

    @property
    def _time(self) -> str:
        return duration(self.outline.stop.ms) if self.outline.stop else ""

    @property
    def _inclusive(self) -> str:
        family = list(self.outline.family())
        costs = [member.cost for member in family]
        return spent(
            sum((member.usage for member in family), Usage()), None if None in costs else sum(filter(None, costs))
        )

    @property
    def positions(self) -> str:
        events = self.outline.events
        return f"positions {events[0].position}–{events[-1].position}" if events else ""

    @cached_property
    def rows(self) -> list[Row]:
        """Those that ended in this view's own events, and the calls that are still open."""
        rows = self.outline.rows
        return [row for row in rows if extent(row)[1] >= self.first or (isinstance(row, CallSpan) and not row.closing)]

    def lines(self, room: Room) -> Iterator[Line | str]:
        """The lines that fit, and a sentence in place of the others."""
        rows, uses = [], defaultdict(list)
        for row in self.rows:
            use = row.payload if isinstance(row, ev.Event) and row.kind == "credential_used" else {}
            if (call_id := str(use.get("tool_call_id"))) in self.outline.calls:
                uses[call_id].append(use)
            else:
                rows.append(row)

        def drawn(row: Row) -> Line:
            [line] = lines_of([row], self.outline.events if self.status == "running" else ())
            if isinstance(row, CallSpan) and row.id in uses:
                add_credentials(line, uses[row.id])
            return line

        head, tail = room.share_of(len(rows))
        if earlier := len(self.outline.rows) - len(self.rows):
            yield f"{plural(earlier, 'earlier line')} before position {self.first}"
        yield from map(drawn, rows[:head])
        if hidden := len(rows) - head - tail:
            yield f"{plural(hidden, 'more line')}: see %agent timeline"
        yield from map(drawn, rows[len(rows) - tail :])

    def exhibits(self) -> list[Line]:
        """The latest calls that drew a plot or a table. A nested run's go by the call that started it."""
        calls = [row for row in self.rows if isinstance(row, CallSpan)]
        found = [(call, inner) for call in calls for inner in calls_within(call) if has_exhibit(inner)]
        return [
            replace(line_of(inner), label=call.name, position=call.opening.position)
            for call, inner in found[-MOST_EXHIBITS:]
        ]


def calls_within(call: CallSpan) -> list[CallSpan]:
    return [*(inner for child in call.children for run in child.family() for inner in run.calls.values()), call]


def has_exhibit(call: CallSpan) -> bool:
    closing = call.closing and call.closing.body
    return isinstance(closing, ev.ToolCompleted | ev.ToolFailed) and bool(closing.images or closing.tables)


def agent_of(outline: Outline) -> Json:
    return (outline.started and outline.started.agent) or {}


def is_unconfined(outline: Outline) -> bool:
    """By its agent or by its calls: a run may be resumed with another sandbox than it began with."""
    sandboxes = (getattr(call.closing.body, "sandbox", None) for call in outline.calls.values() if call.closing)
    return agent_of(outline).get("sandbox") == "unconfined" or any(
        sandbox and sandbox.get("confinement") == "unconfined" for sandbox in sandboxes
    )


def spent(usage: Usage, cost: float | None) -> str:
    price = "cost unknown" if cost is None else dollars(cost)
    counted = f"{tokens(usage.context_tokens)} → {tokens(usage.output_tokens)} tokens"
    return f"{counted} · {price}" if usage != Usage() else price
