"""What there is to say about a run as a whole."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.outline import CallSpan, Outline, StepSpan
from agentnb.messages import Json, Usage
from agentnb.views.lines import Line, Part, captions, input_part, line_of
from agentnb.views.text import Room, exact
from agentnb.views.words import dollars, duration, plural, tokens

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
    def rows(self) -> list[StepSpan | CallSpan | ev.Event]:
        def is_own(row: StepSpan | CallSpan | ev.Event) -> bool:
            if isinstance(row, ev.Event):
                return row.position >= self.first
            return (row.closing or row.opening).position >= self.first or (
                isinstance(row, CallSpan) and not row.closing
            )

        return list(filter(is_own, self.outline.rows))

    def lines(self, room: Room) -> Iterator[Line | str]:
        """The lines that fit, and a sentence in place of the others."""
        rows, live = self.rows, self.status == "running"
        head, tail = room.share_of(len(rows))
        if earlier := len(self.outline.rows) - len(rows):
            yield f"{plural(earlier, 'earlier line')} before position {self.first}"
        yield from (line_of(row, live) for row in rows[:head])
        if hidden := len(rows) - head - tail:
            yield f"{plural(hidden, 'more line')}: see %agent timeline"
        yield from (line_of(row, live) for row in rows[len(rows) - tail :])

    def exhibits(self) -> list[Line]:
        """The latest calls that drew a plot or a table, those of nested runs included."""
        calls = [row for row in self.rows if isinstance(row, CallSpan)]
        nested = [c for call in calls for child in call.children for run in child.family() for c in run.calls.values()]
        return [line_of(call) for call in [call for call in (*nested, *calls) if has_exhibit(call)][-MOST_EXHIBITS:]]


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
