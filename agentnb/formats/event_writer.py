"""Writes a foreign conversation as the events that our own harness would have written."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context.rendering import DEFAULT_SETUP
from agentnb.formats.readers.conversation import Compaction, Conversation, Failure, Item, Prompt, Reply, Result
from agentnb.messages import Json
from agentnb.state.progress import Call, Progress, derived_id

NO_PROMPT = "(no text)"
NO_RESULT = "The transcript has no result for this call."
# An event's id is its item's mark, and then its number among that item's events.
MARK_SHIFT = 16


def elapsed_ms(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else round((end - start) * 1000, 3)


class EventWriter:
    """Goes on from `history`, which the log already has."""

    def __init__(self, session_id: str, history: Sequence[ev.Event], source: Conversation, parentage: Json) -> None:
        self.events = list(history)
        self._session_id, self._source, self._parentage = session_id, source, parentage
        self._progress = Progress.of(history)
        self._has_setup = any(event.kind == "step_started" for event in history)
        self._time = history[-1].timestamp if history else None
        self._mark = self._count = 0

    def write(self, item: Item, mark: int, following: Item | None) -> None:
        self._mark, self._count = mark << MARK_SHIFT, 0
        if not self.events and self._source.metadata:
            self._add(ev.Emitted(self._source.metadata), item.time, kind="metadata")
        if isinstance(item, Result):
            self._result(item)
        elif isinstance(item, Reply):
            self._reply(item, goes_on=isinstance(following, Reply))
        elif isinstance(item, Prompt):
            self._prompt(item)
        elif isinstance(item, Failure):
            self._failure(item)
        else:
            self._compaction(item)
        self._time = item.time

    @property
    def _owns_run(self) -> bool:
        """A run that a fork inherited is its parent's to close."""
        run = self._progress.run
        return run is not None and run.session_id == self._session_id and self._progress.unfinished

    def _add(self, body: ev.Body, time: float | None, run_id: str | None = None, kind: str | None = None) -> None:
        run_id = run_id or (self._progress.run_id if self._owns_run else None)
        event_id, self._count = self._mark + self._count % (1 << MARK_SHIFT), self._count + 1
        event = ev.Event(self._session_id, len(self.events), kind or ev.KINDS[type(body)], run_id, time, event_id, body)
        self._progress.apply(event)
        self.events.append(event)

    def _start_run(self, started: ev.RunStarted, time: float | None) -> None:
        self._add(started._replace(**self._parentage), time, derived_id("run", self._session_id, len(self.events)))

    def _be_in_a_run(self, time: float | None) -> None:
        progress = self._progress
        if not progress.run:
            self._start_run(ev.RunStarted(NO_PROMPT), time)
        elif not self._owns_run:
            self._start_run(ev.RunStarted(progress.started.prompt, continues_run_id=progress.run_id), self._time)

    def _run_ms(self, time: float | None) -> float | None:
        return elapsed_ms((self._progress.run and self._progress.run.timestamp) or None, time)

    def _prompt(self, prompt: Prompt) -> None:
        if prompt.is_aside and self._progress.unfinished and not prompt.attachments and prompt.text.strip():
            self._be_in_a_run(prompt.time)
            self._close_calls()
            self._add(ev.ModelReminded(prompt.text), prompt.time)
            return
        if self._owns_run:
            self._close_calls()
            if not self._progress.state.stop:
                self._add(ev.RunPaused("superseded", self._run_ms(self._time)), self._time)
        self._start_run(
            ev.RunStarted(prompt.text if prompt.text.strip() else NO_PROMPT, prompt.attachments), prompt.time
        )

    def _start_step(self, model: str | None, time: float | None) -> tuple[int, int]:
        self._be_in_a_run(time)
        self._close_calls()
        setup = None if self._has_setup else DEFAULT_SETUP | {"system": self._source.system, "settings": {}}
        self._has_setup, step = True, self._progress.step + 1
        self._add(ev.StepStarted(step, model, None, 0, setup), self._time)
        return step, len(self.events) - 1

    def _reply(self, reply: Reply, goes_on: bool) -> None:
        step, started = self._start_step(reply.model, reply.time)
        progress, ms = self._progress, elapsed_ms(self._time, reply.time)
        stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
        completed = ev.StepCompleted(step, started, reply.content, stop_reason, reply.usage, reply.cost, None, ms)
        self._add(completed, reply.time)
        for call in progress.calls.values():
            asked_at = reply.call_times[call.slot] if reply.call_times else reply.time
            self._add(ev.ToolStarted(progress.call_id(call), step, call.slot, call.name, call.input), asked_at)
        if not progress.calls and not goes_on:
            self._add(ev.RunCompleted(progress.text, self._run_ms(reply.time)), reply.time)

    def _failure(self, failure: Failure) -> None:
        step, started = self._start_step(None, failure.time)
        self._add(ev.StepFailed(step, started, failure.error, elapsed_ms(self._time, failure.time)), failure.time)
        self._add(ev.RunFailed(failure.error, self._run_ms(failure.time), failure="model"), failure.time)

    def _result(self, result: Result) -> None:
        self._be_in_a_run(result.time)
        call = self._progress.calls[result.slot]
        ms = elapsed_ms(call.started.timestamp if call.started else None, result.time)
        if result.is_error:
            self._add(ev.ToolFailed(*self._head(call), result.text, ms, images=result.images or ()), result.time)
        else:
            self._add(ev.ToolCompleted(*self._head(call), result.text, ms, result.images or ()), result.time)

    def _close_calls(self) -> None:
        for call in list(self._progress.calls.values()):
            self._add(ev.ToolFailed(*self._head(call), NO_RESULT, None, outcome="unknown"), self._time)

    def _head(self, call: Call) -> tuple[str, int, int, str]:
        assert call.started and isinstance(call.started.body, ev.ToolStarted)
        return call.started.body.tool_call_id, self._progress.step, call.slot, call.name

    def _compaction(self, compaction: Compaction) -> None:
        self._add(ev.ContextEdited("compact", [[0, len(self.events)]], text=compaction.summary), compaction.time)
