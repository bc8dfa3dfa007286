"""The SDK clients that the environment sets up."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from agentnb.errors import MissingKey, UsageError
from agentnb.support.redaction import protect, redact
from agentnb.support.runtime import Service

# Local servers need no key, but the SDKs do.
PLACEHOLDER_KEY = "no-key"


class Sdk(NamedTuple):
    package: str
    client_class: str

    def variable(self, setting: str) -> str:
        return f"{self.package.upper()}_{setting}"


class Clients(Service):
    """The clients that were last made, each with its pool of connections."""

    def __init__(self) -> None:
        self._made = lru_cache(maxsize=32)(lambda make, arguments, environment: make(*arguments))

    def made(self, make: Callable[..., Any], arguments: tuple[Hashable, ...], environment: Hashable) -> Any:
        """Return `make(*arguments)`, which is called again only for another `environment`."""
        return self._made(make, arguments, environment)

    def close(self) -> None:
        self._made.cache_clear()


def default_client(sdk: Sdk, needs_key: bool) -> Any:
    """Return the one client, and so pool of connections, that the process has while its variables stay the same."""
    names = (
        name for name in os.environ if name.startswith((sdk.variable(""), "SSL_")) or name.upper().endswith("_PROXY")
    )
    return Clients.get().made(_client, (sdk, needs_key), frozenset((name, os.environ.get(name)) for name in names))


def protect_keys_of(client: Any) -> None:
    for attribute in ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token"):
        if isinstance(key := getattr(client, attribute, None), str):
            protect(key)


def _client(sdk: Sdk, needs_key: bool) -> Any:
    try:
        module = import_module(sdk.package)
    except ModuleNotFoundError:
        raise UsageError(f"This model needs the {sdk.package} package: pip install {sdk.package}") from None
    make_client = getattr(module, sdk.client_class)
    key, url = checked_key(sdk.variable("API_KEY")), checked_url(sdk.variable("BASE_URL"))
    try:
        client = make_client(api_key=key)
    except getattr(module, f"{sdk.client_class}Error") as error:
        if os.environ.get(sdk.variable("PROFILE")):  # the user chose a profile, so its fault is the news
            raise MissingKey(redact(str(error))) from None
        client = None
    if any(getattr(client, source, None) for source in ("api_key", "auth_token", "credentials")):
        protect_keys_of(client)
        return client
    if url and not needs_key:
        return make_client(api_key=PLACEHOLDER_KEY)
    raise MissingKey(
        f"No {sdk.client_class} key was found. Either:\n"
        f"- set {sdk.variable('API_KEY')};\n"
        f"- set {sdk.variable('BASE_URL')} to a compatible local server, and name one of its models; or\n"
        "- use nb.ScriptedModel, which plays given turns and needs no key."
    )


def checked_key(variable: str) -> str | None:
    """Read a key. The HTTP library would quote a badly pasted one, escaped so that redaction misses it."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise MissingKey(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key or None


def checked_url(variable: str) -> str | None:
    import httpx2

    url = os.environ.get(variable)
    with suppress(httpx2.InvalidURL):
        if url is None or httpx2.URL(url).scheme in ("http", "https"):
            return url
    raise UsageError(f"{variable} is not a URL such as http://localhost:8000. Correct it, or unset it.")
