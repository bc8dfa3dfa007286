"""A Pydantic AI message, as `all_messages_json` writes it."""

from collections.abc import Iterator
from typing import Any

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.builder import Fragment, Instruction, Observation, Output, Piece, said
from agentnb.formats.readers.conversation import Asked, Compaction, Ending, Malformed, Notes, Prompt, Reply
from agentnb.formats.readers.fields import count, optional, required
from agentnb.messages import Json, text_block

NAME = "Pydantic AI messages"
OUTCOMES: dict[str | None, CallOutcome | None] = {
    None: None,
    "success": None,
    "denied": "denied",
    "interrupted": "interrupted",
    "skipped": "skipped",
}
OUTPUT_TOOL = "final_result"  # by which a run with an output type gives its answer


def is_item(value: Json) -> bool:
    return value.get("kind") in ("request", "response") and "parts" in value


def pieces(message: Any, notes: Notes) -> Iterator[Piece]:
    kind = required(message, "kind", str)
    if kind not in ("request", "response"):
        raise Malformed(f"the kind {kind!r:.40} is neither request nor response")
    yield from (requested if kind == "request" else responded)(message, notes)
    if message.get("state") == "interrupted":
        yield Ending("", None, "interrupt")


def requested(message: Json, notes: Notes) -> Iterator[Piece]:
    parts, is_answered = fields.objects(message, "parts"), False
    if instructions := optional(message, "instructions", str):
        yield Instruction(instructions, is_standing=True)
    for part in parts:
        kind, time, content = (
            required(part, "part_kind", str),
            fields.time_of(part.get("timestamp")),
            part.get("content"),
        )
        name, call_id = optional(part, "tool_name", str), optional(part, "tool_call_id", str)
        if kind == "system-prompt":
            yield Instruction(required(part, "content", str), time)
        elif kind == "user-prompt":
            prompt = said([as_part(member) for member in fields.parts_of(content)], time, notes)
            yield Fragment(prompt) if part is not parts[0] else prompt
        elif kind == "tool-return" or (kind == "retry-prompt" and name):
            outcome = OUTCOMES.get(optional(part, "outcome", str), "failed") if kind == "tool-return" else "failed"
            yield Output(call_id, *fields.text_and_images(returned(content), notes), time, outcome, name)
            is_answered |= not outcome and str(name).startswith(OUTPUT_TOOL)
        elif kind in ("retry-prompt", "retry-feedback"):
            yield Observation(Prompt("", time, fields.as_text(content), []))
        elif isinstance(content, str):  # what a capability told the model
            yield Instruction(content, time)
        else:
            notes.skip(kind, "part")
    if is_answered:
        yield Ending("", None, "completed")


def as_part(member: Any) -> Any:
    if not isinstance(member, dict) or "kind" not in member:
        return member
    return (
        text_block(member["content"]) if isinstance(member.get("content"), str) else member | {"type": member["kind"]}
    )


def returned(content: Any) -> Any:
    """Make parts of a tool's result, if it has images."""
    members = content if isinstance(content, list) else [content]
    is_file = [isinstance(member, dict) and member.get("kind") == "binary" for member in members]
    pairs = zip(members, is_file, strict=True)
    return [m | {"type": "image"} if file else fields.as_text(m) for m, file in pairs] if any(is_file) else content


def responded(message: Json, notes: Notes) -> Iterator[Piece]:
    time, content = fields.time_of(message.get("timestamp")), []
    for part in fields.objects(message, "parts"):
        kind = required(part, "part_kind", str)
        if kind == "text":
            content.append(text_block(required(part, "content", str)))
        elif kind == "thinking":
            content.append(fields.thought(required(part, "content", str)))
        elif kind == "tool-call":
            call_id = optional(part, "tool_call_id", str)
            content.append(fields.call(call_id, required(part, "tool_name", str), part.get("args")))
        elif kind in ("builtin-tool-call", "builtin-tool-return"):
            content.append(fields.hosted(required(part, "tool_name", str), part))
        elif kind == "compaction" and (summary := optional(part, "content", str)):
            yield Compaction("", time, summary)
        else:
            notes.skip(kind, "part")
    usage, model = fields.section(message, "usage"), fields.model_in(message, "model_name")
    counts = [
        count(usage, "request_tokens" if "request_tokens" in usage else "input_tokens"),
        count(usage, "response_tokens" if "response_tokens" in usage else "output_tokens"),
        *(count(usage, name) for name in ("cache_read_tokens", "cache_write_tokens")),
    ]
    stop, spent = (
        fields.stop_reason(optional(message, "finish_reason", str)),
        fields.spent(model, counts, cache_included=True),
    )
    yield Reply("", time, content, model, stop, *spent, asked=Asked(fields.time_of(message.get("request_timestamp"))))
