"""Events as plain text: for the model to recall or to summarise."""

import json
from collections.abc import Iterable

from agentnb import events as ev
from agentnb.context.rendering import result_text
from agentnb.messages import Json


def text_of_event(event: ev.Event) -> tuple[str, str] | None:
    """A label and the text, if the event is part of the conversation."""
    body = event.body
    if isinstance(body, ev.RunStarted) and not body.continues_run_id:
        return "user", "\n".join([*filter(None, map(text_of_block, body.preamble)), body.prompt])
    if isinstance(body, ev.StepCompleted):
        return "assistant", "\n".join(filter(None, map(text_of_block, body.content)))
    if isinstance(body, ev.CallEnd):
        return f"{'error' if isinstance(body, ev.ToolFailed) else 'result'} of {body.name}", result_text(body)
    return None


def text_of_block(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use" | "server_tool_use":
            return f"calls {block['name']} with {json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            content = block["content"]
            return "result: " + (content if isinstance(content, str) else "\n".join(map(text_of_block, content)))
        case "image" | "document":
            return f"[{block['type']}]"
    return ""


def working_code(events: Iterable[ev.Event]) -> str:
    """The Python that ran without an error. Shell commands become comments."""
    inputs: dict[str, Json] = {}
    parts = []
    for event in events:
        body = event.body
        if isinstance(body, ev.ToolStarted):
            inputs[body.tool_call_id] = body.input
        elif isinstance(body, ev.ToolCompleted) and body.sandbox:
            asked = inputs[body.tool_call_id]
            shell = (f"# $ {line}" for line in str(asked.get("command", "")).splitlines())
            parts.append(asked["code"].strip("\n") if body.name == "python" else "\n".join(shell))
    return "\n\n".join(parts)
