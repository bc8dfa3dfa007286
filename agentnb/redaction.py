"""Strikes the model providers' keys from text before it is stored or shown."""

import os
import sys
from typing import Any

KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
# Local servers take placeholders such as "ollama" for a key. Striking those would damage ordinary text.
SHORTEST_KEY = 12
OUTPUT_FIELDS = ("text", "data", "traceback")  # of Jupyter's messages

_keys: set[str] = set()


def protect(key: str | None) -> None:
    """Strike `key` from now on. For keys that do not come from the environment."""
    if key and len(key := key.strip()) >= SHORTEST_KEY:
        _keys.add(key)


def redact(text: str) -> str:
    for variable in KEY_VARIABLES:
        protect(os.environ.get(variable))
    for key in sorted(_keys, key=len, reverse=True):
        text = text.replace(key, "[key removed]")
    return text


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
