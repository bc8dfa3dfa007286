"""OpenAI's models, and any server that speaks the Responses API."""

import re
from collections.abc import Sequence
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.models import prices
from agentnb.models.clients import Sdk
from agentnb.models.openai.reply import OpenAIReader
from agentnb.models.openai.request import openai_body
from agentnb.models.protocol import Request
from agentnb.models.sdk import SdkModel

VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?")
O_SERIES = re.compile(r"o\d")
ANTHROPIC_TOOL_TYPE = re.compile(r".+_\d{8}")


class OpenAI(SdkModel):
    """A model behind the `openai` SDK. Its `name` starts with "openai:".

    Args:
        name: The model's name, as its server knows it.
        store: False asks OpenAI not to keep the responses. The whole history is sent either way.
        options: Those of `nb.model`. `client=` is an SDK client, or a function that makes one.
    """

    sdk = Sdk("openai", "OpenAI")
    path = "/responses"
    prefix = "openai:"

    def __init__(self, name: str = "gpt-5.4", *, store: bool = True, **options: Any) -> None:
        super().__init__(name, **options)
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

    def _hosted_searches(self) -> frozenset[str]:
        return frozenset({"regex", "bm25"} if self._version >= (5, 4) and self.store else ())

    def _needs_key(self) -> bool:
        return self._reasons or self._version > (0, 0)

    def _body(self, request: Request) -> bytes:
        basics = {"model": self.api_name, "max_output_tokens": request.max_tokens, "stream": True}
        return openai_body(request, basics | self.parameters)

    @property
    def parameters(self) -> Json:
        parameters: Json = {}
        if not self.store:  # True is OpenAI's default, and OpenRouter refuses to be told it
            parameters["store"] = False
        if self._reasons:
            # With its encrypted content in our log, reasoning outlives OpenAI's copy.
            # Summaries are not asked for: the API refuses that request from an organization that it has not verified.
            parameters["include"] = ["reasoning.encrypted_content"]
        parameters |= self.extra_body
        if self.effort:
            parameters["reasoning"] = {"effort": self.effort, **parameters.get("reasoning", {})}
        return parameters

    def _reader(self, request: Request) -> OpenAIReader:
        strategy = next((tool["strategy"] for tool in request.tools if tool.get("type") == "tool_search"), "bm25")
        return OpenAIReader(self.api_name, strategy)

    def _options(self) -> Json:
        return {**super()._options(), "security": {"bearer_auth": True}}  # never the admin key
