"""The Messages API's rules for a conversation: pairing, thinking bound to its prefix, and cache markers."""

import copy
from dataclasses import dataclass, field, replace

from tests.standin.common import digest, require, require_unicode, tokens
from tests.standin.messages_rules import THINKING, blocks_of, check_block, kind_of, references_in, version_of
from tests.standin.turns import BrokenRule

SIGNED = "standin"


@dataclass(frozen=True, slots=True)
class Prefix:
    """What is known after some block of a request."""

    before: "Prefix | None" = field(default=None, repr=False)
    role: str = ""
    kind: str = ""
    tokens: int = 0
    images: int = 0
    cache_key: str = ""
    binding: str = ""  # a digest of everything but thinking
    thought: str = ""  # the signature of the latest thinking
    open_calls: frozenset = frozenset()
    open_server_calls: frozenset = frozenset()
    markers: tuple = ()  # of (Prefix, ttl)

    def plus(self, block, role, **changes):
        plain = {key: value for key, value in block.items() if key != "cache_control"}
        kind = kind_of(block) if role != "tools" else "tool"
        inner = block.get("content") if kind == "tool_result" and isinstance(block.get("content"), list) else [block]
        after = replace(
            self,
            before=self,
            role=role,
            kind=kind,
            tokens=self.tokens + tokens(plain),
            images=self.images + sum(part.get("type") == "image" for part in inner),
            cache_key=digest(self.cache_key, role, plain),
            binding=self.binding if kind in THINKING else digest(self.binding, role, plain),
            **changes,
        )
        return after.marked(block["cache_control"]) if block.get("cache_control") else after

    def marked(self, control):
        return replace(self, markers=(*self.markers, (self, control.get("ttl", "5m"))))

    def sign(self, thinking):
        """A signature that carries all that is needed to check it, so that any stand-in can."""
        return ".".join([SIGNED, digest(thinking), self.binding, digest(self.thought)])


@dataclass(slots=True)
class Node:
    """Checked messages form a tree, so that a long run pays only for those that are new."""

    message: dict | None
    prefix: Prefix
    call_ids: list = field(default_factory=list)
    children: list = field(default_factory=list)


class Histories:
    def __init__(self):
        self._roots = {}

    def check(self, body):
        """Raise `BrokenRule`, or return the prefix at the end of the request."""
        node, call_ids = self._root(body), []
        for index, message in enumerate(body["messages"]):
            for child in reversed(node.children):
                if child.message == message:
                    break
            else:
                try:
                    child = _checked(node.prefix, message, body)
                except BrokenRule as broken:
                    raise BrokenRule(f"messages.{index}: {broken}") from None
                node.children.append(child)
            node = child
            call_ids += node.call_ids
        require(len(call_ids) == len(set(call_ids)), "messages: `tool_use` ids must be unique")
        end = node.prefix.marked(body["cache_control"]) if body.get("cache_control") else node.prefix
        _check_end(end, body)
        return end

    def _root(self, body):
        key = digest({name: value for name, value in body.items() if name not in ("messages", "max_tokens")})
        if key not in self._roots:
            prefix = Prefix(cache_key=body["model"])
            for tool in body.get("tools", []):
                if not tool.get("defer_loading"):
                    prefix = prefix.plus(tool, "tools")
            for block in blocks_of(body.get("system") or []):
                require_unicode(block)
                check_block(block, "system")
                prefix = prefix.plus(block, "instructions")
            settings = digest(prefix.cache_key, *map(body.get, ("thinking", "output_config", "tool_choice")))
            self._roots[key] = Node(None, replace(prefix, cache_key=settings))
        return self._roots[key]


def _checked(prefix, message, body):
    require(message.keys() == {"role", "content"}, "a message has a role, content and nothing else")
    require_unicode(message)
    role, blocks = message["role"], blocks_of(message["content"])
    require(role in ("user", "assistant", "system"), f"unexpected role {role!r}")
    require(blocks, "all messages must have non-empty content")
    if role == "system":
        require(version_of(body["model"]) >= (4, 8), "this model takes no system messages")
        require(prefix.role == "user" or prefix.kind == "server_tool_result", "a system message follows a user turn")
    require(prefix.role != "system" or role == "assistant", "a system message precedes an assistant turn")
    declared = {tool["name"]: tool for tool in body.get("tools", [])}
    for block in blocks:
        check_block(block, role)
        loaded = 0
        for name in references_in(block):
            require(name in declared, f"Tool reference '{name}' not found in available tools")
            loaded += tokens(declared[name])
        prefix = prefix.plus(block, role, **_pairing(prefix, block, role), **_thinking(prefix, block))
        prefix = replace(prefix, tokens=prefix.tokens + loaded) if loaded else prefix
    return Node(copy.deepcopy(message), prefix, [block["id"] for block in blocks if "id" in block])


def _pairing(prefix, block, role):
    kind = kind_of(block)
    if kind == "tool_result":
        answered = block["tool_use_id"]
        require(answered in prefix.open_calls, f"unexpected `tool_use_id` found in `tool_result` blocks: {answered}")
        return {"open_calls": prefix.open_calls - {answered}}
    if not role == prefix.role == "assistant":
        _require_answered(prefix)
    require(role == "assistant" or not prefix.open_server_calls, "a server tool use was found without its result")
    match kind:
        case "tool_use":
            return {"open_calls": prefix.open_calls | {block["id"]}}
        case "server_tool_use" | "mcp_tool_use":
            return {"open_server_calls": prefix.open_server_calls | {block["id"]}}
        case "server_tool_result":
            require(block["tool_use_id"] in prefix.open_server_calls, f"{block['type']} has no server_tool_use")
            return {"open_server_calls": prefix.open_server_calls - {block["tool_use_id"]}}
    return {}


def _require_answered(prefix):
    waiting = ", ".join(sorted(prefix.open_calls))
    require(not waiting, f"`tool_use` ids were found without `tool_result` blocks immediately after: {waiting}")


def _thinking(prefix, block):
    # Like the real API, skip thinking that someone else signed.
    if block["type"] != "thinking" or not block["signature"].startswith(SIGNED):
        return {}
    _, text, binding, previous = block["signature"].split(".")
    invalid = "Invalid `signature` in `thinking` block"
    require(text == digest(block["thinking"]), f"{invalid}: the block was modified")
    require(binding == prefix.binding, f"{invalid}: it is bound to a different conversation")
    no_gap = not prefix.thought or previous == digest(prefix.thought)
    require(no_gap, f"{invalid}: it is bound to a different conversation, with other thinking before it")
    return {"thought": block["signature"]}


def _check_end(end, body):
    _require_answered(end)
    modern = version_of(body["model"]) >= (4, 6)
    paused = end.open_server_calls or end.kind in ("server_tool_result", "compaction")
    require(end.role != "assistant" or paused or not modern, "This model does not support assistant message prefill")
    require(end.images <= (600 if modern else 100), "too many images in one request")
    require(len(end.markers) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    lifetimes = [ttl for _, ttl in end.markers]
    require(lifetimes == sorted(lifetimes), "a ttl='1h' cache_control block must not come after a ttl='5m' one")
