"""OpenTelemetry traces. Steps that hold their requests are threaded by those, and the rest by their parents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from agentnb.events import CallOutcome
from agentnb.formats.readers import span_attributes as read_span
from agentnb.formats.readers.builder import Builder, Output, Turn
from agentnb.formats.readers.conversation import (
    Asked,
    Conversation,
    Ending,
    Failure,
    Malformed,
    Notes,
    Prompt,
    Reply,
    check_branches,
    check_nesting,
)
from agentnb.formats.readers.exchanges import History, Said, Threads, add_new
from agentnb.formats.readers.json_files import Record, lines_in, take_each
from agentnb.formats.readers.spans import Span, holds_spans, spans_in

NAME = "OpenTelemetry traces"
MAX_DEPTH = 200  # of spans within spans, beyond which no ancestor is looked for
PAUSES = ("interrupt", "max_steps", "budget")


def recognises(records: Sequence[Record]) -> bool:
    return holds_spans(next(iter(lines_in(records)), records[0]).value)


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    found: list[Span] = []
    take_each(lines_in(records), lambda value: found.extend(spans_in(value)))
    if not (conversations := Traces(found, notes).conversations()):
        raise Malformed("it holds OpenTelemetry spans, but none of a model's call in OpenInference or `gen_ai` terms")
    return conversations


class Line(Builder):
    """A conversation, with the span that it began at."""

    def __init__(self, notes: Notes, root: Span) -> None:
        super().__init__(notes)
        self.root, self.owner = root, root.id
        self.last_parent: str | None = None  # the span of its latest run, if it is threaded by parents


class Traces:
    def __init__(self, spans: list[Span], notes: Notes) -> None:
        self._notes = notes
        self._spans = {span.id: span for span in sorted(spans, key=lambda span: (span.start or 0, span.end or 0))}
        self._lines: list[Line] = []
        self._threads: Threads[tuple[Line, int]] = Threads(lambda at: len(at[0].turns) == at[1])
        self._by_parent: dict[str | None, Line] = {}
        self._branches: Counter[str] = Counter()  # by the span that they began at
        self._named: dict[str, Line] = {}
        self._calls = [span for span in self._spans.values() if read_span.is_call(span.attributes)]
        self._unmatched: dict[str, list[Span]] = {}  # calls' spans, by id, or else by trace and tool
        for span in self._calls:
            call = read_span.call_in(span.attributes)
            self._unmatched.setdefault(call["id"] or f"{trace_of(span)} {call['name']}", []).append(span)
        self._callers: dict[str, tuple[Line, Turn, int]] = {}  # by a call's span

    def conversations(self) -> list[Conversation]:
        steps = {id: span for id, span in self._spans.items() if read_span.is_step(span.attributes)}
        # A framework's span around its SDK's is the same step again.
        around = {span.id for step in steps.values() for span in self._ancestors(step) if span.id in steps}
        calls = {span.id for span in self._calls}
        for span in self._spans.values():
            if span.id in steps and span.id not in around:
                history = History()
                history.extend(read_span.pieces_in(span.attributes, read_span.INPUT, self._notes))
                if history.pieces:
                    self._thread(span, history)
                else:
                    self._line_under(span).add(self._step(span, Asked(span.start)))
            elif span.id in calls:
                self._add_call(span)
        for parent, line in self._by_parent.items():
            self._end(line, parent)
        self._notes.skipped.update("call without a step" for _ in calls - self._callers.keys())
        parts = {*calls, *(steps.keys() - around), *self._by_parent}
        self._notes.skipped.update("span of another kind" for _ in self._spans.keys() - parts)
        return self._nested()

    def _ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(MAX_DEPTH):
            if span.parent not in self._spans:
                return
            yield (span := self._spans[str(span.parent)])

    def _new_line(self, span: Span) -> Line:
        self._lines.append(line := Line(self._notes, span))
        return line

    def _step(self, span: Span, asked: Asked) -> Reply | Failure:
        reply = read_span.reply_in(span.attributes, self._notes)
        if span.error and not reply.content:
            return Failure(span.id, span.end, span.error, asked._replace(model=reply.model), goes_on=True)
        return reply._replace(key=span.id, time=span.end, asked=asked)

    def _thread(self, span: Span, history: History) -> None:
        link = self._threads.link(history)
        line, length = link.place.at if link.place else (self._new_line(span), 0)
        if length < len(line.turns):  # a branch
            earlier, line = line, self._new_line(line.root)
            line.owner = span.id
            self._branches[line.root.id] += 1
            check_branches(self._branches[line.root.id])
            line.extend(turn.head for turn in earlier.turns[length - 1 : length])
            line.turns[:0] = earlier.turns[: length - 1]
        add_new(line, self._unanswered(line, link.new), span.start)
        system = "\n\n".join(filter(None, [*read_span.system_in(span.attributes), *history.system]))
        setup = {"system": system, "tools": read_span.tools_in(span.attributes)}
        line.add(step := self._step(span, Asked(span.start, setup, sent=link.sent)))
        if isinstance(step, Failure):
            self._threads.note_failure(history, link, (line, len(line.turns)))
            return
        self._threads.note(history, link, step, (line, len(line.turns)))
        for slot, call in line.open_calls.items():
            spans = self._unmatched.get(call["id"]) or self._unmatched.get(f"{trace_of(span)} {call['name']}")
            if spans:
                self._callers[spans.pop(0).id] = (line, line.turns[-1], slot)

    def _unanswered(self, line: Line, pieces: Sequence[Said]) -> Iterator[Said]:
        """Leave out the results that calls' spans have already given, but take their text: it is what the model saw."""
        turn = line.last_reply
        calls = turn.head.calls if turn and isinstance(turn.head, Reply) else []
        slots = {call["id"]: slot for slot, call in enumerate(calls) if turn and slot in turn.results}
        for piece in pieces:
            if turn and isinstance(piece, Output) and (slot := slots.pop(piece.call_id, None)) is not None:
                turn.results[slot] = turn.results[slot]._replace(text=piece.text, images=piece.images)
            else:
                yield piece

    def _line_under(self, span: Span) -> Line:
        """Find the conversation of a span's parent, and start the parent's run there if this is its first child."""
        if (parent_id := span.parent or span.id) not in self._by_parent:
            parent = self._spans.get(parent_id, span)
            name = str(span.attributes.get("gen_ai.conversation.id") or parent_id)
            if line := self._named.get(name):
                self._end(line, line.last_parent)
            line = self._by_parent[parent_id] = self._named[name] = line or self._new_line(parent)
            line.last_parent = parent_id
            asked = [
                p for p in read_span.pieces_in(parent.attributes, read_span.INPUT, self._notes) if isinstance(p, Prompt)
            ]
            if not asked:
                self._notes.lacking.add("prompts")
            if not parent.attributes.get("agentnb.run.resumed"):
                line.add((asked[-1] if asked else Prompt("", None, "", []))._replace(key=parent_id, time=parent.start))
        return self._by_parent[parent_id]

    def _add_call(self, span: Span) -> None:
        """Give a call its span's result. A step that does not list its calls gets those that follow it."""
        attributes, call = span.attributes, read_span.call_in(span.attributes)
        if span.id not in self._callers:
            is_followed = span.parent in self._by_parent or str(attributes.get("gen_ai.conversation.id")) in self._named
            line = self._line_under(span) if is_followed else None
            if not line or not line.last_reply or not isinstance(line.last_reply.head, Reply):
                return
            if not line.expects(call["id"]):
                line.amend([call])
            self._callers[span.id] = (
                line,
                line.last_reply,
                next(s for s, c in line.open_calls.items() if c["id"] == call["id"]),
            )
        line, turn, slot = self._callers[span.id]
        status: Any = attributes.get("agentnb.tool.status")
        outcome: Any = status if status in get_args(CallOutcome) else "failed" if span.error else None
        assert isinstance(turn.head, Reply)
        if slot not in turn.results and line.expects(call_id := turn.head.calls[slot]["id"]):
            text = "\n".join(filter(None, [read_span.result_in(attributes), span.error]))
            line.add(Output(call_id, text, [], span.end, outcome))

    def _end(self, line: Line, parent_id: str | None) -> None:
        parent = self._spans.get(parent_id or "")
        if not parent or line.last_parent != parent_id:
            return
        reason: Any = parent.attributes.get("agentnb.run.reason")
        if parent.error or reason in PAUSES:
            line.add(Ending("", parent.end, "failed" if parent.error else reason, parent.error or ""))

    def _nested(self) -> list[Conversation]:
        """Make the conversations. One that began within a call's span is that call's child."""
        callers: dict[Line, tuple[Line, Turn, int]] = {}
        depths: dict[Line, int] = {}
        for line in self._lines:
            caller = next((self._callers[s.id] for s in self._ancestors(line.root) if s.id in self._callers), None)
            if caller and caller[0] in depths:
                callers[line] = caller
            depths[line] = depths[callers[line][0]] + 1 if line in callers else 0
            check_nesting(depths[line])
        tops: list[Conversation] = []
        for line in reversed(self._lines):
            if line.turns and isinstance(last := line.turns[-1].head, Failure):
                line.turns[-1].head = last._replace(goes_on=False)
            if line.turns:
                conversation = line.conversation(f"otel {line.root.id}", owner=line.owner, branches=True)
                _, turn, slot = callers.get(line, (None, None, 0))
                (turn.children.setdefault(slot, []) if turn else tops).insert(0, conversation)
        return tops


def trace_of(span: Span) -> str:
    return span.id.partition(" ")[0]
