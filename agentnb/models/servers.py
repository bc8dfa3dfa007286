"""Asks a server what its model can take: llama.cpp and Ollama in their own ways, and others by their list of models."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.models import http_errors
from agentnb.models.traits import Traits

# Gets a URL, or posts a body to it. It returns None if the server has no such page.
Fetch = Callable[[str, Json | None], Any]

PAGE_SECONDS = 5.0
WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_input_tokens")


def ask_server(
    name: str, client: Any, api_url: str, model: str, *, timeout: float, wait: Callable[[Any], Any] = lambda page: page
) -> Traits | None:
    """Learn a model's traits through a client of Anthropic's or OpenAI's SDK.

    `api_url` is what the API's paths hang from, and as a rule ends in /v1. `timeout` is how long the model may take to
    load. For an async client, `wait` gives a coroutine's result.
    """
    fetch = partial(_fetch, name, client, timeout, wait)
    root = api_url.removesuffix("/v1").removesuffix("/v1")
    listing = fetch(f"{api_url}/models", None)
    if listing is None and api_url != f"{root}/v1" and fetch(f"{root}/v1/models", None) is not None:
        remedy = "Take /v1 off" if api_url.endswith("/v1") else "Add /v1 to"
        raise UsageError(f"The server of {model} has its API elsewhere. {remedy} the end of its base URL.")
    return _llama_cpp(fetch, root) or _ollama(fetch, root, model) or _listed(listing, model)


def _fetch(name: str, client: Any, timeout: float, wait: Callable[[Any], Any], url: str, body: Json | None) -> Any:
    sdk = import_module(type(client).__module__.partition(".")[0])
    send = partial(client.post, body=body) if body else client.get
    try:
        return wait(send(url, cast_to=object, options={"max_retries": 0, "timeout": timeout if body else PAGE_SECONDS}))
    except (sdk.APIStatusError, sdk.APITimeoutError, ValueError):
        return None
    except sdk.APIConnectionError as error:
        raise http_errors.unreachable(name, url, error) from None


def _llama_cpp(fetch: Fetch, root: str) -> Traits | None:
    match fetch(f"{root}/props", None):
        case {"default_generation_settings": {"n_ctx": int(window)}, "modalities": {"vision": vision}} if window:
            return Traits(window, _unreadable(vision), is_free=True)
    return None


def _ollama(fetch: Fetch, root: str, model: str) -> Traits | None:
    if not _list_in(fetch(f"{root}/api/tags", None), "models"):
        return None
    shown = fetch(f"{root}/api/show", {"model": model})
    if not isinstance(shown, dict):
        raise UsageError(f"Ollama has no model named {model}. Get it with: ollama pull {model}")
    # The window is chosen when the model is loaded, which a request with no prompt does.
    fetch(f"{root}/api/generate", {"model": model, "stream": False})
    loaded = _list_in(fetch(f"{root}/api/ps", None), "models")
    window = next((one.get("context_length") for one in loaded if one.get("name") in (model, f"{model}:latest")), None)
    is_local = window is not None
    advice = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH." if is_local else None
    return Traits(window, _unreadable("vision" in shown.get("capabilities", ())), advice, is_free=is_local)


def _listed(listing: Any, model: str) -> Traits | None:
    entry = next((entry for entry in _list_in(listing, "data") if entry.get("id") == model), {})
    window = next((entry[name] for name in WINDOW_FIELDS if isinstance(entry.get(name), int) and entry[name]), None)
    return Traits(window) if window else None


def _unreadable(sees_images: bool) -> frozenset[str]:
    return frozenset({"document"} if sees_images else {"document", "image"})


def _list_in(page: Any, key: str) -> list[Json]:
    items = page.get(key) if isinstance(page, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
