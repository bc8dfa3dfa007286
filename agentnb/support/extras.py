"""The optional libraries that credentials and other providers need."""

import importlib.util

from agentnb.errors import UsageError

VAULT = ("aiohttp", "keyring", "platformdirs", "trustme")
MODULES = {"vault": VAULT, "mcp": (*VAULT, "mcp"), "models": ("pydantic_ai",)}


def how_to_install(extra: str) -> str:
    """Return the command for a clone. It names the folder, since the name on PyPI is someone else's."""
    return f'pip install ".[{extra}]"'


def require(extra: str) -> None:
    """Raise an error that names the remedy, unless the extra is installed."""
    if not all(map(importlib.util.find_spec, MODULES[extra])):
        raise UsageError(f"This needs the {extra} extra. In your clone of agentnb, run: {how_to_install(extra)}")
