"""Pickles a value for a sandbox, which can import what is installed and nothing else."""

import functools
import io
import operator
import pickle
import sys
import threading
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from agentnb.sharing.fingerprints import CachedFunction
from agentnb.sharing.libraries import is_own, library_name
from agentnb.sharing.slices import trimmed

_registry_lock = threading.Lock()  # cloudpickle has one list, for the whole process, of modules that go by value


@dataclass(frozen=True)
class Pickled:
    stream: memoryview
    buffers: list[pickle.PickleBuffer]
    functions: list[FunctionType]  # the user's own that it holds


def pickled(value: object) -> Pickled:
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(stream, buffers)
    pickler.dump(value)
    return Pickled(memoryview(stream.getvalue()), buffers, pickler.functions)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(stream, protocol=5, buffer_callback=buffers.append)
        self.functions: list[FunctionType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and is_own(value):
            return _reduce_module(value)
        if isinstance(value, CachedFunction) and not library_name(value):  # by itself it pickles as a name
            return operator.call, (_CacheDecorator(**value.cache_parameters()), value.__wrapped__)
        if (table := trimmed(value)) is not None:
            return table.__reduce_ex__(5)
        if not isinstance(value, FunctionType | type) or library_name(value):
            return super().reducer_override(value)
        if isinstance(value, FunctionType) and is_own(value):
            self.functions.append(value)
        module = sys.modules.get(value.__module__)
        with _registry_lock:
            if module is None or not is_own(module) or module.__name__ in cloudpickle.list_registry_pickle_by_value():
                return super().reducer_override(value)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)


def _reduce_module(module: ModuleType) -> Any:
    if module.__name__ == "__main__":
        raise pickle.PicklingError("it holds the whole notebook, as the module __main__")
    members = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return ModuleType, (module.__name__, module.__doc__), members  # as state, since modules may import each other


@dataclass(frozen=True)
class _CacheDecorator:
    """Unpickles as `functools.lru_cache(maxsize, typed)`."""

    maxsize: int | None
    typed: bool

    def __reduce__(self) -> Any:
        return functools.lru_cache, (self.maxsize, self.typed)
