"""Makes Pydantic AI's models from the environment, and asks them what they can take."""

import asyncio
import inspect
import os
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from agentnb.errors import MissingKey, UsageError
from agentnb.messages import Json
from agentnb.models import http_errors, servers
from agentnb.models.adapter import providers
from agentnb.models.clients import checked_key, checked_url, protect_keys_of
from agentnb.models.traits import Traits
from agentnb.support.loops import BackgroundLoops, result_of
from agentnb.support.redaction import redact
from agentnb.support.runtime import Service


class Connections(Service):
    """The models that were last made, each with its pool of connections."""

    def __init__(self) -> None:
        self.for_ = lru_cache(maxsize=16)(_model)

    def close(self) -> None:
        self.for_.cache_clear()


def loop() -> asyncio.AbstractEventLoop:
    return BackgroundLoops.get().at("models")


def default_model(provider: str, name: str) -> Model:
    # Each provider reads variables of its own choosing.
    return Connections.get().for_(provider, name, hash(frozenset(os.environ.items())))


def checked(name: str, client: object) -> Model:
    if not isinstance(client, Model):
        raise UsageError(f"{name} needs one of Pydantic AI's models as its client, not {type(client).__name__}.")
    protect_keys_of(getattr(client, "client", None))
    return client


def traits(name: str, model: Model, asks: bool) -> Traits:
    """Join what the library knows of a model with what its server says, if that speaks OpenAI's API."""
    client: Any = getattr(model, "client", None)
    told = None
    if asks and type(client).__name__ == "AsyncOpenAI":
        import openai

        def fetch(url: str, body: Json | None) -> Any:
            options: Any = {"max_retries": 0} if body else {"max_retries": 0, "timeout": servers.PAGE_SECONDS}
            send = client.post(url, body=body, cast_to=object, options=options) if body else None
            request = send or client.get(url, cast_to=object, options=options)
            try:
                return result_of(asyncio.run_coroutine_threadsafe(request, loop()))
            except (openai.APIStatusError, openai.APITimeoutError, ValueError):
                return None
            except openai.APIConnectionError as error:
                raise http_errors.unreachable(name, model.base_url, error) from None

        told = servers.ask_server(fetch, str(client.base_url).rstrip("/"), model.model_name)
    told = told or Traits(model.profile.get("context_window"))
    unsupported = {kind for kind in ("image", "document") if model.profile.get(f"supports_{kind}_input") is False}
    return replace(told, unreadable=told.unreadable | unsupported)


def _model(provider: str, name: str, environment: Hashable) -> Model:
    try:
        return infer_model(f"{provider}:{name}", _provider)
    except ImportError as error:
        raise UsageError(f"{provider}:{name} needs another package. {' '.join(str(error).split())}") from None
    except UserError as error:
        remedy = str(error).partition(" or pass ")[0].rstrip(".")  # the rest is about the library's own classes
        raise MissingKey(redact(f"{provider}:{name} is not set up. {remedy}.")) from None


def _provider(name: str) -> Provider[Any]:
    if name not in providers.NAMES:
        return infer_provider(name)
    kind: Any = infer_provider_class(name)
    checked_url(providers.url_variable(name))
    key = next(filter(None, map(checked_key, providers.key_variables(name))), None)
    given = {"api_key": key, "base_url": providers.base_url(name)}
    takes = inspect.signature(kind).parameters
    if given["base_url"] and "base_url" not in takes:
        raise UsageError(f"{name} has one address. Unset {providers.url_variable(name)}, or use openai-chat:.")
    made: Provider[Any] = kind(**{option: value for option, value in given.items() if value and option in takes})
    return made
