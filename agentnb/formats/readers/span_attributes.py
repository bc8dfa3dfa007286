"""What a span says of a model's or a tool's call, in OpenInference's words and in both generations of `gen_ai.*`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentnb.formats.readers import chat, fields
from agentnb.formats.readers.builder import Instruction, Output, Piece, said
from agentnb.formats.readers.conversation import Malformed, Notes, Reply
from agentnb.formats.readers.fields import count, objects, optional, required, section
from agentnb.formats.readers.json_files import loads
from agentnb.messages import Json, text_block

INPUT = ("gen_ai.input.messages", "llm.input_messages.", "gen_ai.prompt.")
OUTPUT = ("gen_ai.output.messages", "llm.output_messages.", "gen_ai.completion.")
COUNTS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)


def is_step(attributes: Json) -> bool:
    if "openinference.span.kind" in attributes:
        return bool(attributes["openinference.span.kind"] == "LLM")
    if "gen_ai.operation.name" in attributes:
        return attributes["gen_ai.operation.name"] in ("chat", "text_completion", "generate_content", "responses")
    return attributes.get("llm.request.type") in ("chat", "completion") or "gen_ai.completion.0.role" in attributes


def is_call(attributes: Json) -> bool:
    kinds = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
    return any(attributes.get(name) in ("TOOL", "execute_tool", "tool") for name in kinds)


def first(attributes: Json, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def call_in(attributes: Json) -> Json:
    name = first(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    arguments = first(
        attributes, "gen_ai.tool.call.arguments", "tool_arguments", "input.value", "traceloop.entity.input"
    )
    call_id = first(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id")
    return fields.call(fields.as_text(call_id), fields.as_text(name) or "unnamed", arguments)


def result_in(attributes: Json) -> str:
    names = ("gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output")
    return fields.as_text(first(attributes, *names))


def decoded(attributes: Json, name: str) -> list[Json]:
    """Read a list of objects, which most exporters write as JSON text."""
    try:
        return objects({name: loads(given) if isinstance(given := attributes.get(name), str) else given}, name)
    except ValueError:
        raise Malformed(f"`{name}` is not JSON. Was it cut at a limit on attributes' length?") from None


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """Gather `prefix0.a`, `prefix1.a`… as a list of objects."""
    members: dict[int, Json] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, rest = name[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                members.setdefault(int(number), {})[rest.removeprefix("message.")] = value
    return [members[number] for number in sorted(members)]


def pieces_in(attributes: Json, names: tuple[str, str, str], notes: Notes) -> Iterator[Piece]:
    if names[0] in attributes:
        for message in decoded(attributes, names[0]):
            yield from from_parts(message, notes) if "parts" in message else chat.pieces(message, notes)
    else:
        for message in numbered(attributes, names[1]) or numbered(attributes, names[2]):
            yield from chat.pieces(unflattened(message, "assistant" if names is OUTPUT else "user"), notes)


def unflattened(message: Json, role: str) -> Json:
    """Make a chat message of a flattened one."""
    content = [text_block(fields.as_text(message["content"]))] if message.get("content") else []
    for part in numbered(message, "contents."):
        kind, text = part.get("message_content.type"), fields.as_text(part.get("message_content.text"))
        if kind != "tool_use":  # which `tool_calls` has too
            link = part.get("message_content.image.image.url")
            content.append(
                fields.thought(text) if kind == "reasoning" else {"type": kind or "text", "text": text, "url": link}
            )
    calls = [
        {"id": first(call, "tool_call.id", "id"), "function": {
            "name": first(call, "tool_call.function.name", "name", "function.name"),
            "arguments": first(call, "tool_call.function.arguments", "arguments", "function.arguments"),
        }}
        for call in numbered(message, "tool_calls.")
    ]  # fmt: skip
    role = "tool" if message.get("tool_call_id") else message.get("role") or role
    known = {name: message.get(name) for name in ("tool_call_id", "name", "finish_reason")}
    return known | {"role": "assistant" if role in ("model", "ai") else role, "content": content, "tool_calls": calls}


def from_parts(message: Json, notes: Notes) -> Iterator[Piece]:
    role, content = required(message, "role", str), []
    for part in objects(message, "parts"):
        kind, call_id = required(part, "type", str), optional(part, "id", str)
        if kind == "tool_call_response":
            yield Output(call_id, *fields.text_and_images(first(part, "response", "result"), notes))
        elif kind == "tool_call":
            content.append(fields.call(call_id, required(part, "name", str), part.get("arguments")))
        elif kind in ("text", "reasoning", "thinking"):
            content.append((text_block if kind == "text" else fields.thought)(fields.as_text(part.get("content"))))
        else:
            content.append(part)
    if role == "assistant":
        stop = fields.stop_reason(optional(message, "finish_reason", str))
        yield Reply("", None, fields.reply_blocks(content, notes), stop_reason=stop)
    elif content:
        prompt = said(content, None, notes)
        yield Instruction(prompt.text) if role in ("system", "developer") else prompt


def reply_in(attributes: Json, notes: Notes) -> Reply:
    replies = [piece for piece in pieces_in(attributes, OUTPUT, notes) if isinstance(piece, Reply)]
    model = fields.label(
        fields.as_text(first(attributes, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"))
    )
    counts = [count({names[0]: first(attributes, *names)}, names[0]) for names in COUNTS]
    usage, cost = fields.spent(model, counts, cache_included=True)
    given = fields.amount({"cost": first(attributes, "agentnb.cost", "llm.cost.total")}, "cost")
    content, stop = (
        [block for reply in replies for block in reply.content],
        replies[-1].stop_reason if replies else None,
    )
    return Reply("", None, content, model or None, stop, usage, cost if given is None else given)


def system_in(attributes: Json) -> list[str]:
    given = attributes.get("gen_ai.system_instructions")
    if isinstance(given, str) and not given.startswith("[{"):
        return [given]
    return [fields.as_text(part.get("content")) for part in decoded(attributes, "gen_ai.system_instructions")]


def tools_in(attributes: Json) -> list[Json]:
    tools = decoded(attributes, "gen_ai.tool.definitions")
    for tool in numbered(attributes, "llm.tools."):
        with suppress(ValueError):
            tools = [*tools, loads(fields.as_text(tool.get("tool.json_schema")))]
    for tool in numbered(attributes, "llm.request.functions."):
        tools = [*tools, tool | {"parameters": section(fields.call(None, "", tool.get("parameters")), "input")}]
    return fields.definitions(tools)
