"""What there is to say about a run as a whole."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.long_outputs import characters_outside
from agentnb.context.rendering import result_text
from agentnb.messages import Json
from agentnb.state.trace import CallSpan, Row, StepSpan, Trace
from agentnb.support.words import plural
from agentnb.views.formatting import duration, spent
from agentnb.views.lines import Line, Part, add_credentials, captions, extent, input_part, line_of
from agentnb.views.text import Space, exact, gist

PAUSES = {
    "stepped": ("Paused after the steps that you asked for.", "%agent step", "%agent resume"),
    "max_steps": ("Paused at the step limit.", "%agent resume"),
    "budget": ("Paused at the budget.", "%agent resume"),
    "interrupt": ("Paused by an interrupt.", "%agent resume"),
    "approval": ("Paused for your approval.",),
    "superseded": ("Left unfinished: a new prompt took over.",),
    "continued": ("Unfinished here: the next run goes on with it.",),
    "died": ("Paused: the run stops here, unfinished.", "%agent resume"),
}


class Approval(NamedTuple):
    id: str
    name: str
    call: Part


class Report:
    """A run's figures and lines, for the templates. `first` is where the view's own events begin."""

    def __init__(self, trace: Trace, first: int = 0) -> None:
        self.trace, self.first = trace, first
        self.status: str = trace.status
        self.reason, self.answer, self.error = trace.reason, trace.text, trace.error or ""
        self.prompt = trace.started.prompt if trace.started else ""
        self.shares = captions(trace.started) if trace.started else []
        self.is_data = isinstance(trace.stop, ev.RunCompleted) and trace.stop.output is not None
        self.pause, *self.commands = PAUSES.get(self.reason, ("Paused.",)) if self.reason else ("",)
        if missing := trace.missing_tools:
            self.pause = f"Paused at a call that it can't make. Give it the tool {' and '.join(missing)}."
            self.commands = ["%agent resume" + "".join(f" -t {name}" for name in missing if name.isidentifier())]
        self.commands += ["%agent resume", "%agent retry"] if self.error else []
        if trace.sequel:  # those commands would go to a later run
            self.pause, self.commands = PAUSES[trace.sequel][0] if self.pause else "", []
        self.is_continued = bool(trace.started and trace.started.continues_run_id)
        self.is_under_way = bool(trace.events) and trace.events[0].position < first

    def child(self, trace: Trace) -> "Report":
        return Report(trace)

    @property
    def name(self) -> str:
        return str(self.trace.agent.get("name") or "agent")

    @property
    def agent_title(self) -> str:
        """Its agent's name, if it was given one, with its models."""
        return " · ".join(filter(None, ["" if self.name == "agent" else self.name, ", ".join(self.models)])) or "agent"

    @cached_property
    def setups(self) -> dict[int, Json]:
        """By position, the steps' system prompts and tools, where they differ from the step's before."""
        return {
            e.position: e.body.setup for e in self.trace.events if isinstance(e.body, ev.StepStarted) and e.body.setup
        }

    @property
    def approvals(self) -> list[Approval]:
        waiting = [] if self.status == "running" else self.trace.approvals
        calls = [input_part(request["name"], request["input"]) for request in waiting]
        return [
            Approval(exact(request["tool_call_id"]), exact(request["name"]), call._replace(text=exact(call.text)))
            for request, call in zip(waiting, calls, strict=True)
        ]

    @cached_property
    def models(self) -> list[str]:
        steps = (row.opening.body for row in self.trace.rows if isinstance(row, StepSpan))
        used = dict.fromkeys(step.model for step in steps if isinstance(step, ev.StepStarted) and step.model)
        return list(used) or list(self.trace.agent.get("models") or ())[:1]

    @property
    def labels(self) -> list[str]:
        """What the reader must not overlook, in a child too."""
        family = list(self.trace.family())
        scripted = any("scripted" in Report(member).models for member in family)
        labels = {"scripted model": scripted, "unconfined": any(map(is_unconfined, family))}
        return [label for label, applies in labels.items() if applies]

    @property
    def warnings(self) -> list[str]:
        """What the reader would otherwise take for granted."""
        if self.trace.agent.get("budget") is None or self.trace.total_spending.cost is not None:
            return []
        return [
            "The budget does not count steps whose price is unknown. Give one, as in nb.model(NAME, price=(3, 15))."
        ]

    @property
    def facts(self) -> list[str]:
        trace, nested = self.trace, len(list(self.trace.family())) - 1
        facts = [
            ", ".join(model for model in self.models if model != "scripted"),
            plural(trace.steps, "step"),
            self._time,
            spent(trace.spending),
            f"with {plural(nested, 'nested run')}: {spent(trace.total_spending)}" if nested else "",
        ]
        return list(filter(None, facts))

    @property
    def totals(self) -> list[str]:
        """Its time and spending, with its nested runs rolled up."""
        return list(filter(None, [self._time, spent(self.trace.total_spending)]))

    @property
    def _time(self) -> str:
        return duration(self.trace.ms) if self.trace.stop else ""

    @property
    def has_exhibits(self) -> bool:
        return any(has_exhibit(call) for run in self.trace.family() for call in run.calls.values())

    @property
    def summaries(self) -> list[Trace]:
        """The runs that summarised it for a compaction."""
        return [child for child in self.trace.children if child.is_summary]

    @property
    def positions(self) -> str:
        events = self.trace.events
        return f"positions {events[0].position}–{events[-1].position}" if events else ""

    @property
    def timeline(self) -> str:
        """The command that shows all of it. A child has a session of its own."""
        is_child = self.trace.started and self.trace.started.parent_run_id
        return f"%agent timeline -s {self.trace.events[0].session_id}" if is_child else "%agent timeline"

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that ended in this view's own events, and the calls that are still open."""
        rows = sorted(self.trace.rows, key=extent)
        return [row for row in rows if extent(row)[1] >= self.first or (isinstance(row, CallSpan) and not row.closing)]

    def lines(self, space: Space) -> Iterator[Line | str]:
        """Yield the lines that fit, and a sentence in place of the others."""
        rows, uses = [], defaultdict(list)
        for row in self.rows:
            use = row.body if isinstance(row, ev.Event) else None
            if isinstance(use, ev.CredentialUsed) and use.tool_call_id in self.trace.calls:
                uses[use.tool_call_id].append(use)
            else:
                rows.append(row)

        def drawn(row: Row) -> Line:
            line = line_of(row)
            if isinstance(row, StepSpan):
                line.parts += self._calls_not_made(row)
            elif isinstance(row, CallSpan):
                line.alerts += self._clipping_of(row)
                if row.id in uses:
                    add_credentials(line, uses[row.id])
            elif isinstance(row, ev.Event) and isinstance(decided := row.body, ev.ApprovalDecided):
                call = self.trace.calls.get(decided.tool_call_id)
                line.gist = gist(": ".join(filter(None, [call.name if call else "", decided.reason]))) or line.gist
            return line

        head, tail = space.share_of(len(rows))
        if earlier := len(self.trace.rows) - len(self.rows):
            yield f"{plural(earlier, 'earlier line')} before position {self.first}"
        yield from map(drawn, rows[:head])
        if hidden := len(rows) - head - tail:
            yield f"{plural(hidden, 'more line')}: see {self.timeline}"
        yield from map(drawn, rows[len(rows) - tail :])

    @cached_property
    def _slots_with_lines(self) -> set[tuple[int, int]]:
        bodies = (call.opening.body for call in self.trace.calls.values())
        return {(b.step, b.slot) for b in bodies if isinstance(b, ev.ToolStarted | ev.ApprovalRequested | ev.CallEnd)}

    def _calls_not_made(self, step: StepSpan) -> Iterator[Part]:
        """Show the calls that a reply asks for and that have no line, as when the run paused or was forked first."""
        if isinstance(reply := step.closing and step.closing.body, ev.StepCompleted):
            for slot, use in enumerate(block for block in reply.content if block["type"] == "tool_use"):
                if (reply.step, slot) not in self._slots_with_lines:
                    yield input_part(use["name"], use["input"])._replace(title=f"Asks for {gist(use['name'], 40)}")

    def _clipping_of(self, call: CallSpan) -> list[str]:
        """Say so, if the model gets less of a result than the line has. An imported run had no limit of ours."""
        closing, limit = call.closing and call.closing.body, self.trace.agent.get("max_result_chars", 0)
        if self.setups and limit != 0:  # a small window lowers it
            limit = next(reversed(self.setups.values()))["max_result_chars"]
        length = len(result_text(closing)) + characters_outside(closing) if isinstance(closing, ev.CallEnd) else 0
        return [f"The model gets {limit:,} of its {length:,} characters"] if limit and length > limit else []


def calls_within(call: CallSpan) -> list[CallSpan]:
    return [*(inner for child in call.children for run in child.family() for inner in run.calls.values()), call]


def has_exhibit(call: CallSpan) -> bool:
    closing = call.closing and call.closing.body
    return isinstance(closing, ev.CallEnd) and bool(closing.images or closing.tables or closing.charts)


def is_unconfined(trace: Trace) -> bool:
    """Tell whether its agent or any call was unconfined: a run may be resumed with another sandbox."""
    sandboxes = (getattr(call.closing.body, "sandbox", None) for call in trace.calls.values() if call.closing)
    return trace.agent.get("sandbox") == "unconfined" or any(
        sandbox and sandbox.get("confinement") == "unconfined" for sandbox in sandboxes
    )
