"""Strikes the model providers' keys from text before it is stored or shown."""

import json
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from agentnb.support.runtime import Service

# Nearly every provider's variable ends in API_KEY, so one that is yet to come is covered too. The rest are listed.
KEY_VARIABLE = re.compile(
    r"(.+_)?API_(KEY|TOKEN)|(ANTHROPIC|OPENAI|AZURE_OPENAI)_(.+_)?(KEY|TOKEN|SECRET)"
    r"|AWS_(BEARER_TOKEN_BEDROCK|SECRET_ACCESS_KEY|SESSION_TOKEN)|HEROKU_INFERENCE_KEY"
    r"|(HF|HUGGING_FACE_HUB|GH|GITHUB|COPILOT_GITHUB|DATABRICKS|SNOWFLAKE|VERCEL_OIDC|CLAUDE_CODE_OAUTH)_TOKEN"
)
# Local servers take placeholders such as "ollama" for a key. Striking those would damage ordinary text.
SHORTEST_KEY = 12
OUTPUT_FIELDS = ("text", "data", "traceback")  # of Jupyter's messages


class KnownKeys(Service):
    """Every key that this process has met. None is ever forgotten, since old text may still hold it."""

    is_inherited = True

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self.environment_seen: dict[Any, Any] = {}


def protect(key: str | None, source: str = "a key or password that agentnb was given") -> None:
    """Strike `key` from now on, as it is and as JSON and URLs escape it."""
    sources = KnownKeys.get().sources
    if key and len(key := key.strip()) >= SHORTEST_KEY and key not in sources:
        sources.update(dict.fromkeys([key, json.dumps(key)[1:-1], quote(key, safe="", errors="surrogatepass")], source))


def known_keys() -> dict[str, str]:
    """Return every text to strike, with where it came from."""
    known = KnownKeys.get()
    # This runs for every event, and comparing the undecoded variables is much faster than listing them.
    if (environment := getattr(os.environ, "_data", os.environ)) != known.environment_seen:
        seen = dict(environment)
        for name in filter(KEY_VARIABLE.fullmatch, os.environ):
            protect(os.environ.get(name), f"the value of {name}")
        known.environment_seen = seen
    return known.sources.copy()


def redact(text: str) -> str:
    for key in sorted(known_keys(), key=len, reverse=True):
        text = text.replace(key, "[key removed]")
    return text


@contextmanager
def keys_struck_from_errors() -> Iterator[None]:
    """Strike keys from what the block raises, and from its notes and causes. It keeps its class and traceback."""
    try:
        yield
    except BaseException as error:
        if not _shows_a_key(error):
            raise
        _struck(error, {})
        if not _shows_a_key(error):
            raise
        # It builds its message from something that cannot be changed, so its text has to stand for it.
        raise RuntimeError(redact("".join(traceback.format_exception(error)))) from None


def _shows_a_key(error: BaseException) -> bool:
    text = "".join(traceback.format_exception(error, limit=0))  # without the frames, which show only source
    with suppress(Exception):
        text += repr(error)
    return redact(text) != text


def _struck(value: Any, seen: dict[int, Any]) -> Any:
    """Return a value without keys. An exception is changed in place; a list or dict is copied, as it may be in use."""
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode("latin-1")
        clean = redact(text)
        return value if clean == text else clean if isinstance(value, str) else clean.encode("latin-1")
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = value
    if isinstance(value, BaseException):
        for name in ("args", "filename", "filename2", "strerror", "msg", "code", *vars(value)):
            with suppress(AttributeError):  # it has no such part, or none that can be set
                if (part := getattr(value, name)) is not None:
                    setattr(value, name, _struck(part, seen))
        members = value.exceptions if isinstance(value, BaseExceptionGroup) else ()
        for other in (value.__cause__, value.__context__, *members):
            _struck(other, seen)
    elif type(value) in (list, tuple):
        seen[id(value)] = type(value)(_struck(item, seen) for item in value)
    elif type(value) is dict:
        seen[id(value)] = {name: _struck(item, seen) for name, item in value.items()}
    return seen[id(value)]


def guard_notebook() -> None:
    """From now on, strike keys from this kernel's outputs: what a tool prints, displays or raises is saved with them.

    Those take many ways to the front end, from any thread. Encoding the message is the one step that they share.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    session = getattr(getattr(shell, "kernel", None), "session", None)
    if session is None or getattr(pack := session.pack, "strikes_keys", False):
        return

    def pack_without_keys(part: Any) -> bytes:
        packed: bytes = pack(part)
        # A widget's state is left alone, or a box in which the user types a key would be overwritten.
        if isinstance(part, dict) and "comm_id" not in part and not part.keys().isdisjoint(OUTPUT_FIELDS):
            return redact(packed.decode("latin-1")).encode("latin-1")
        return packed

    pack_without_keys.strikes_keys = True  # type: ignore[attr-defined]
    session.pack = pack_without_keys
