"""Makes Pydantic AI's models from the environment, and asks them what they can take."""

import asyncio
import inspect
import os
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from agentnb.errors import MissingKey, UsageError
from agentnb.models import servers
from agentnb.models.adapter import providers
from agentnb.models.clients import Clients, checked_key, checked_url, protect_keys_of
from agentnb.models.traits import Traits
from agentnb.support.loops import BackgroundLoops, result_of
from agentnb.support.redaction import redact


def loop() -> asyncio.AbstractEventLoop:
    return BackgroundLoops.get().at("models")


def default_model(provider: str, name: str) -> Model:
    # Each provider reads variables of its own choosing.
    model: Model = Clients.get().made(_model, (provider, name), hash(frozenset(os.environ.items())))
    return model


def checked(name: str, client: object) -> Model:
    if not isinstance(client, Model):
        raise UsageError(f"{name} needs one of Pydantic AI's models as its client, not {type(client).__name__}.")
    protect_keys_of(getattr(client, "client", None))
    return client


def traits(name: str, model: Model, asks: bool, timeout: float) -> Traits:
    """Join what the library knows of a model with what its server says, if that speaks OpenAI's API."""
    client: Any = getattr(model, "client", None)
    told = None
    if asks and type(client).__name__ == "AsyncOpenAI":
        api_url = str(client.base_url).rstrip("/")
        told = servers.ask_server(name, client, api_url, model.model_name, timeout=timeout, wait=_awaited)
    told = told or Traits(model.profile.get("context_window"))
    unsupported = {kind for kind in ("image", "document") if model.profile.get(f"supports_{kind}_input") is False}
    return replace(told, unreadable=told.unreadable | unsupported)


def _awaited(request: Coroutine[Any, Any, Any]) -> Any:
    return result_of(asyncio.run_coroutine_threadsafe(request, loop()))


def _model(provider: str, name: str) -> Model:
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
