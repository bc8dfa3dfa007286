"""Tools that stay out of the context until the model searches for them."""

from collections.abc import Iterable
from typing import Any, Literal

from agentnb.errors import UsageError


class ToolSearch:
    """Defers `tools` to the provider's hosted search. The tools themselves do not change."""

    def __init__(self, tools: Iterable[Any], strategy: Literal["bm25", "regex"] = "bm25") -> None:
        if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
            raise UsageError(f"ToolSearch takes a list, such as ToolSearch([my_function]), not {tools!r:.60}.")
        self.tools = tuple(tools)
        self.strategy = strategy
        if strategy not in ("bm25", "regex"):
            raise UsageError(f'A ToolSearch strategy is "bm25" or "regex", not {strategy!r}.')
        if not self.tools:
            raise UsageError("A ToolSearch needs at least one tool.")
