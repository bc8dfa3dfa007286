"""The models that are reached through their maker's SDK: one streamed request, and its faults."""

import json
import os
from abc import abstractmethod
from collections.abc import Generator
from importlib import import_module
from typing import Any, ClassVar, Protocol

from agentnb.errors import ModelError, UsageError
from agentnb.messages import Json, Usage
from agentnb.models import http_errors, servers
from agentnb.models.clients import Sdk, default_client
from agentnb.models.hosted import STALL_SECONDS, Delta, HostedModel
from agentnb.models.protocol import Reply, Request
from agentnb.models.traits import Traits
from agentnb.models.watchdog import Watchdog
from agentnb.support.redaction import redact

# A stream that is read to its very end leaves its connection for the next request. That end gets this long to come.
ENDING_SECONDS = 0.2


class Reader(Protocol):
    """Builds a reply from one API's stream."""

    @property
    def finished(self) -> bool: ...

    def read(self, event: Json) -> Delta | None:
        """Take in one event. Raises `http_errors.Reported` for one that tells of an error."""

    def spent(self) -> tuple[Usage, float | None] | None:
        """Return the usage so far and its cost, if the server has given any."""

    def reply(self) -> Reply: ...


class SdkModel(HostedModel):
    sdk: ClassVar[Sdk]
    path: ClassVar[str]

    @abstractmethod
    def _needs_key(self) -> bool:
        """Whether the name is one of the provider's own models, and not one that only another server can have."""

    @abstractmethod
    def _body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _reader(self, request: Request) -> Reader: ...

    def _connect(self) -> Any:
        if not self._has_own_client:
            self._client = default_client(self.sdk, self._needs_key())  # until the next run's `check`
        kind = type(self._own_client())
        if kind.__name__.startswith("Async") or not any(
            base.__module__.startswith(f"{self.sdk.package}.") for base in kind.__mro__
        ):
            raise UsageError(f"{self.name} needs a plain client of the {self.sdk.package} SDK, not {kind.__name__}.")
        return self._client

    def _address_in_environment(self) -> str | None:
        url, *keys = (os.environ.get(self.sdk.variable(name)) for name in ("BASE_URL", "API_KEY", "AUTH_TOKEN"))
        return url.rstrip("/") if url else "" if any(keys) else None

    def _ask_server(self) -> Traits | None:
        client = self._client
        if not (self.address and self._is_plain(client)):
            return None
        api_url = str(client.base_url).rstrip("/") + self.path.rpartition("/")[0]
        return servers.ask_server(self.name, client, api_url, self.api_name, timeout=self.timeout)

    def _stream(self, request: Request) -> Generator[Delta | Reply]:
        reader, has_output = self._reader(request), False
        trouble: object = "the stream ended early"
        with (
            self._post(self._client or self._connect(), self._body(request)) as events,
            Watchdog.get().watching(events.response) as deadline,
        ):
            deadline.set(self.timeout)
            try:
                for event in events:
                    if reader.finished or event.get("type") in ("ping", "keepalive"):
                        continue
                    delta = reader.read(event)
                    if delta:
                        has_output = has_output or bool(delta[1])
                        deadline.set(float("inf"))  # however long its receiver takes
                        yield delta
                    deadline.set(ENDING_SECONDS if reader.finished else self.timeout)
            except Exception as error:
                trouble = getattr(error, "body", None) or repr(error)
        if not reader.finished:
            trouble = http_errors.stalled(self.timeout) if deadline.has_passed else trouble
            raise http_errors.from_stream(self.name, trouble, has_output, reader.spent())
        yield reader.reply()

    def _post(self, client: Any, body: bytes) -> Any:
        sdk = import_module(self.sdk.package)
        # Cloud clients and middleware rewrite the body, so they need it as data.
        plain = self._is_plain(client) and not getattr(client, "middleware", None)
        payload = {"content": body} if plain else {"body": json.loads(body)}
        try:
            return client.post(
                self.path,
                **payload,
                cast_to=object,
                options=self._options(),
                stream=True,
                stream_cls=sdk.Stream[object],
            )
        except sdk.APIStatusError as error:
            raise http_errors.from_status(self.name, error.status_code, error.body, error.response.headers) from None
        except sdk.APIConnectionError as error:
            raise http_errors.unreachable(self.name, str(client.base_url), error) from None
        except getattr(sdk, f"{self.sdk.client_class}Error") as error:
            raise ModelError(redact(f"{self.name}: {error}")) from None

    def _is_plain(self, client: Any) -> bool:
        return type(client) is getattr(import_module(self.sdk.package), self.sdk.client_class)

    def _options(self) -> Json:
        # The harness retries, so that each attempt is in the log.
        return {"max_retries": 0} if self.timeout == STALL_SECONDS else {"max_retries": 0, "timeout": self.timeout}
