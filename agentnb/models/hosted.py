"""What the models behind an SDK share: the client, one streamed request, and its faults."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from importlib import import_module
from typing import Any, ClassVar, Literal, Protocol

from agentnb.errors import ModelError, ModelUnavailable, UsageError, require
from agentnb.messages import Json, copied
from agentnb.models import http_errors
from agentnb.models.clients import Sdk, default_client, protect_keys_of
from agentnb.models.protocol import OnDelta, Reply, Request
from agentnb.support.redaction import redact

Delta = tuple[Literal["text", "thinking", "other"], str]

# For a model that we know nothing about, such as one on a local server.
MODEST_WINDOW = 128_000
MODEST_OUTPUT = 16_000
USUAL_MAX_TOKENS = 32_000


class Reader(Protocol):
    """Builds a reply from one API's stream."""

    @property
    def finished(self) -> bool: ...

    def read(self, event: Json) -> Delta | None: ...

    def reply(self) -> Reply: ...


class HostedModel(ABC):
    sdk: ClassVar[Sdk]
    path: ClassVar[str]
    prefix: ClassVar[str] = ""

    def __init__(
        self,
        name: str,
        client: Any,
        effort: str | None,
        max_tokens: int | None,
        context_window: int | None,
        extra_body: Json | None,
    ) -> None:
        require(name, str, "A model's name is text")
        require(extra_body, dict | None, "extra_body= takes a dict")
        self.api_name = name.removeprefix(self.prefix)
        if not self.api_name.strip():
            raise UsageError(f"The model needs a name, and {name!r} has none.")
        for setting, value in (("max_tokens", max_tokens), ("context_window", context_window)):
            if value is not None and (not isinstance(value, int) or value < 1):
                raise UsageError(f"{setting} is a positive number of tokens, not {value!r}.")
        self.effort = effort
        self.extra_body: Json = copied(extra_body or {})
        self._max_tokens = max_tokens
        self._context_window = context_window
        self._make_client = client if callable(client) else None
        self._client = None if callable(client) else client
        self._has_own_client = client is not None
        protect_keys_of(self._client)

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self.settings.items())
        return f"{type(self).__name__}({self.api_name!r}{settings})"

    def __getstate__(self) -> Json:
        return {**vars(self), "_client": None}

    @property
    def name(self) -> str:
        return self.prefix + self.api_name

    @property
    def settings(self) -> Json:
        chosen = {"effort": self.effort, "max_tokens": self._max_tokens, "extra_body": self.extra_body}
        return {key: value for key, value in chosen.items() if value}

    @property
    def address(self) -> str | None:
        """The server that it would ask, empty for the provider's own. None while nothing says, as with no key set."""
        if not self._has_own_client:
            url, *keys = (os.environ.get(self.sdk.variable(name)) for name in ("BASE_URL", "API_KEY", "AUTH_TOKEN"))
            return url.rstrip("/") if url else "" if any(keys) else None
        try:
            return str(self._connect().base_url).rstrip("/")
        except Exception:  # making its client may need a key, which a replay does not
            return None

    @property
    def context_window(self) -> int:
        return self._context_window or self._known_window() or MODEST_WINDOW

    @property
    def max_tokens(self) -> int:
        return self._max_tokens or min(USUAL_MAX_TOKENS, self.output_limit, self.context_window // 4)

    @property
    def output_limit(self) -> int:
        limit = min(self._known_output_limit() or MODEST_OUTPUT, self.context_window // 2)
        return max(limit, self._max_tokens or 0)

    def check(self, tools: Sequence[Json]) -> None:
        searches = [tool for tool in tools if tool.get("type") == "tool_search"]
        if len(searches) > 1:
            raise UsageError("An agent takes one ToolSearch. Put all the deferred tools in it.")
        if not searches and any(tool.get("defer_loading") for tool in tools):
            raise UsageError("A deferred tool needs a ToolSearch to find it.")
        if searches and (obstacle := self._obstacle_to_search(searches[0])):
            raise UsageError(f"ToolSearch cannot be used with {self.name}: {obstacle}")
        self._connect()

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        client = self._client or self._connect()
        with closing(self._stream(client, self._body(request), self._reader(request))) as stream:
            while not isinstance(arrived := next(stream), Reply):
                on_delta(*arrived)
        return arrived

    @abstractmethod
    def _known_window(self) -> int | None: ...

    @abstractmethod
    def _known_output_limit(self) -> int | None: ...

    @abstractmethod
    def _obstacle_to_search(self, search: Json) -> str | None: ...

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
        elif self._client is None:
            if self._make_client is None:
                raise UsageError(
                    f"{self.name} lost its client when it was pickled, because a client holds a key. "
                    "Pass a function that makes the client: client=lambda: ..."
                )
            self._client = self._make_client()
            protect_keys_of(self._client)
        kind = type(self._client)
        if kind.__name__.startswith("Async") or not any(
            base.__module__.startswith(f"{self.sdk.package}.") for base in kind.__mro__
        ):
            raise UsageError(f"{self.name} needs a plain client of the {self.sdk.package} SDK, not {kind.__name__}.")
        return self._client

    def _stream(self, client: Any, body: bytes, reader: Reader) -> Generator[Delta | Reply]:
        """Deltas, then the reply. As a generator, it never mistakes an error in `on_delta` for the provider's."""
        with self._post(client, body) as events:
            try:
                # Reading to the very end lets the next request reuse the connection.
                for event in events:
                    if delta := reader.read(event):
                        yield delta
            except ModelError:
                raise
            except Exception as error:
                if not reader.finished:
                    raise http_errors.from_stream(self.name, getattr(error, "body", None) or repr(error)) from None
        if not reader.finished:
            raise http_errors.from_stream(self.name, "the stream ended early")
        yield reader.reply()

    def _post(self, client: Any, body: bytes) -> Any:
        sdk = import_module(self.sdk.package)
        # Cloud clients and middleware rewrite the body, so they need it as data.
        plain = type(client) is getattr(sdk, self.sdk.client_class) and not getattr(client, "middleware", None)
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
            reason = error.__cause__ or error
            raise ModelUnavailable(redact(f"Cannot reach {self.name} at {client.base_url.host}: {reason}")) from None
        except getattr(sdk, f"{self.sdk.client_class}Error") as error:
            raise ModelError(redact(f"{self.name}: {error}")) from None

    def _options(self) -> Json:
        return {"max_retries": 0}  # the harness retries, so that each attempt is in the log
