"""What the models behind a server share: their options, their limits, and what is learned from that server."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

from agentnb.errors import ContextOverflow, MediaRejected, StreamError, UsageError, require
from agentnb.messages import Json, Usage, copied
from agentnb.models import prices
from agentnb.models.clients import protect_keys_of
from agentnb.models.protocol import OnDelta, Reply, Request
from agentnb.models.traits import UNKNOWN, Key, Learned, Traits
from agentnb.support.listening import heard_by

Delta = tuple[Literal["text", "thinking", "other"], str]

# For a model that we know nothing about, such as one on a local server.
MODEST_WINDOW = 128_000
MODEST_OUTPUT = 16_000
USUAL_MAX_TOKENS = 32_000
STALL_SECONDS = 300.0


class HostedModel(ABC):
    """A model that a server runs.

    Args:
        name: The model's name, as its server knows it.
        client: What reaches the server, or a function that makes it. By default, the provider's usual variables choose
            the key and the server.
        effort: How hard the model thinks, such as "low" or "high".
        max_tokens: The output to allow in one step.
        context_window: The model's window in tokens, where neither its name nor its server tells.
        price: Dollars for a million tokens: (input, output), or (input, output, cache read, cache write).
        timeout: The seconds that a reply may go without progress.
        extra_body: Further parameters for each request. They replace ours.
    """

    prefix = ""

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        effort: str | None = None,
        max_tokens: int | None = None,
        context_window: int | None = None,
        price: Sequence[float] | None = None,
        timeout: float = STALL_SECONDS,
        extra_body: Json | None = None,
    ) -> None:
        require(name, str, "A model's name is text")
        require(extra_body, dict | None, "extra_body= takes a dict")
        self.api_name = name.removeprefix(self.prefix)
        if not self.api_name.strip():
            raise UsageError(f"The model needs a name, and {name!r} has none.")
        for setting, value in (("max_tokens", max_tokens), ("context_window", context_window)):
            if value is not None and (not isinstance(value, int) or value < 1):
                raise UsageError(f"{setting} is a positive number of tokens, not {value!r}.")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise UsageError(f"timeout is a positive number of seconds, not {timeout!r}.")
        self.effort = effort
        self.price = None if price is None else prices.checked(price)
        self.timeout = timeout
        self.extra_body: Json = copied(extra_body or {})
        self._max_tokens = max_tokens
        self._context_window = context_window
        self._make_client = client if callable(client) else None
        self._client: Any = None if callable(client) else client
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
    def parameters(self) -> Json:
        """What each request asks of the server, with our defaults. It is logged, but not fingerprinted."""
        return {}

    @property
    def address(self) -> str | None:
        """The server that it would ask, empty for the provider's own. None while nothing says, as with no key set."""
        if not self._has_own_client:
            return self._address_in_environment()
        try:
            return str(self._connect().base_url).rstrip("/")
        except Exception:  # making its client may need a key, which a replay does not
            return None

    @property
    def traits(self) -> Traits:
        return replace(self._learned, hosted_searches=self._hosted_searches())

    @property
    def context_window(self) -> int:
        served = self._learned.window  # a server that has a smaller one is believed before its user
        return min(filter(None, (self._context_window, served)), default=0) or self._known_window() or MODEST_WINDOW

    @property
    def max_tokens(self) -> int:
        return self._max_tokens or min(USUAL_MAX_TOKENS, self.output_limit, self.context_window // 4)

    @property
    def output_limit(self) -> int:
        limit = min(self._known_output_limit() or MODEST_OUTPUT, self.context_window // 2)
        return max(limit, self._max_tokens or 0)

    def check(self, tools: Sequence[Json]) -> None:
        self._connect()
        if not (self._known_window() or Learned.get().is_fresh(self._key)):
            Learned.get().note_answer(self._key, self._ask_server() or UNKNOWN)

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        try:
            # As a generator, the stream never mistakes an error in `on_delta` for the provider's.
            with heard_by(None), closing(self._stream(request)) as stream:
                while not isinstance(arrived := next(stream), Reply):
                    on_delta(*arrived)
        except MediaRejected as error:
            Learned.get().amend(self._key, unreadable=self._learned.unreadable | {error.block_type})
            raise
        except ContextOverflow as error:
            if error.window and not (self._known_window() or self._context_window):
                Learned.get().amend(self._key, window=error.window)
            raise
        except StreamError as error:
            error.cost = error.usage and self._cost(error.usage, error.cost)
            raise
        cost = self._cost(arrived.usage, arrived.cost)
        return arrived if cost is arrived.cost else replace(arrived, cost=cost)

    @abstractmethod
    def _connect(self) -> Any:
        """Return the client, made if need be. It sends nothing."""

    @abstractmethod
    def _address_in_environment(self) -> str | None: ...

    @abstractmethod
    def _ask_server(self) -> Traits | None: ...

    @abstractmethod
    def _stream(self, request: Request) -> Generator[Delta | Reply]:
        """Yield deltas, then the reply."""

    @abstractmethod
    def _known_window(self) -> int | None: ...

    def _known_output_limit(self) -> int | None:
        return None

    def _hosted_searches(self) -> frozenset[str]:
        return frozenset()

    @property
    def _key(self) -> Key:
        return self.address or "", self.name

    @property
    def _learned(self) -> Traits:
        learned = Learned.get()
        return learned.of(self._key) if learned.has_met(self.name) else UNKNOWN  # each step asks, and a key is slow

    def _cost(self, usage: Usage, listed: float | None) -> float | None:
        if self.price:
            return prices.cost_at(self.price, usage) if usage != Usage() else None
        return 0.0 if listed is None and self._learned.is_free else listed

    def _own_client(self) -> Any:
        if self._client is None:
            if self._make_client is None:
                raise UsageError(
                    f"{self.name} lost its client when it was pickled, because a client holds a key. "
                    "Pass a function that makes the client: client=lambda: ..."
                )
            self._client = self._make_client()
            protect_keys_of(self._client)
        return self._client
