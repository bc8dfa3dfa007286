"""Claude Code's transcripts: a tree of lines, in which a rewind is a branch and a sub-agent is another root."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.conversation import (
    Compaction,
    Conversation,
    Ending,
    Failure,
    Item,
    Malformed,
    Notes,
    Prompt,
    Reply,
    Result,
    check_branches,
    check_nesting,
)
from agentnb.formats.readers.fields import optional, required
from agentnb.formats.readers.json_files import Record, Refused, lines_in, reading, records_of
from agentnb.messages import Json, text_of

NAME = "Claude Code transcript"
AGENT_ID = re.compile(r"[\w-]{1,100}")
LIVE_SECONDS = 300
# A transcript has no field for these facts, only the words that Claude Code gave the model.
INTERRUPT = re.compile(r"\[Request interrupted by user( for tool use)?\]")
DENIAL = re.compile(
    r"The user doesn't want to (proceed|take this)|Permission (to use .* has been|for this .* was) denied"
)


def is_line(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("type") not in ("user", "assistant"):
        return False
    return isinstance(message := value.get("message"), dict) and "content" in message


def outcome_of(result: Json, text: str) -> CallOutcome | None:
    if result.get("is_error") is not True:
        return None
    return "interrupted" if INTERRUPT.match(text) else "denied" if DENIAL.match(text) else "failed"


@dataclass(eq=False)
class Node:
    """A prompt, or a reply from all its lines, with the results of its calls."""

    item: Item
    parent: "Node | None"
    is_sidechain: bool
    line: int  # the last that added to it
    depth: int = 0  # of sub-agents, if it is a root
    results: dict[int, Item] = field(default_factory=dict)
    children: dict[int, "Node"] = field(default_factory=dict)  # the roots of its calls' sub-agents, by slot
    is_leaf: bool = True
    root: "Node" = field(init=False)

    def __post_init__(self) -> None:
        self.root = self.parent.root if self.parent else self

    def path(self) -> list["Node"]:
        nodes = [self]
        while parent := nodes[-1].parent:
            nodes.append(parent)
        return nodes[::-1]


def recognises(records: Sequence[Record]) -> bool:
    return any(is_line(record.value) for record in lines_in(records))


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    """Read a transcript, with the files of its sub-agents."""
    path, tree = records[0].path, Tree(notes)
    tree.take(lines_in(records))
    for other in sub_agent_files(path, tree.agent_ids):
        notes.other_files.add(other)
        tree.take(records_of(other, notes))
    with reading(path):
        is_live = time.time() - path.stat().st_mtime < LIVE_SECONDS
    try:
        return tree.conversations(path.stem, is_live)
    except Malformed as error:
        raise Refused(path, str(error)) from None


def sub_agent_files(path: Path, agent_ids: set[str]) -> list[Path]:
    beside = (path.with_name(f"agent-{agent_id}.jsonl") for agent_id in agent_ids if AGENT_ID.fullmatch(agent_id))
    below = (path.parent / path.stem / "subagents").rglob("agent-*.jsonl")
    return sorted(other for other in (*beside, *below) if other != path and other.is_file())


class Tree:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.agent_ids: set[str] = set()
        self._nodes: list[Node] = []
        self._by_uuid: dict[str, Node | None] = {}
        self._replies: dict[str, Node] = {}
        self._calls: dict[str, tuple[Node, int]] = {}
        self._latest: dict[bool, Node] = {}  # on the main line, and off it
        self._metadata: Json = {}
        self._lines = 0

    def take(self, records: Sequence[Record]) -> None:
        self._latest.clear()
        for record in records:
            self._lines += 1
            try:
                self._take(record.value)
            except Malformed as error:
                raise Refused(record.path, str(error), record.line) from None

    def _take(self, line: Any) -> None:
        kind = fields.label(optional(line, "type", str) or "untyped") if isinstance(line, dict) else None
        if kind is None:
            raise Malformed(f"expected an object, not {line!r:.40}")
        uuid = optional(line, "uuid", str)
        if uuid in self._by_uuid:
            self.notes.skipped["repeated line"] += 1
            return
        node = self._parent_of(line)
        if kind in ("user", "assistant"):
            message, moment = required(line, "message", dict), fields.time_of(line.get("timestamp"))
            node = (self._user if kind == "user" else self._assistant)(line, message, moment, node)
            if not self._metadata:
                self._metadata = {key: line[key] for key in ("sessionId", "cwd", "gitBranch", "version") if key in line}
        elif kind == "attachment" and (queued := fields.section(line, "attachment")).get("type") == "queued_command":
            is_typed = queued.get("commandMode") in (None, "prompt") and not queued.get("isMeta")
            moment = fields.time_of(line.get("timestamp") or queued.get("timestamp"))
            node = self._user(line | {"isMeta": not is_typed}, {"content": queued.get("prompt")}, moment, node)
        else:
            self.notes.skipped[f"{kind[:40]} record"] += 1
        if uuid:
            self._by_uuid[uuid] = node

    def _parent_of(self, line: Json) -> Node | None:
        """Find what a line follows. If its parent is not in the file, that is the line before it."""
        parent = optional(line, "parentUuid", str) or optional(line, "logicalParentUuid", str)
        if parent in self._by_uuid:
            return self._by_uuid[parent]
        return self._latest.get(line.get("isSidechain") is True) if parent or "parentUuid" not in line else None

    def _add(self, item: Item, line: Json, parent: Node | None) -> Node:
        node = Node(item, parent, line.get("isSidechain") is True, self._lines)
        self._nodes.append(node)
        self._latest[node.is_sidechain] = node
        return node

    def _user(self, line: Json, message: Json, moment: float | None, node: Node | None) -> Node | None:
        parts = fields.parts_of(message.get("content"))
        results = [part for part in parts if required(part, "type", str) == "tool_result"]
        for part in results:
            self._result(part, moment)
        if isinstance(details := line.get("toolUseResult"), dict) and isinstance(details.get("agentId"), str):
            self.agent_ids.add(details["agentId"])
        text, media = fields.text_and_media([part for part in parts if part["type"] != "tool_result"], self.notes)
        if not text.strip() and not media:
            return node
        # Not its uuid: a copy of a transcript may have new ones.
        key = f"{moment or line.get('uuid')} {text}"
        if node and INTERRUPT.fullmatch(text.strip()):
            return self._add(Ending(key, moment, "interrupt"), line, node)
        if line.get("isCompactSummary") and node:
            return self._add(Compaction(key, moment, text), line, node)
        return self._add(Prompt(key, moment, text, media, bool(results or line.get("isMeta"))), line, node)

    def _result(self, part: Json, moment: float | None) -> None:
        call_id = required(part, "tool_use_id", str)
        node, slot = self._calls.get(call_id, (None, 0))
        if not node or slot in node.results:
            self.notes.skipped["result without a call"] += 1
            return
        text, images = fields.text_and_images(part.get("content"), self.notes)
        node.results[slot], node.line = Result(call_id, moment, slot, text, images, outcome_of(part, text)), self._lines

    def _assistant(self, line: Json, message: Json, moment: float | None, parent: Node | None) -> Node | None:
        content = fields.reply_blocks(message.get("content"), self.notes)
        message_id = optional(message, "id", str) or f"{line.get('uuid')} {moment} {content}"
        model = fields.label(optional(message, "model", str) or "") or None
        if line.get("isApiErrorMessage"):
            return self._add(Failure(message_id, moment, text_of(content)), line, parent)
        if model == "<synthetic>":
            self.notes.skipped["reply that no model wrote"] += 1
            return parent
        if not (node := self._replies.get(message_id)):
            node = self._replies[message_id] = self._add(Reply("", moment, [], model, None, None, None), line, parent)
        so_far = node.item
        assert isinstance(so_far, Reply)
        content = [block for block in content if block not in so_far.content]
        calls = [block for block in content if block["type"] == "tool_use"]
        self._calls |= {call["id"]: (node, slot) for slot, call in enumerate(calls, len(so_far.call_times))}
        usage, cost = fields.usage_and_cost(message, model)
        node.line, node.item = (
            self._lines,
            Reply(
                f"{message_id} {len(so_far.content) + len(content)}",
                moment,
                so_far.content + content,
                model,
                optional(message, "stop_reason", str) or so_far.stop_reason,
                *((usage, cost) if usage else (so_far.usage, so_far.cost)),
                so_far.call_times + (moment,) * len(calls),
            ),
        )
        return node

    def conversations(self, name: str, is_live: bool) -> list[Conversation]:
        """Make a conversation for each leaf, the latest last."""
        self._adopt_sub_agents()
        for node in self._nodes:
            for item in (node.item, *node.results.values()):
                self.notes.note_gaps(item)
            if node.parent:
                node.parent.is_leaf = False
        leaves: dict[Node, list[Node]] = {}
        for node in sorted((node for node in self._nodes if node.is_leaf), key=lambda node: node.line):
            if is_live and node.parent and is_being_written(node):
                self.notes.skipped["reply still being written"] += 1
                node = node.parent
            leaves.setdefault(node.root, []).append(node)
        check_branches(max(map(len, leaves.values()), default=0))
        self.notes.lacking.update(("system prompts", "times to the first token") if leaves else ())
        owner = str(self._metadata.get("sessionId"))
        made: dict[Node, list[Conversation]] = {}
        for root in sorted(leaves, key=lambda root: -root.depth):
            made[root] = [conversation_to(leaf, owner, made) for leaf in leaves[root]]
        tops = [root for root in leaves if not root.depth]
        for root in tops:
            for conversation in made[root]:
                conversation.metadata = self._metadata
                conversation.name = None if root.is_sidechain and len(tops) > 1 else name
        return [conversation for root in tops for conversation in made[root]]

    def _adopt_sub_agents(self) -> None:
        """Give each sub-agent to the latest call whose prompt its first line repeats."""
        asking: dict[str, list[tuple[Node, int]]] = {}
        for node in self._nodes:
            for slot, prompt in prompts_in(node.item):
                asking.setdefault(prompt.strip(), []).append((node, slot))
        roots = [node for node in self._nodes if node.is_sidechain and not node.parent]
        for root in sorted(roots, key=lambda root: root.item.time or 0):
            prompt = root.item.text.strip() if isinstance(root.item, Prompt) else ""
            free = [
                (node, slot)
                for node, slot in asking.get(prompt, ())
                if slot not in node.children and is_during_call(root, node, slot)
            ]
            if free:
                node, slot = max(free, key=lambda call: (call[0].item.time or 0, -call[1]))
                node.children[slot], root.depth = root, node.root.depth + 1
                check_nesting(root.depth)


def prompts_in(item: Item) -> Iterator[tuple[int, str]]:
    for slot, call in enumerate(item.calls if isinstance(item, Reply) else ()):
        if isinstance(prompt := call["input"].get("prompt"), str) and prompt.strip():
            yield slot, prompt


def is_during_call(root: Node, caller: Node, slot: int) -> bool:
    assert isinstance(caller.item, Reply)
    asked, began = caller.item.call_times[slot], root.item.time
    in_time = asked is None or began is None or asked <= began
    # A caller is adopted before its own sub-agents are, so that there can be no cycle.
    return in_time and (caller.root.depth > 0 or not caller.root.is_sidechain)


def is_being_written(node: Node) -> bool:
    """Whether a reply looks unfinished: until its last line, the count of output tokens does not fit the text."""
    reply = node.item
    if not isinstance(reply, Reply) or reply.stop_reason or node.results or node.children:
        return False
    text, counted = text_of(reply.content), (reply.usage or {}).get("output_tokens")
    if reply.call_times or not text or counted is None:
        return bool(reply.call_times) or not text
    is_a_sentence_alone = len(reply.content) == 1 and len(text) > 80
    return counted < len(text) / 7 or (is_a_sentence_alone and counted > len(text.encode(errors="replace")) / 1.5)


def conversation_to(leaf: Node, owner: str, made: dict[Node, list[Conversation]]) -> Conversation:
    nodes = leaf.path()
    items = [item for node in nodes for item in (node.item, *node.results.values())]
    children = {(node.item.key, slot): made[root] for node in nodes for slot, root in node.children.items()}
    return Conversation(items, items[0].key, owner, branches=True, children=children)
