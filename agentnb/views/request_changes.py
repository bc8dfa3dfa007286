"""How a request differs from the one before it, and so how much of that a prompt cache can serve."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentnb.context.custom_requests import without_thinking
from agentnb.context.plain_text import text_of_block
from agentnb.context.preview import common_length
from agentnb.messages import Json
from agentnb.support.words import listed, plural
from agentnb.views.lines import as_json

MOST_COMPARED_LINES = 3000  # difflib's time grows with the square of them


@dataclass
class Changes:
    sentences: list[str]
    diffs: dict[str, str]  # by the name of what differs
    marks: dict[int, str]  # by a message's index: "new", "changed" or "no thinking"
    same: int  # the messages that both begin with
    stops_at: str  # the first part that differs, in a cache's order. Empty if the request only grew

    @property
    def is_cut_in_messages(self) -> bool:
        return self.stops_at.startswith("message")


def changes_between(before: Json, after: Json) -> Changes:
    """Compare two requests, as `session.request` gives them."""
    old, new = before["messages"], after["messages"]
    same = common_length(old, new)
    marks, gone = marks_of(old[same:], new[same:], same)
    diffs = {}
    for name, part in {
        "The tools": tools_text,
        "The system prompt": system_text,
        "The settings": settings_text,
    }.items():
        if part(before) != part(after):
            diffs[name] = diff(part(before), part(after))
    differs = {
        "the model": before["model"] != after["model"],
        "the tools": "The tools" in diffs,
        "the system prompt": "The system prompt" in diffs,
        "the settings": settings_text(before | {"max_tokens": 0}) != settings_text(after | {"max_tokens": 0}),
        f"message {same + 1:,}": same < len(old),
    }
    if same < min(len(old), len(new)):
        diffs[f"Message {same + 1:,}"] = diff(message_text(old[same]), message_text(new[same]))
    sentences = [*setup_changes(before, after), *message_changes(Counter(marks.values()), gone)]
    stops_at = next((part for part, applies in differs.items() if applies), "")
    return Changes(sentences or ["Nothing changed."], diffs, marks, same, stops_at)


def marks_of(old: Sequence[Json], new: Sequence[Json], first: int) -> tuple[dict[int, str], int]:
    """Mark each new message that is not among the old as it was, and count the old ones that are gone."""
    unmatched: dict[str, list[Json]] = {}
    for message in reversed(old):
        unmatched.setdefault(identity_of(message), []).append(message)
    marks = {}
    for index, message in enumerate(new, first):
        if not (twins := unmatched.get(identity_of(message))):
            marks[index] = "new"
        elif (twin := twins.pop()) != message:
            marks[index] = "no thinking" if without_thinking(twin) == message else "changed"
    gone = sum(map(len, unmatched.values()))
    return marks, gone


def identity_of(message: Json) -> str:
    """Name a message by the ids of its calls, which outlast an edit, or else by its words."""
    ids = [block.get("tool_use_id") or block.get("id") for block in message["content"] if "tool_" in block["type"]]
    return json.dumps([message["role"], ids or without_thinking(message)["content"]])


def setup_changes(before: Json, after: Json) -> Iterator[str]:
    if before["model"] != after["model"]:
        yield f"The model went from {before['model']} to {after['model']}."
    old, new = ({name_of(tool): tool for tool in request["tools"]} for request in (before, after))
    tools = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "changed": [name for name in new if old.get(name, new[name]) != new[name]],
    }
    yield from (f"Tools {how}: {listed(names)}." for how, names in tools.items() if names)
    if before["tools"] != after["tools"] and not any(tools.values()):
        yield "The tools are in another order."
    if before["system"] != after["system"]:
        yield "The system prompt changed."
    if settings_text(before) != settings_text(after):
        yield "The settings changed."


def name_of(tool: Json) -> str:
    return str(tool.get("name") or tool.get("type"))


def message_changes(marks: Counter[str], gone: int) -> Iterator[str]:
    counts = {"added": marks["new"], "changed": marks["changed"], "removed": gone}
    yield from (f"{plural(count, 'message')} {how}." for how, count in counts.items() if count)
    if count := marks["no thinking"]:
        yield f"Thinking left out of {plural(count, 'message')}."


def settings_of(request: Json) -> Json:
    """Gather what a request asks besides its text: the parameters where they were recorded, or the user's options."""
    settings: Json = request.get("parameters") or request["settings"]
    limit = {"max_tokens": request["max_tokens"]} if request["max_tokens"] else {}
    return limit | {name: value for name, value in settings.items() if name != "max_tokens"}


def settings_text(request: Json) -> str:
    return as_json(settings_of(request))


def tools_text(request: Json) -> str:
    return as_json(request["tools"])


def system_text(request: Json) -> str:
    return str(request["system"])


def message_text(message: Json) -> str:
    blocks = (text_of_block(block) or block.get("thinking") or f"[{block['type']}]" for block in message["content"])
    return "\n".join([f"{message['role']}:", *blocks])


def diff(old: str, new: str) -> str:
    a, b = old.splitlines(), new.splitlines()
    if max(len(a), len(b)) > MOST_COMPARED_LINES:
        return "\n".join([*(f"-{line}" for line in a), *(f"+{line}" for line in b)])
    lines = [*difflib.unified_diff(a, b, lineterm="", n=2)][3:]
    return "\n".join("…" if line.startswith("@@") else line for line in lines) or "They differ only in their JSON."
