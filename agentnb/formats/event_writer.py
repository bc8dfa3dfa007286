"""Writes a foreign conversation as the events that our own harness would have written."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context.rendering import DEFAULT_SETUP
from agentnb.formats.readers.conversation import (
    Asked,
    Compaction,
    Conversation,
    Ending,
    Failure,
    Item,
    Prompt,
    Reply,
    Result,
    Score,
)
from agentnb.messages import Json
from agentnb.state.progress import Call, Progress, derived_id

NO_PROMPT = "(no text)"
NO_RESULT = "The transcript has no result for this call."
# An event's id is its item's mark, and then its number among that item's events.
MARK_SHIFT = 16


def elapsed_ms(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else round((end - start) * 1000, 3)


class EventWriter:
    """Turns items into events, going on from `history`, which the log already has."""

    def __init__(self, session_id: str, history: Sequence[ev.Event], source: Conversation, about_runs: Json) -> None:
        """`about_runs` has fields for each `run_started`: its parentage, or its agent."""
        self.events = list(history)
        self.session_id, self._source, self.about_runs = session_id, source, about_runs
        self._progress = Progress.of(history)
        steps = (event.body for event in reversed(history) if isinstance(event.body, ev.StepStarted))
        self._setup = next((step.setup for step in steps if step.setup), None)
        self.time = history[-1].timestamp if history else None
        self._mark = self._count = 0
        # Of this session's own open run. One that a fork inherited is its parent's to close.
        run = self._progress.run
        self._open_run_id = run.run_id if run and run.session_id == session_id and self._progress.unfinished else None

    def write(self, item: Item, mark: int, following: Item | None) -> None:
        self._mark, self._count = mark << MARK_SHIFT, 0
        if not self.events and (metadata := self._metadata()):
            self._add(ev.Emitted(metadata), item.time, kind="metadata")
        if isinstance(item, Result):
            self._result(item)
        elif isinstance(item, Reply):
            self._reply(item, goes_on=item.goes_on or isinstance(following, Reply))
        elif isinstance(item, Prompt):
            self._prompt(item)
        elif isinstance(item, Failure):
            self._failure(item)
        elif isinstance(item, Ending):
            self._ending(item)
        elif isinstance(item, Score):
            self._score(item)
        else:
            self._compaction(item)
        self.time = item.time

    @property
    def open_reply(self) -> Reply | None:
        """The last reply, if its calls have no results yet."""
        body = self.events[self._progress.reply_position].body if self._progress.calls else None
        return Reply("", None, body.content) if isinstance(body, ev.StepCompleted) else None

    def _own_setup(self) -> Json:
        return {"system": self._source.system, "tools": self._source.tools, "settings": {}, "foreign": True}

    def _metadata(self) -> Json:
        """Return the source's metadata, with its system prompt and tools if it has no step to hold them."""
        source = self._source
        is_held = not (source.system or source.tools) or any(isinstance(item, Reply | Failure) for item in source.items)
        return source.metadata if is_held else source.metadata | {"setup": self._own_setup()}

    def _add(self, body: ev.Body, time: float | None, run_id: str | None = None, kind: str | None = None) -> None:
        run_id = run_id or self._open_run_id
        event_id, self._count = self._mark + self._count % (1 << MARK_SHIFT), self._count + 1
        kind = kind or ev.KINDS[type(body)]
        event = tuple.__new__(ev.Event, (self.session_id, len(self.events), kind, run_id, time, event_id, body, None))
        self._progress.apply(event)
        self.events.append(event)
        if type(body) is ev.RunStarted:
            self._open_run_id = run_id
        elif type(body) is ev.RunCompleted:
            self._open_run_id = None

    def _start_run(self, started: ev.RunStarted, time: float | None) -> None:
        started = started._replace(**self.about_runs) if self.about_runs else started
        self._add(started, time, derived_id("run", self.session_id, len(self.events)))

    def _be_in_a_run(self, time: float | None) -> None:
        progress = self._progress
        if not progress.run:
            self._start_run(ev.RunStarted(NO_PROMPT), time)
        elif not self._open_run_id:
            self._start_run(ev.RunStarted(progress.started.prompt, continues_run_id=progress.run_id), self.time)
            self._announce_calls([self.time] * (max(progress.calls, default=0) + 1))

    def _announce_calls(self, times: Sequence[float | None]) -> None:
        """Start the open calls in this run, at their times by slot."""
        progress = self._progress
        for call in progress.calls.values():
            started = ev.ToolStarted(progress.call_id(call), progress.step, call.slot, call.name, call.input)
            self._add(started, times[call.slot])

    def _run_ms(self, time: float | None) -> float | None:
        return elapsed_ms((self._progress.run and self._progress.run.timestamp) or None, time)

    def _prompt(self, prompt: Prompt) -> None:
        if prompt.is_aside and self._progress.unfinished and not prompt.attachments and prompt.text.strip():
            self._be_in_a_run(prompt.time)
            self._close_calls()
            self._add(ev.ModelReminded(prompt.text), prompt.time)
            return
        if self._open_run_id:
            self._close_calls()
            if not self._progress.state.stop:
                self._add(ev.RunPaused("superseded", self._run_ms(self.time)), self.time)
        self._start_run(
            ev.RunStarted(prompt.text if prompt.text.strip() else NO_PROMPT, prompt.attachments), prompt.time
        )

    def _start_step(self, model: str | None, time: float | None, asked: Asked) -> tuple[int, int]:
        self._be_in_a_run(time)
        self._close_calls()
        setup = None
        if asked.setup or not self._setup:
            setup = DEFAULT_SETUP | self._own_setup() | (asked.setup or {})
        changed = setup if setup != self._setup else None
        self._setup, self.time, step = setup or self._setup, asked.time or self.time, self._progress.step + 1
        self._add(ev.StepStarted(step, model, asked.max_tokens, 0, changed, asked.sent), self.time)
        return step, len(self.events) - 1

    def _reply(self, reply: Reply, goes_on: bool) -> None:
        step, started = self._start_step(reply.model, reply.time, reply.asked)
        progress, ms = self._progress, elapsed_ms(self.time, reply.time)
        stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
        figures = (reply.usage, reply.cost, reply.asked.first_token_ms, ms)
        self._add(ev.StepCompleted(step, started, reply.content, stop_reason, *figures), reply.time)
        self._announce_calls(reply.call_times or [reply.time] * len(progress.calls))
        if not progress.calls and not goes_on:
            self._add(ev.RunCompleted(progress.text, self._run_ms(reply.time)), reply.time)

    def _failure(self, failure: Failure) -> None:
        step, started = self._start_step(failure.asked.model, failure.time, failure.asked)
        ms = elapsed_ms(self.time, failure.time)
        self._add(ev.StepFailed(step, started, failure.error, ms, failure=failure.kind), failure.time)
        if not failure.goes_on:
            self._add(ev.RunFailed(failure.error, self._run_ms(failure.time), failure="model"), failure.time)

    def _ending(self, ending: Ending) -> None:
        if not self._progress.unfinished or self._progress.state.stop:
            return
        time = ending.time or self.time
        self._be_in_a_run(time)
        self._close_calls("interrupted" if ending.status == "interrupt" else "unknown")
        if ending.status == "completed":
            self._add(ev.RunCompleted(ending.text or self._progress.text, self._run_ms(time)), time)
        elif ending.status == "failed":
            kind = last.failure if isinstance(last := self.events[-1].body, ev.StepFailed) else "other"
            self._add(ev.RunFailed(ending.text, self._run_ms(time), failure=kind), time)
        else:
            self._add(ev.RunPaused(ending.status, self._run_ms(time)), time)

    def _score(self, score: Score) -> None:
        if (run := self._progress.run) and run.session_id == self.session_id:
            self._add(ev.RunScored(score.name, score.value, score.model, score.reason), score.time, run.run_id)

    def _result(self, result: Result) -> None:
        self._be_in_a_run(result.time)
        call = self._progress.calls[result.slot]
        ms = elapsed_ms(call.started.timestamp if call.started else None, result.time)
        if result.outcome:
            failed = ev.ToolFailed(*self._head(call), result.text, ms, "", result.images or (), outcome=result.outcome)
            self._add(failed, result.time)
        else:
            self._add(ev.ToolCompleted(*self._head(call), result.text, ms, result.images or ()), result.time)

    def _close_calls(self, outcome: ev.CallOutcome = "unknown") -> None:
        for call in list(self._progress.calls.values()):
            self._add(ev.ToolFailed(*self._head(call), NO_RESULT, None, outcome=outcome), self.time)

    def _head(self, call: Call) -> tuple[str, int, int, str]:
        assert call.started and isinstance(call.started.body, ev.ToolStarted)
        return call.started.body.tool_call_id, self._progress.step, call.slot, call.name

    def _compaction(self, compaction: Compaction) -> None:
        self._add(ev.ContextEdited("compact", [[0, len(self.events)]], text=compaction.summary), compaction.time)
