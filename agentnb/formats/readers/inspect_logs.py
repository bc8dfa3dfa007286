"""Inspect's logs, as JSON or as an `.eval` zip. Each sample is a conversation."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agentnb.events import CallOutcome
from agentnb.formats.readers import archives, fields
from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Output, said
from agentnb.formats.readers.conversation import Asked, Conversation, Ending, Malformed, Notes, Reply
from agentnb.formats.readers.fields import count, objects, optional, required, section
from agentnb.formats.readers.json_files import Record, lines_in
from agentnb.messages import Json

NAME = "Inspect logs"
HEADERS = ("_journal/start.json", "header.json")  # an evaluation that is still running has only the first
VERDICTS = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "true": 1, "no": 0, "false": 0}
OUTCOMES: dict[str | None, CallOutcome] = {"approval": "denied", "cancelled": "interrupted"}
COUNTS = ("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
ATTACHMENT = "attachment://"


def recognises(records: Sequence[Record]) -> bool:
    first = next(iter(lines_in(records)), records[0]).value
    return isinstance(first, dict) and isinstance(first.get("eval"), dict) and "task" in first["eval"]


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    logs = [record.value for record in lines_in(records)]
    samples = [(required(log, "eval", dict), sample) for log in logs for sample in objects(log, "samples")]
    return some([found for about, sample in samples for found in conversation_of(sample, about, notes)])


def read_archive(path: Path, notes: Notes) -> list[Conversation]:
    if not (headers := [header for _, header in archives.members(path, HEADERS.__contains__)]):
        raise Malformed("it is a zip, but no Inspect log")
    about, found = required(headers[-1], "eval", dict), []
    for _, sample in archives.members(path, lambda name: name.startswith("samples/") and name.endswith(".json")):
        found += conversation_of(sample, about, notes)
    return some(sorted(found, key=lambda conversation: order_of(conversation.trial)))


def order_of(trial: Json) -> tuple[str, ...]:
    return tuple(str(trial[name]).zfill(20) for name in ("trial", "task"))


def some(conversations: list[Conversation]) -> list[Conversation]:
    if not conversations:
        raise Malformed("it is an Inspect log with no samples' messages")
    return conversations


def conversation_of(given: Any, about: Json, notes: Notes) -> list[Conversation]:
    required(given, "messages", list)
    try:
        sample = Sample(given, notes)
    except Malformed as error:
        raise Malformed(f"sample {given.get('id')!r:.40}: {error}") from None
    if sample.builder.is_empty:
        notes.skipped["sample without messages"] += 1
        return []
    metadata = {name: about.get(name) for name in ("task", "model", "run_id")}
    metadata |= {name: given.get(name) for name in ("id", "epoch", "target", "metadata")}
    trial = {"agent": about.get("model"), "task": f"{about.get('task')}/{given.get('id')}", "trial": given.get("epoch")}
    family = f"inspect {about.get('task_id')} {about.get('run_id')} {trial}"
    return [sample.builder.conversation(family, metadata=metadata, tools=sample.tools, trial=trial)]


class Sample:
    """Reads a sample's messages, and takes their figures from the events that made them."""

    def __init__(self, sample: Json, notes: Notes) -> None:
        self.builder, self._notes = Builder(notes), notes
        self.tools: list[Json] = []
        self._attachments = section(sample, "attachments")
        self._generations: dict[str, list[Json]] = {}  # the model events, latest first, by what they replied
        self._executions: dict[str | None, Json] = {}  # the tool events, by call
        self._graders: dict[str, str] = {}  # the models that scorers asked, by scorer
        self._index(objects(sample, "events") or objects(section(sample, "transcript"), "events"))
        for message in objects(sample, "messages"):
            self._take(self._resolved(message))
        for event in (event for events in self._generations.values() for event in events):
            calls = len(objects(message_in(event), "tool_calls"))
            notes.skipped.update(["step outside a sample's messages", *["call outside a sample's messages"] * calls])
        self._end(sample)

    def _index(self, events: list[Json]) -> None:
        scorer = None  # scorers run last, one after another
        for event in events:
            kind = event.get("event")
            if kind in ("span_begin", "step") and event.get("type") == "scorer":
                scorer = required(event, "name", str)
            elif kind == "model" and scorer:
                self._graders[scorer] = fields.model_in(event, "model") or "unknown model"
            elif kind == "model" and (message := message_in(event)):
                self._generations.setdefault(self._identity(message), []).insert(0, event)
            elif kind == "tool":
                self._executions[optional(event, "id", str)] = event

    def _identity(self, message: Json) -> str:
        """Tell a reply from others. Older logs give messages no id."""
        calls = [call.get("id") for call in objects(message, "tool_calls")]
        return optional(message, "id", str) or repr(calls or self._resolved(message.get("content")))

    def _resolved(self, value: Any) -> Any:
        """Put attachments in place of their addresses."""
        if isinstance(value, str):
            found = self._attachments.get(value[len(ATTACHMENT) :]) if value.startswith(ATTACHMENT) else None
            return found if isinstance(found, str) else value
        if isinstance(value, dict):
            return {name: self._resolved(member) for name, member in value.items()}
        return [self._resolved(member) for member in value] if isinstance(value, list) else value

    def _take(self, message: Json) -> None:
        role, content = required(message, "role", str), message.get("content")
        if role == "assistant":
            self.builder.add(self._reply(message))
        elif role == "tool":
            call_id, error = optional(message, "tool_call_id", str), section(message, "error")
            text, images = fields.text_and_images(content, self._notes)
            text = "\n".join(filter(None, [text, optional(error, "message", str)]))
            outcome = OUTCOMES.get(optional(error, "type", str), "failed") if error else None
            time = fields.time_of(self._executions.get(call_id, {}).get("completed"))
            self.builder.add(Output(call_id, text, images, time, outcome))
        elif role == "system":
            self.builder.add(Instruction(said(content, None, self._notes).text))
        elif role == "user":
            self.builder.add(Fragment(said(content, None, self._notes)))
        else:
            raise Malformed(f"the role {role!r:.40} is none of system, user, assistant and tool")

    def _reply(self, message: Json) -> Reply:
        content = list(self._blocks(fields.parts_of(message.get("content"))))
        for call in objects(message, "tool_calls"):
            content.append(
                fields.call(optional(call, "id", str), required(call, "function", str), call.get("arguments"))
            )
        events = self._generations.get(self._identity(message))
        event = events.pop() if events else {}
        # An agent may take a call out of its messages, as `react` does with `submit`.
        removed = len(objects(message_in(event), "tool_calls")) - len(objects(message, "tool_calls"))
        self._notes.skipped.update(["call outside a sample's messages"] * removed)
        output = section(event, "output")
        model = fields.model_in(output, "model") or fields.model_in(message, "model")
        usage = section(output, "usage")
        counts = [count(usage, name) for name in COUNTS]
        # Whether the input counts the cached tokens in has varied with the provider and the version.
        included = count(usage, "total_tokens") == sum(filter(None, counts[:2]))
        stop = fields.stop_reason(optional(next(iter(objects(output, "choices")), {}), "stop_reason", str))
        if not self.tools:
            self.tools = fields.definitions(self._resolved(event.get("tools")))
        began, ended = fields.time_of(event.get("timestamp")), fields.time_of(event.get("completed"))
        spent = fields.spent(model, counts, cache_included=included)
        return Reply("", ended, content, model, stop, *spent, asked=Asked(began))

    def _blocks(self, parts: list[Any]) -> Iterator[Json]:
        for part in parts:
            kind = required(part, "type", str)
            if kind == "reasoning":
                yield fields.thought(optional(part, "summary" if part.get("redacted") else "reasoning", str) or "")
            elif kind == "tool_use":  # the provider's own
                yield fields.hosted(required(part, "name", str), part)
            else:
                yield from fields.reply_blocks([part], self._notes)

    def _end(self, sample: Json) -> None:
        if error := section(sample, "error"):
            self.builder.add(Ending("", None, "failed", fields.as_text(error.get("message"))))
        elif limit := section(sample, "limit"):
            self.builder.add(Ending("", None, "budget" if limit.get("type") in ("cost", "token") else "max_steps"))
        else:
            self.builder.add(Ending("", None, "completed", fields.as_text(section(sample, "output").get("completion"))))
        for scorer in (scores := section(sample, "scores")):
            score = section(scores, scorer)
            value, reason = score.get("value"), optional(score, "explanation", str) or ""
            named = {f"{scorer}/{part}": v for part, v in value.items()} if isinstance(value, dict) else {scorer: value}
            for name, verdict in named.items():
                self.builder.score(name, as_number(verdict), self._graders.get(scorer), reason)


def message_in(event: Json) -> Json:
    return section(next(iter(objects(section(event, "output"), "choices")), {}), "message")


def as_number(verdict: Any) -> Any:
    if not isinstance(verdict, str):
        return verdict
    try:
        return float(VERDICTS.get(verdict.lower(), verdict))
    except ValueError:
        return verdict
