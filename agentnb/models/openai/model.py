"""OpenAI's models, and any server that speaks the Responses API."""

import re
from collections.abc import Sequence
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.models import prices
from agentnb.models.clients import Sdk
from agentnb.models.hosted import HostedModel
from agentnb.models.openai.reply import OpenAIReader
from agentnb.models.openai.request import openai_body
from agentnb.models.protocol import Request

VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?")
O_SERIES = re.compile(r"o\d")
ANTHROPIC_TOOL_TYPE = re.compile(r".+_\d{8}")


class OpenAI(HostedModel):
    """A model behind the `openai` SDK. Its `name` starts with "openai:".

    Args:
        name: The model's name, as its server knows it.
        client: An SDK client, or a function that makes one. By default, the SDK's own variables choose the key and
            the server.
        effort: The reasoning effort, such as "low" or "high".
        max_tokens: The output to allow in one step.
        context_window: The model's window in tokens, where its name does not tell.
        store: Whether OpenAI keeps the responses. The whole history is sent either way.
        extra_body: Further parameters for each request. They replace ours.
    """

    sdk = Sdk("openai", "OpenAI")
    path = "/responses"
    prefix = "openai:"

    def __init__(
        self,
        name: str = "gpt-5.4",
        *,
        client: Any = None,
        effort: str | None = None,
        max_tokens: int | None = None,
        context_window: int | None = None,
        store: bool = True,
        extra_body: Json | None = None,
    ) -> None:
        super().__init__(name, client, effort, max_tokens, context_window, extra_body)
        self.store = self.extra_body.get("store", store)
        found = VERSION.match(self.api_name)
        self._version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
        self._reasons = (self._version >= (5, 0) and "chat" not in name) or bool(O_SERIES.match(self.api_name))

    def check(self, tools: Sequence[Json]) -> None:
        for tool in tools:
            if ANTHROPIC_TOOL_TYPE.fullmatch(tool.get("type", "")):
                raise UsageError(f"{tool['type']} is one of Anthropic's own tools, so {self.name} cannot use it.")
        super().check(tools)

    def _known_window(self) -> int | None:
        return prices.context_window("openai", self.api_name)

    def _known_output_limit(self) -> int | None:
        return 100_000 if self._reasons else None

    def _obstacle_to_search(self, search: Json) -> str | None:
        if self._version < (5, 4):
            return "it has no hosted tool search. Pass the tools directly, or use gpt-5.4 or later."
        return None if self.store else "hosted tool search needs store=True."

    def _needs_key(self) -> bool:
        return self._reasons or self._version > (0, 0)

    def _body(self, request: Request) -> bytes:
        parameters: Json = {
            "model": self.api_name,
            "max_output_tokens": request.max_tokens,
            "stream": True,
            "store": self.store,
        }
        if self._reasons:
            # With its encrypted content in our log, reasoning outlives OpenAI's copy.
            # Summaries are not asked for: the API refuses that request from an organization that it has not verified.
            parameters["include"] = ["reasoning.encrypted_content"]
        parameters |= self.extra_body
        if self.effort:
            parameters["reasoning"] = {"effort": self.effort, **parameters.get("reasoning", {})}
        return openai_body(request, parameters)

    def _reader(self, request: Request) -> OpenAIReader:
        strategy = next((tool["strategy"] for tool in request.tools if tool.get("type") == "tool_search"), "bm25")
        return OpenAIReader(self.api_name, strategy)

    def _options(self) -> Json:
        return {**super()._options(), "security": {"bearer_auth": True}}  # never the admin key
