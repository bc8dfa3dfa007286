"""Pickles a value for a sandbox, which can import what is installed and nothing else."""

import functools
import importlib
import operator
import os
import sys
import threading
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import cloudpickle

from agentnb.sharing.fingerprints import CachedFunction
from agentnb.sharing.functions import globals_of
from agentnb.sharing.libraries import is_own, library_name

Environment = type(os.environ)
_registry_lock = threading.Lock()  # cloudpickle has one list, for the whole process, of modules that go by value


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's functions and classes by value, and the environment by name, so the sandbox keeps its own."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Environment):
            return getattr, (Call(importlib.import_module, ("os",)), "environ" if value is os.environ else "environb")
        if isinstance(value, CachedFunction) and not library_name(value):  # by itself it pickles as a name
            options = value.cache_parameters()
            return operator.call, (
                Call(functools.lru_cache, (options["maxsize"], options["typed"])),
                value.__wrapped__,
            )
        if not isinstance(value, FunctionType | type) or library_name(value):
            return super().reducer_override(value)
        recipe = self._by_value(value)
        if isinstance(value, FunctionType) and is_own(value) and recipe is not NotImplemented:
            _, slots = recipe[2]
            slots["__globals__"] |= globals_of(value)  # cloudpickle misses those that its queries name
        return recipe

    def _by_value(self, value: FunctionType | type) -> Any:
        module = sys.modules.get(value.__module__)
        with _registry_lock:
            if module is None or not is_own(module) or module.__name__ in cloudpickle.list_registry_pickle_by_value():
                return super().reducer_override(value)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)


@dataclass(frozen=True)
class Call:
    """Unpickles as the result of a call."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return self.function, self.arguments
