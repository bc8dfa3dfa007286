"""Lists of messages in any framework's dialect: bare, a message a line, or inside records."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from agentnb.formats.readers import chat, fields, langchain, pydantic_ai, responses
from agentnb.formats.readers.builder import Builder, Fragment, Piece
from agentnb.formats.readers.conversation import Conversation, Ending, Malformed, Notes, Reply
from agentnb.formats.readers.json_files import Record, Refused
from agentnb.messages import Json


class Dialect(Protocol):
    """What the module for one framework's messages has."""

    NAME: str

    def is_item(self, value: Json) -> bool: ...

    def pieces(self, value: Any, notes: Notes, /) -> Iterator[Piece]: ...


DIALECTS: list[Dialect] = [responses, langchain, pydantic_ai, chat]  # a list is in the first that has one of its items
NAME = ", ".join(dialect.NAME for dialect in reversed(DIALECTS))
MAX_WRAPPERS = 3


def dialect_of(value: Any) -> Dialect | None:
    members = [member for member in value if type(member) is dict] if type(value) is list else None
    return next((dialect for dialect in DIALECTS if any(map(dialect.is_item, members))), None) if members else None


def has_messages(value: Any) -> bool:
    """Tell whether it is a list with a message of any dialect. It stops at the first, unlike `dialect_of`."""
    members = (member for member in value if type(member) is dict) if type(value) is list else ()
    return any(dialect.is_item(member) for member in members for dialect in DIALECTS)


def leads_to_messages(value: Any, depth: int) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    if not members:
        return False
    return has_messages(value) or (
        depth <= MAX_WRAPPERS and any(leads_to_messages(member, depth + 1) for member in members)
    )


def recognises(records: Sequence[Record]) -> bool:
    return leads_to_messages([record.value for record in records], -1)


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    # A record that holds a list may also have a role and content. A message's own content is no such list.
    lines = [record.value for record in records if isinstance(record.value, dict) and not holds_messages(record.value)]
    if dialect := dialect_of(lines):
        found = conversation_of(dialect, [(record, record.value, "") for record in records], {}, notes)
    else:
        found = [each for record in records for each in conversations_in(record, record.value, {}, "", notes)]
    alike: Counter[str] = Counter()
    for conversation in found:
        alike[conversation.family] += 1  # two trials that went the same way are still two
        conversation.family += str(alike[conversation.family])
    return found


def holds_messages(record: Json) -> bool:
    lists = [member for name, member in record.items() if type(member) is list and name != "content"]
    return any(map(has_messages, lists)) and record.get("object") != "response"


def conversations_in(
    record: Record, value: Any, around: Json, where: str, notes: Notes, depth: int = 0
) -> list[Conversation]:
    """Read each list of messages in `value`. `around` is the other fields of the records that hold it."""
    if dialect := dialect_of(value):
        messages = [(record, message, f"{where}[{index}]: ") for index, message in enumerate(value)]
        return conversation_of(dialect, messages, around, notes)
    found = []
    if isinstance(value, list) and depth <= MAX_WRAPPERS:
        for index, member in enumerate(value):
            found += conversations_in(record, member, around, f"{where}[{index}]", notes, depth + 1)
        return found
    if isinstance(value, dict) and depth <= MAX_WRAPPERS:
        holders = [name for name, member in value.items() if has_messages(member)] or [
            name for name, member in value.items() if leads_to_messages(member, depth + 1)
        ]
        others = around | {name: member for name, member in value.items() if name not in holders}
        for name in holders:
            own = others | {"list": name} if len(holders) > 1 else others
            found += conversations_in(record, value[name], own, f"{where}.{name}".lstrip("."), notes, depth + 1)
    if not found:
        notes.skipped["record without messages"] += 1
    return found


def conversation_of(
    dialect: Dialect, messages: Sequence[tuple[Record, Any, str]], metadata: Json, notes: Notes
) -> list[Conversation]:
    """Read one list, of which each message comes with its record and its place there. An empty one gives none."""
    builder, model = Builder(notes), metadata.get("model")
    given = metadata.get("system") or metadata.get("instructions")
    parts = given if isinstance(given, list) else [given]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    builder.system += [text for text in texts if isinstance(text, str)]
    for record, message, where in messages:
        try:
            if isinstance(model, str) and isinstance(message, dict) and not message.get("model"):
                message = message | {"model": model}
            for piece in dialect.pieces(message, notes):
                # With no result between them, two messages are one turn.
                builder.add(Fragment(piece) if isinstance(piece, Reply) and builder.awaits_results else piece)
        except Malformed as error:
            raise Refused(record.path, f"{where}{error}", record.line) from None
    if builder.is_empty:
        return []
    for name in ("reward", "score"):
        if isinstance(metadata.get(name), int | float):  # an episode is over once it has been scored
            builder.add(Ending("", None, "completed"))
            builder.score("score", metadata[name])
            break
    task = next((metadata[name] for name in ("task_id", "instance_id", "id") if name in metadata), None)
    trial = {"agent": model, "task": task, "trial": metadata.get("trial")}
    conversation = builder.conversation(
        "", metadata=metadata, tools=fields.definitions(metadata.get("tools")), trial=trial
    )
    opening = [item.key for item in conversation.items[:2]]
    conversation.family = json.dumps([metadata, conversation.system, opening], sort_keys=True)
    return [conversation]
