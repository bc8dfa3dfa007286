"""Tools that stay out of the context until the model searches for them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentnb import events as ev
from agentnb.context.turns import Turn
from agentnb.errors import ToolError, UsageError
from agentnb.messages import Json
from agentnb.models.tool_search import best_matches
from agentnb.tools.protocol import ToolCall, ToolResult

NAME = "tool_search"
QUERIES = {"bm25": "A few words for what the tool should do.", "regex": "A Python regular expression."}
FOUND = re.compile(r"^- ([\w-]+):", re.MULTILINE)


class ToolSearch:
    """Defers `tools` to a search: the provider's, or else one of ours. The tools themselves do not change."""

    def __init__(self, tools: Iterable[Any], strategy: Literal["bm25", "regex"] = "bm25") -> None:
        if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
            raise UsageError(f"ToolSearch takes a list, such as ToolSearch([my_function]), not {tools!r:.60}.")
        self.tools = tuple(tools)
        self.strategy = strategy
        if strategy not in QUERIES:
            raise UsageError(f'A ToolSearch strategy is "bm25" or "regex", not {strategy!r}.')
        if not self.tools:
            raise UsageError("A ToolSearch needs at least one tool.")


@dataclass(frozen=True)
class SearchTool:
    """The search that a model gets if its provider hosts none."""

    deferred: Sequence[Json]
    strategy: str
    name = NAME
    idempotent = True
    lane = None

    @property
    def definition(self) -> Json:
        about = (
            f"Search {len(self.deferred)} more tools by name and description. You can then call those that it finds."
        )
        query = {"type": "string", "description": QUERIES[self.strategy]}
        schema = {"type": "object", "properties": {"query": query}, "required": ["query"]}
        return {"name": NAME, "description": about, "input_schema": schema}

    def needs_approval(self, input: Json) -> bool:
        return False

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        if not isinstance(query := input.get("query"), str):
            raise ToolError(f"Wrong arguments for {NAME}: `query` must be a string.")
        try:
            found = best_matches(self.deferred, query, self.strategy)
        except re.error as error:
            raise ToolError(f"That is not a regular expression: {error}.") from None
        lines = [f"- {tool['name']}: {' '.join(tool.get('description', '').split())[:200]}" for tool in found]
        return ToolResult("\n".join(["You can now call:", *lines]) if found else "No tool matches. Try other words.")


class FoundTools:
    """The deferred tools that a conversation has found. It follows `turns` as they grow, and reads each once."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns, self._settled = turns, 0
        self._names: set[str] = set()

    def shown_in(self, setup: Json) -> Json:
        """Where the search is ours, keep only the deferred tools that have been found, as ordinary ones."""
        tools = setup["tools"]
        if not any(tool.get("defer_loading") for tool in tools) or any(tool.get("type") == NAME for tool in tools):
            return setup
        self._names.update(name for turn in self._turns[self._settled :] for name in _found_in(turn))
        self._settled = max(len(self._turns) - 1, 0)  # the last may yet get results
        kept = [tool for tool in tools if not tool.get("defer_loading") or tool["name"] in self._names]
        return setup | {"tools": [{key: tool[key] for key in tool if key != "defer_loading"} for tool in kept]}


def _found_in(turn: Turn) -> Iterator[str]:
    reply = turn.head.event.body
    if not isinstance(reply, ev.StepCompleted):
        return
    yield from turn.server_work.references if turn.server_work else ()
    calls = [block["name"] for block in reply.content if block["type"] == "tool_use"]
    yield from calls
    for name, result in zip(calls, turn.results, strict=True):
        if name == NAME and result and isinstance(result.event.body, ev.CallEnd):
            yield from FOUND.findall(result.event.body.output or "")
