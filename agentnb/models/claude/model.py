"""Claude, and any server that speaks Anthropic's Messages API."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from agentnb.errors import MissingKey, UsageError
from agentnb.messages import Json, Usage
from agentnb.models import prices
from agentnb.models.adapter import providers
from agentnb.models.claude.reply import ClaudeReader
from agentnb.models.claude.request import claude_body
from agentnb.models.clients import Sdk, default_client
from agentnb.models.protocol import Request
from agentnb.models.sdk import SdkModel

DEFAULT_MODEL = "claude-sonnet-5-6"
EFFORTS = ("low", "medium", "high", "xhigh", "max")
# Also finds the version inside Bedrock's and Vertex's names, and does not take a date for a minor version.
VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d{1,2})\b)?")
# Anthropic dates its own tools, but for a few. "tool_search" is ours.
TOOL_TYPE = re.compile(r".+_\d{8}|custom|mcp_toolset|tool_search.*")


def has_compatible_server() -> bool:
    """Whether the environment sends Messages requests somewhere other than to Anthropic."""
    url = os.environ.get("ANTHROPIC_BASE_URL")
    return bool(url) and not re.match(r"https://api\.anthropic\.com(/|:|$)", url or "")


class Claude(SdkModel):
    """A model behind the `anthropic` SDK.

    Args:
        name: The model's name, as its server knows it.
        cache: How long the prompt cache lasts, "5m" or "1h". None turns it off.
        options: Those of `nb.model`. `client=` is an SDK client, such as `AnthropicBedrock()`, or a function that
            makes one. `effort=` is "low", "medium", "high", "xhigh" or "max".
    """

    sdk = Sdk("anthropic", "Anthropic")
    path = "/v1/messages"

    def __init__(self, name: str = DEFAULT_MODEL, *, cache: str | None = "5m", **options: Any) -> None:
        super().__init__(name, **options)
        if self.effort not in (None, *EFFORTS):
            raise UsageError(f"effort is one of {', '.join(EFFORTS)}, not {self.effort!r}.")
        if cache not in (None, "5m", "1h"):
            raise UsageError(f'cache is "5m", "1h" or None, not {cache!r}.')
        self.cache = cache
        found = VERSION.search(name)
        self._version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)

    @staticmethod
    def warm_up() -> None:
        """Get ready for a first request. It sends nothing."""
        with suppress(MissingKey):
            default_client(Claude.sdk, True)
        prices.cost("anthropic", DEFAULT_MODEL, Usage())

    def check(self, tools: Sequence[Json]) -> None:
        if not (self._needs_key() or self._has_own_client or has_compatible_server()):
            prefix, _, name = self.name.partition(":")
            meant = (
                get_close_matches(prefix, ["anthropic", "openai", *sorted(providers.NAMES)], 1, 0.75) if name else []
            )
            example = f"{meant[0]}:{name}" if meant else f"ollama:{self.name}"
            raise UsageError(
                f'Nothing serves a model named {self.name!r}. Name its provider, as in "{example}", '
                "or set ANTHROPIC_BASE_URL to a compatible server that has it."
            )
        for tool in tools:
            if not TOOL_TYPE.fullmatch(tool.get("type") or "custom"):
                raise UsageError(f"{tool['type']} is not one of Anthropic's own tools, so {self.name} cannot use it.")
        super().check(tools)

    def _known_window(self) -> int | None:
        return 1_000_000 if self._version >= (4, 6) else 200_000 if self._needs_key() else None

    def _known_output_limit(self) -> int | None:
        return 128_000 if self._version >= (4, 6) else 64_000 if self._version >= (4, 5) else None

    def _hosted_searches(self) -> frozenset[str]:
        if self._version < (4, 5):
            return frozenset()
        is_bedrock = self._has_own_client and self._client_kind() == "AnthropicBedrock"
        return frozenset({"regex"} if is_bedrock else {"regex", "bm25"})

    def _needs_key(self) -> bool:
        return "claude-" in self.name

    @property
    def parameters(self) -> Json:
        return self._options_in_body() | {"cache": self.cache}

    def _body(self, request: Request) -> bytes:
        basics = {"model": self.name, "max_tokens": request.max_tokens, "stream": True}
        return claude_body(request, basics | self._options_in_body(), self.cache)

    def _options_in_body(self) -> Json:
        parameters: Json = {}
        if self._version >= (4, 6):
            # Without summaries, what the model says between tool calls arrives as empty thinking.
            parameters["thinking"] = {"type": "adaptive", "display": "summarized"}
        parameters |= self.extra_body
        if self.effort:
            parameters["output_config"] = {"effort": self.effort, **parameters.get("output_config", {})}
        return parameters

    def _reader(self, request: Request) -> ClaudeReader:
        kind = self._client_kind() if self._has_own_client else ""
        seller = "aws" if "Bedrock" in kind else "google" if "Vertex" in kind else "anthropic"
        return ClaudeReader(self.name, seller)

    def _client_kind(self) -> str:
        return type(self._client).__name__  # one that a function makes is known from `check` on
