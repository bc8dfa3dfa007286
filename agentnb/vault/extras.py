"""The optional libraries that credentials need."""

import importlib.util

from agentnb.errors import UsageError

VAULT = ("aiohttp", "keyring", "platformdirs", "trustme")
MODULES = {"vault": VAULT, "mcp": (*VAULT, "mcp")}


def require(extra: str) -> None:
    if not all(map(importlib.util.find_spec, MODULES[extra])):
        raise UsageError(f'This needs the {extra} extra. In your clone of agentnb, run: pip install ".[{extra}]"')
