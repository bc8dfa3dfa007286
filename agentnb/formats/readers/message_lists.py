"""OpenAI chat and Anthropic message lists: bare, a message a line, or inside records."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agentnb.formats.readers import fields
from agentnb.formats.readers.conversation import Conversation, Item, Malformed, Notes, Prompt, Reply
from agentnb.formats.readers.fields import optional, required
from agentnb.formats.readers.json_files import Record, Refused, loads
from agentnb.messages import Json, text_block

NAME = "list of messages"
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "function_call": "tool_use", "length": "max_tokens"}
MAX_WRAPPERS = 3
# Types of a result's parts, each with the field that tells it from a tool's own data that has a `type`.
PARTS = {"text": "text", "input_text": "text", "image": "source", "document": "source", "image_url": "image_url"}


def is_message(value: Any) -> bool:
    """A person in a record's metadata may have a role too."""
    return isinstance(value, dict) and "role" in value and ("content" in value or "tool_calls" in value)


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def recognises(records: Sequence[Record]) -> bool:
    return any(is_message(record.value) or leads_to_messages(record.value, 0) for record in records)


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    if any(is_message(record.value) and not holds_messages(record.value) for record in records):
        reader = Reader({}, notes)
        for record in records:
            reader.take(record, record.value, "")
        readers = [reader]
    else:
        readers = [reader for record in records for reader in readers_in(record, record.value, {}, "", notes)]
    conversations = [reader.conversation() for reader in readers if reader.items]
    alike: Counter[str] = Counter()
    for number, conversation in enumerate(conversations):
        alike[conversation.family] += 1  # two trials that went the same way are still two
        conversation.family += str(alike[conversation.family])
        conversation.name = records[0].path.stem + (f"-{number}" if len(conversations) > 1 else "")
    return conversations


def holds_messages(record: Json) -> bool:
    return any(map(is_message_list, record.values()))


def readers_in(record: Record, value: Any, around: Json, where: str, notes: Notes, depth: int = 0) -> list["Reader"]:
    """One for each message list in `value`. `around` is the other fields of the records that hold it."""
    if is_message_list(value):
        reader = Reader(around, notes)
        for index, message in enumerate(value):
            reader.take(record, message, f"{where}[{index}]: ")
        return [reader]
    found = []
    if isinstance(value, list) and depth <= MAX_WRAPPERS:
        for index, member in enumerate(value):
            found += readers_in(record, member, around, f"{where}[{index}]", notes, depth + 1)
        return found
    if isinstance(value, dict) and depth <= MAX_WRAPPERS:
        holders = [name for name, member in value.items() if is_message_list(member)] or [
            name for name, member in value.items() if leads_to_messages(member, depth + 1)
        ]
        others = around | {name: member for name, member in value.items() if name not in holders}
        for name in holders:
            own = others | {"list": name} if len(holders) > 1 else others
            found += readers_in(record, value[name], own, f"{where}.{name}".lstrip("."), notes, depth + 1)
    if not found:
        notes.skipped["record without messages"] += 1
    return found


def leads_to_messages(value: Any, depth: int) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return is_message_list(value) or (
        depth <= MAX_WRAPPERS and any(leads_to_messages(member, depth + 1) for member in members)
    )


class Reader:
    """Takes the messages of one list, in order."""

    def __init__(self, metadata: Json, notes: Notes) -> None:
        self.metadata, self.notes = metadata, notes
        self.items: list[Item] = []
        self._system: list[str] = []
        self._open: dict[int, Json] = {}  # the last reply's calls that have no result yet, by slot

    def take(self, record: Record, message: Any, where: str) -> None:
        try:
            for item in self._items_of(message):
                self.notes.note_gaps(item)
                self.items.append(item)
        except Malformed as error:
            raise Refused(record.path, f"{where}{error}", record.line) from None

    def conversation(self) -> Conversation:
        given = self.metadata.get("system")
        parts = [given] if isinstance(given, str) else given if isinstance(given, list) else []
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        system = "\n\n".join(text for text in (*texts, *self._system) if isinstance(text, str))
        opening = [item.key for item in self.items[:2]]
        family = json.dumps([self.metadata, system, opening], sort_keys=True)
        return Conversation(self.items, family, system=system, metadata=self.metadata)

    def _items_of(self, message: Any) -> Iterator[Item]:
        if isinstance(message, dict) and "role" not in message and "content" not in message:
            self.notes.skipped["record of an unknown type"] += 1
            return
        role = required(message, "role", str).lower()
        time = fields.time_of(message.get("timestamp"))
        if role == "assistant":
            yield self._reply(message, time)
        elif role in ("tool", "function"):
            content = message.get("content")
            is_data = content is not None and not isinstance(content, str) and not is_parts(content)
            holder = message | {"content": json.dumps(content, ensure_ascii=False)} if is_data else message
            yield self._result(optional(message, "tool_call_id", str), holder, time)
        elif role in ("user", "system", "developer"):
            if "content" not in message:
                raise Malformed("`content` is missing")
            yield from self._said(role, fields.parts_of(message.get("content")), time)
        else:
            raise Malformed(f"the role {role!r:.40} is none of system, developer, user, assistant and tool")

    def _said(self, role: str, parts: list[Any], time: float | None) -> Iterator[Item]:
        results = [part for part in parts if required(part, "type", str) == "tool_result"]
        for part in results:
            yield self._result(required(part, "tool_use_id", str), part, time)
        text, media = fields.text_and_media([part for part in parts if part["type"] != "tool_result"], self.notes)
        if role != "user" and not self.items:
            self._system.append(text)
        elif text.strip() or media or not results:
            self._open = {}
            yield Prompt(repr((text, media)), time, text, media, is_aside=bool(results) or role != "user")

    def _reply(self, message: Json, time: float | None) -> Reply:
        content = fields.reply_blocks(message.get("content"), self.notes)
        content += [text_block(refusal)] if (refusal := optional(message, "refusal", str)) else []
        for asked in optional(message, "tool_calls", list) or ():
            content.append(call_of(required(asked, "function", dict), optional(asked, "id", str)))
        if function := optional(message, "function_call", dict):
            content.append(call_of(function, None))
        given = optional(message, "model", str) or self.metadata.get("model")
        model = fields.label(given) if isinstance(given, str) else None
        stop = optional(message, "stop_reason", str) or STOP_REASONS.get(optional(message, "finish_reason", str) or "")
        if self._open and isinstance(self.items[-1], Reply):  # with no result between them, two messages are one turn
            content = self.items[-1].content + content
            del self.items[-1]
        reply = Reply(repr(content), time, content, model, stop, *fields.usage_and_cost(message, model))
        self._open = dict(enumerate(reply.calls))
        return reply

    def _result(self, call_id: str | None, holder: Json, time: float | None) -> Item:
        """Ids repeat, so it answers the first open call with its id. With no id, the first to the tool it names."""
        slots = [slot for slot, call in self._open.items() if call_id in (call["id"], None)]
        name = holder.get("name") or holder.get("tool_name")
        slot = min(slots, key=lambda slot: self._open[slot]["name"] != name, default=None)
        if slot is None:
            raise Malformed(f"the result for {call_id!r:.60} answers no call of the reply before it")
        del self._open[slot]
        return fields.result(repr((slot, holder.get("content"))), time, slot, holder, self.notes)


def is_parts(content: Any) -> bool:
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    return any(part.get("type") == kind and field in part for part in parts for kind, field in PARTS.items())


def call_of(function: Json, call_id: str | None) -> Json:
    """A model may write arguments that are no JSON object. They are kept as text."""
    given = arguments = function.get("arguments") or {}
    if isinstance(given, str):
        try:
            arguments = loads(given)
        except ValueError:
            arguments = None
    arguments = arguments if isinstance(arguments, dict) else {"arguments": given}
    return fields.call(call_id or "", required(function, "name", str), arguments)
