"""The events of a Managed Agents session, as `sessions.events.list` gives them: a list, lines or pages."""

from collections.abc import Sequence
from typing import Any

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Output, Turn, said
from agentnb.formats.readers.conversation import Asked, Conversation, Ending, Failure, Notes, Prompt, Reply
from agentnb.formats.readers.fields import optional, required, section
from agentnb.formats.readers.json_files import Record, lines_in, take_each
from agentnb.messages import Json

NAME = "Managed Agents events"
PROMPTS = ("user.message", "agent.thread_message_received")
CALLS = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")
RESULTS = {
    "agent.tool_result": "tool_use_id",
    "user.tool_result": "tool_use_id",
    "agent.mcp_tool_result": "mcp_tool_use_id",
    "user.custom_tool_result": "custom_tool_use_id",
}
VERDICTS = {"satisfied": 1, "needs_revision": 0, "max_iterations_reached": 0, "failed": 0}


def events_in(records: Sequence[Record]) -> list[Record]:
    def unpaged(record: Record) -> list[Record]:
        page = record.value.get("data") if isinstance(record.value, dict) else None
        return [record._replace(value=event) for event in page] if isinstance(page, list) else [record]

    return [event for record in lines_in(records) for event in unpaged(record)]


def recognises(records: Sequence[Record]) -> bool:
    events = [record.value for record in events_in(records[:20]) if isinstance(record.value, dict)]
    return any(
        event.get("type") in (*PROMPTS, *CALLS, "agent.message") and "id" in event and "data" not in event
        for event in events
    )


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    events, times = events_in(records), list[float | None]()
    take_each(events, lambda event: times.append(time_of(event)))
    known = [time for time in times if time]
    session = Events(notes)
    take_each(events[::-1] if known and known[0] > known[-1] else events, session.take)  # listed with order="desc"
    session.close_denied()
    notes.lacking.update(("system prompts", "thinking"))
    return [] if session.builder.is_empty else [session.builder.conversation(f"managed {session.first}", branches=True)]


def time_of(event: Any) -> float | None:
    required(event, "type", str)
    return fields.time_of(event.get("processed_at"))


class Events:
    def __init__(self, notes: Notes) -> None:
        self.notes, self.builder = notes, Builder(notes)
        self.first: str | None = None
        self._seen: set[str] = set()
        self._denied: dict[str, str] = {}  # why, by call
        self._requested: Turn | None = None  # the reply of the last request, if the events include its span
        self._error = "The session's retries were exhausted."

    def take(self, event: Any) -> None:
        builder, kind, time = self.builder, event["type"], time_of(event)
        if (event_id := optional(event, "id", str)) in self._seen:
            self.notes.skipped["repeated event"] += 1
            return
        self._seen.update([event_id] if event_id else [])
        self.first = self.first or event_id
        if kind in PROMPTS:
            builder.add(said(event.get("content"), time, self.notes))
        elif kind == "user.define_outcome":
            builder.add(Fragment(Prompt("", time, required(event, "description", str), [])))
        elif kind == "system.message":
            builder.add(Instruction(said(event.get("content"), time, self.notes).text, time))
        elif kind == "agent.message":
            self._say(fields.reply_blocks(event.get("content"), self.notes), time)
        elif kind in CALLS:
            self._say([fields.call(event_id, required(event, "name", str), event.get("input"))], time)
            if event_id and event.get("evaluated_permission") == "deny":
                self._denied[event_id] = "The session's policy denied this call."
        elif kind in RESULTS:
            self._result(required(event, RESULTS[kind], str), event, time)
        elif kind == "user.tool_confirmation":
            if event.get("result") == "deny":
                why = optional(event, "deny_message", str) or "The user denied this call."
                self._denied[required(event, "tool_use_id", str)] = why
        elif kind.startswith("span.model_request"):
            self._span(event, time)
        else:
            self._status(kind, event, time)

    def close_denied(self) -> None:
        for call_id, why in self._denied.items():
            if self.builder.expects(call_id):
                self.builder.add(Output(call_id, why, [], None, "denied"))

    def _say(self, blocks: list[Json], time: float | None) -> None:
        if self._requested:
            self.builder.amend(blocks)
        else:
            self.builder.add(Fragment(Reply("", time, blocks)))

    def _span(self, event: Json, time: float | None) -> None:
        builder = self.builder
        if event["type"].endswith("_start"):
            builder.add(Reply("", None, [], asked=Asked(time)))
            self._requested = builder.last_reply
        elif (turn := builder.last_reply) and isinstance(turn.head, Reply):
            if event.get("is_error") and not turn.head.content:
                turn.head = Failure("", time, "The model's request failed.", turn.head.asked, goes_on=True)
                self._requested = None
            else:
                builder.amend(time=time, usage=fields.usage_and_cost({"usage": event.get("model_usage")}, None)[0])

    def _result(self, call_id: str, event: Json, time: float | None) -> None:
        if not self.builder.expects(call_id):
            self.notes.skipped["result without a call"] += 1
            return
        outcome: CallOutcome | None = (
            "denied" if call_id in self._denied else "failed" if event.get("is_error") else None
        )
        self.builder.add(Output(call_id, *fields.text_and_images(event.get("content"), self.notes), time, outcome))

    def _status(self, kind: str, event: Json, time: float | None) -> None:
        builder, reason = self.builder, section(event, "stop_reason").get("type")
        if kind == "user.interrupt":
            builder.add(Ending("", time, "interrupt"))
        elif kind == "session.error":
            self._error = optional(section(event, "error"), "message", str) or self._error
        elif reason == "retries_exhausted":
            builder.add(Ending("", time, "failed", self._error))
        elif reason == "budget_reached":
            builder.add(Ending("", time, "budget"))
        elif kind == "span.outcome_evaluation_end":
            verdict, why = required(event, "result", str), optional(event, "explanation", str) or ""
            builder.score("score", VERDICTS.get(verdict, verdict), "unknown model", why)
        elif not kind.startswith(("session.status_", "span.")):
            self.notes.skip(kind, "event")
