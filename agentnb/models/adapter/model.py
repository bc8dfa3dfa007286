"""A model of any provider that Pydantic AI has."""

import os
from collections.abc import Generator, Sequence
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.models import prices
from agentnb.models.adapter import providers
from agentnb.models.hosted import Delta, HostedModel
from agentnb.models.protocol import Reply, Request
from agentnb.models.traits import Traits
from agentnb.support import extras

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


class Adapter(HostedModel):
    """A model named "provider:name". Its `client=` is one of Pydantic AI's models."""

    def __init__(self, name: str, **options: Any) -> None:
        self.provider = name.partition(":")[0]
        self.prefix = f"{self.provider}:"
        super().__init__(name, **options)
        if self.effort not in (None, *EFFORTS):
            raise UsageError(f"effort is one of {', '.join(EFFORTS)}, not {self.effort!r}.")
        if self.extra_body and providers.seller(self.provider) == "google":
            raise UsageError(f"{self.name} takes no extra_body=. Give its settings in a Pydantic AI model, as client=.")

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self.settings.items())
        return f"model({self.name!r}{settings})"

    def check(self, tools: Sequence[Json]) -> None:
        for tool in tools:
            if "input_schema" not in tool:
                raise UsageError(f"{tool['type']} is another provider's own tool, so {self.name} cannot use it.")
        super().check(tools)

    def _connect(self) -> Any:
        extras.require("models")
        from agentnb.models.adapter import connection

        if not self._has_own_client:
            self._client = connection.default_model(self.provider, self.api_name)  # until the next run's `check`
        return connection.checked(self.name, self._own_client())

    def _address_in_environment(self) -> str | None:
        has_key = any(map(os.environ.get, providers.key_variables(self.provider)))
        return providers.base_url(self.provider) or ("" if has_key else None)

    def _ask_server(self) -> Traits | None:
        from agentnb.models.adapter import connection

        return connection.traits(self.name, self._client, asks=bool(self.address), timeout=self.timeout)

    def _stream(self, request: Request) -> Generator[Delta | Reply]:
        model = self._client or self._connect()
        from agentnb.models.adapter.stream import stream

        chosen = {"thinking": self.effort, "extra_body": self.extra_body}
        settings = {key: value for key, value in chosen.items() if value}
        return stream(self.name, model, request, settings, self.timeout)

    def _known_window(self) -> int | None:
        # Another server may run a model of a listed name in a smaller window.
        return None if self.address else prices.context_window(providers.seller(self.provider), self.api_name)
