"""The code's own modules. They are kept by value, like its variables, since importing one again would run it again.

Its state would be lost that way, and its file may have changed.
"""

import importlib
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import libraries
from .wire import Refused

MAX_MODULES = 100  # each is pickled after every call
NOT_MEMBERS = ("__builtins__", "__warningregistry__")

_installed: set[str] = set()
_unlisted: dict[str, ModuleType] = {}


def own_modules(variables: dict[str, Any]) -> dict[str, ModuleType]:
    """Return the modules from the box's folders, by name.

    One that was loaded but never imported goes by its variable's.
    """
    own = {}
    for name in sorted(sys.modules.keys() - _installed):
        if is_own(module := sys.modules[name]):
            own[name] = module
        else:
            _installed.add(name)
    for name, value in variables.items():
        if is_own(value) and value not in own.values():
            own[f"<{name}>"] = value
    return own


def is_own(value: object) -> bool:
    return type(value) is ModuleType and value is not sys.modules["__main__"] and not libraries.is_library(value)


def members(modules: dict[str, ModuleType]) -> list[tuple[str, str, Any]]:
    """Return the arguments of `define` for each global of `modules`."""
    if len(modules) > MAX_MODULES:
        raise Refused(f"there are more than {MAX_MODULES}")
    if any(str(vars(module).get("__file__")).endswith(".so") for module in modules.values()):
        raise Refused("one is compiled")
    return [
        (key, name, value)
        for key, module in modules.items()
        for name, value in vars(module).items()
        if name not in NOT_MEMBERS
    ]


def module_at(key: str) -> ModuleType:
    """Return the module of this name, which starts empty."""
    return (_unlisted if key.startswith("<") else sys.modules).setdefault(key, ModuleType(key))


def namespace_at(key: str) -> dict[str, Any]:
    return vars(module_at(key))


def define(key: str, name: str, value: Any) -> None:
    namespace_at(key)[name] = value


def import_anew(names: list[str]) -> None:
    """Fill these modules from their files, since their kept members did not load."""
    stale = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    for name, module in stale.items():
        with suppress(Exception):
            vars(module).update(vars(importlib.import_module(name)))
