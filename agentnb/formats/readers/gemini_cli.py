"""Gemini CLI's sessions: one document, or lines that add, replace and take back its messages."""

from collections.abc import Sequence
from typing import Any

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.builder import Builder, Output, said
from agentnb.formats.readers.conversation import Conversation, Ending, Notes, Reply
from agentnb.formats.readers.fields import count, objects, optional, required, section
from agentnb.formats.readers.json_files import Record, take_each
from agentnb.messages import Json, text_block

NAME = "Gemini CLI sessions"


def recognises(records: Sequence[Record]) -> bool:
    return isinstance(first := records[0].value, dict) and "sessionId" in first and "projectHash" in first


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    messages: dict[str, Json] = {}

    def apply(line: Any) -> None:
        if isinstance(line, dict) and "$rewindTo" in line:
            ids, target = list(messages), line["$rewindTo"]
            for undone in ids[ids.index(target) if target in ids else 0 :]:
                notes.skipped["rewound message"] += 1
                del messages[undone]
        elif isinstance(line, dict) and ("$set" in line or "sessionId" in line):
            if "messages" in (update := section(line, "$set") or line):
                messages.clear()
                for number, message in enumerate(objects(update, "messages")):
                    messages[optional(message, "id", str) or str(number)] = message
        else:
            messages[required(line, "id", str)] = line

    take_each(records, apply)
    builder = Builder(notes)
    for message in messages.values():
        take(builder, message)
    notes.lacking.add("system prompts")
    about = {name: value for name, value in records[0].value.items() if name in ("sessionId", "projectHash", "kind")}
    return [] if builder.is_empty else [builder.conversation(f"gemini {about}", metadata=about, branches=True)]


def take(builder: Builder, message: Json) -> None:
    kind, time, notes = required(message, "type", str), fields.time_of(message.get("timestamp")), builder.notes
    parts = parts_in(message.get("content"))
    if kind == "gemini":
        take_reply(builder, message, parts, time)
    elif kind == "user":
        for response in (section(part, "functionResponse") for part in parts if "functionResponse" in part):
            if builder.expects(call_id := optional(response, "id", str)):  # otherwise its call's record had it
                builder.add(Output(call_id, text_in(response), [], time, name=optional(response, "name", str)))
        if rest := [as_block(part) for part in parts if "functionResponse" not in part]:
            builder.add(said(rest, time, notes))
    elif kind == "error":
        builder.add(Ending("", time, "failed", said([*map(as_block, parts)], time, notes).text))
    elif kind == "info" and message.get("content") == "Request cancelled.":
        builder.add(Ending("", time, "interrupt"))
    else:
        notes.skip(kind, "message")


def take_reply(builder: Builder, message: Json, parts: list[Json], time: float | None) -> None:
    model, tokens, calls = fields.model_in(message, "model"), section(message, "tokens"), objects(message, "toolCalls")
    thoughts = [[optional(t, name, str) for name in ("subject", "description")] for t in objects(message, "thoughts")]
    content = [fields.thought(": ".join(filter(None, thought))) for thought in thoughts]
    content += fields.reply_blocks([as_block(part) for part in parts if "functionCall" not in part], builder.notes)
    calls = calls or [section(part, "functionCall") for part in parts if "functionCall" in part]
    content += [fields.call(optional(c, "id", str), required(c, "name", str), c.get("args")) for c in calls]
    output = count(tokens, "output")
    counts = [
        count(tokens, "input"),
        output and output + (count(tokens, "thoughts") or 0),
        count(tokens, "cached"),
        None,
    ]
    builder.add(Reply("", time, content, model, None, *fields.spent(model, counts, cache_included=True)))
    for call in calls:
        if call.get("result") is not None or call.get("status") in ("error", "cancelled"):
            blocks = [as_block(part) for part in parts_in(call.get("result"))]
            text, images = fields.text_and_images(blocks, builder.notes)
            ended = fields.time_of(call.get("timestamp"))
            builder.add(Output(call.get("id"), text, images, ended, outcome_of(call, text), call["name"]))


def outcome_of(call: Json, text: str) -> CallOutcome | None:
    """Read how a call ended. Only its words tell a denial from an interrupt."""
    if call.get("status") == "cancelled":
        return "denied" if "User denied" in text or "User did not allow" in text else "interrupted"
    return "failed" if call.get("status") == "error" else None


def parts_in(content: Any) -> list[Json]:
    members = content if isinstance(content, list) else [content] if content else []
    return objects({"content": [{"text": part} if isinstance(part, str) else part for part in members]}, "content")


def text_in(response: Json) -> str:
    given = section(response, "response")
    return fields.as_text(next(iter(given.values())) if given.keys() in ({"output"}, {"error"}) else given)


def as_block(part: Json) -> Json:
    if "functionResponse" in part:
        return text_block(text_in(section(part, "functionResponse")))
    if "text" in part:
        return (fields.thought if part.get("thought") else text_block)(required(part, "text", str))
    if "inlineData" in part:
        return section(part, "inlineData") | {"type": "image"}
    return {"type": next(iter(part), "empty")}
