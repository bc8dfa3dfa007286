"""Events as plain text: for the model to recall or to summarise, and for people to read."""

import json
from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context.rendering import result_text
from agentnb.messages import Json
from agentnb.state.changes import in_words


def text_of_event(event: ev.Event) -> tuple[str, str] | None:
    """Give a label and the text, if the event is part of the conversation."""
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


def transcript(events: Sequence[ev.Event]) -> str:
    """Write a history for a person or a model to read, with each part's position. Edits are noted, not applied."""
    return "\n\n".join(f"[{event.position}] {told}" for event in events if (told := transcript_entry(event)))


def transcript_entry(event: ev.Event) -> str | None:
    body = event.body
    if found := text_of_event(event):
        changes = map(in_words, getattr(body, "changes", None) or ())
        text = "\n".join([found[1], *(f"(changed: {change})" for change in changes)])
        return f"{found[0]}: {text}".replace("\n", "\n    ")  # so that no text can pass for an entry of its own
    match body:
        case ev.RunPaused():
            return f"the run paused: {body.reason}"
        case ev.RunFailed():
            return f"the run failed: {' '.join(body.error.split())}"
        case ev.ModelReminded():
            return f"reminder: {' '.join(body.text.split())}"
        case ev.ContextEdited() if body.operation != "forget_thinking":
            return f"the context was edited: {json.dumps(ev.fields_of(body), ensure_ascii=False)}"
    return None
