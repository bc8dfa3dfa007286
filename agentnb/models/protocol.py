"""What the harness needs from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from agentnb.messages import Json, Usage, text_of

OnDelta = Callable[[Literal["text", "thinking", "other"], str], None]


@dataclass(frozen=True)
class Request:
    """One call to a model.

    A tool is `{"name", "description", "input_schema"}`, with `"defer_loading": True` if it waits behind
    `{"type": "tool_search", "strategy": "bm25" | "regex"}`. Any other tool with a `type` is the provider's own.
    """

    system: str
    tools: list[Json]
    messages: list[Json]
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    """A whole answer. `stop_reason` uses Anthropic's words; `cost` is in dollars, and None if the price is unknown."""

    content: list[Json]
    stop_reason: str = "end_turn"
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    stop_details: Json | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)


@runtime_checkable
class Model(Protocol):
    """Making a model and reading `name` or `settings` needs no key, no network and no heavy import."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Json:
        """Whatever else shapes its answers, such as effort. It is logged and fingerprinted, so it holds no secret."""

    @property
    def context_window(self) -> int: ...

    @property
    def max_tokens(self) -> int:
        """The output to allow at first."""

    @property
    def output_limit(self) -> int:
        """The most output that it can be allowed, when a tool call was cut off."""

    def check(self, tools: Sequence[Json]) -> None:
        """Raise `UsageError` if it cannot serve these tools, `MissingKey` or `ModelUnavailable`. It costs nothing."""

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        """Make one attempt, calling `on_delta` as output arrives. Raises a `ModelError`; never retries."""
