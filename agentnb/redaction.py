"""Strikes the model providers' keys from text before it is stored or shown."""

import os

KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")
# Local servers take placeholders such as "ollama" for a key. Striking those would damage ordinary text.
SHORTEST_KEY = 12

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
