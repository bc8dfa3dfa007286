"""A message of the Chat Completions or the Messages API."""

from collections.abc import Iterator
from typing import Any

from agentnb.formats.readers import fields
from agentnb.formats.readers.builder import Instruction, Output, Piece, said
from agentnb.formats.readers.conversation import Malformed, Notes, Prompt, Reply
from agentnb.formats.readers.fields import optional, required
from agentnb.messages import Json, text_block

NAME = "OpenAI chat or Anthropic messages"
# Where other formats keep calls, beside a role and content that look like these.
FOREIGN_FIELDS = frozenset({"parts", "toolCalls", "toolInvocations", "function_calls", "tool_uses", "action"})


def is_item(value: Json) -> bool:
    """Whether it is a message. A person in a record's metadata may have a role too."""
    return "role" in value and ("content" in value or "tool_calls" in value)


def pieces(message: Any, notes: Notes) -> Iterator[Piece]:
    if isinstance(message, dict) and "role" not in message and "content" not in message:
        notes.skipped["record of an unknown type"] += 1
        return
    role = required(message, "role", str).lower()
    time = fields.time_of(message.get("timestamp"))
    for name in FOREIGN_FIELDS.intersection(message):
        if message[name]:
            raise Malformed(f"a message has `{name}`, as no known format's does, so its calls would be lost")
    if role == "assistant":
        yield reply_in(message, time, notes)
    elif role in ("tool", "function"):
        yield output_in(message, optional(message, "tool_call_id", str), time, notes)
    elif role not in ("user", "system", "developer"):
        raise Malformed(f"the role {role!r:.40} is none of system, developer, user, assistant and tool")
    elif "content" not in message:
        raise Malformed("`content` is missing")
    elif type(text := message["content"]) is str:
        yield Prompt("", time, text, []) if role == "user" else Instruction(text, time)
    else:
        parts = fields.parts_of(message["content"])
        results = [part for part in parts if required(part, "type", str) == "tool_result"]
        for part in results:
            yield output_in(part, required(part, "tool_use_id", str), time, notes)
        prompt = said([part for part in parts if part["type"] != "tool_result"], time, notes, is_aside=bool(results))
        if role != "user":
            yield Instruction(prompt.text, time)
        elif prompt.text.strip() or prompt.attachments or not results:
            yield prompt


def reply_in(message: Json, time: float | None, notes: Notes) -> Reply:
    thinking = message.get("reasoning_content") or message.get("reasoning")
    content = [fields.thought(thinking)] if isinstance(thinking, str) else []
    content += fields.reply_blocks(message.get("content"), notes)
    content += [text_block(refusal)] if (refusal := optional(message, "refusal", str)) else []
    for asked in fields.objects(message, "tool_calls"):
        call_id = optional(asked, "id", str)
        if custom := fields.section(asked, "custom"):
            content.append(fields.call(call_id, required(custom, "name", str), {"input": custom.get("input")}))
        else:
            function = required(asked, "function", dict)
            content.append(fields.call(call_id, required(function, "name", str), function.get("arguments")))
    if function := fields.section(message, "function_call"):
        content.append(fields.call(None, required(function, "name", str), function.get("arguments")))
    model = fields.model_in(message, "model")
    stop = optional(message, "stop_reason", str) or fields.stop_reason(optional(message, "finish_reason", str))
    return Reply("", time, content, model, stop, *fields.usage_and_cost(message, model))


def output_in(holder: Json, call_id: str | None, time: float | None, notes: Notes) -> Output:
    name = holder.get("name") or holder.get("tool_name")
    text, images = fields.text_and_images(holder.get("content"), notes)
    return Output(call_id, text, images, time, "failed" if holder.get("is_error") is True else None, name)
