"""Pickles of values that live in `__main__`, to be loaded in another box's `__main__`."""

import functools
import importlib
import io
import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle

from .displays import is_a
from .object_arrays import ObjectArrays
from .wire import Refused

SMALLEST_SEPARATE_BUFFER = 1 << 16
FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
IMMUTABLE = {
    *(NoneType, bool, int, float, complex, str, bytes, tuple, frozenset, range, slice),
    *(CodeType, BuiltinFunctionType, ModuleType),
}
LruCached = type(functools.cache(len))


class TooLarge(Exception):
    pass


class Pickled:
    """A value's pickle, and its large buffers, which are not copied."""

    def __init__(self, value: Any, arrays: ObjectArrays, limit: float = math.inf) -> None:
        self.buffers: list[memoryview] = []
        self._stream = io.BytesIO()
        self._room = limit
        pickler = Pickler(self, protocol=5, buffer_callback=self._stays_inline)
        pickler.reduce_objects = lambda array: arrays.reduce(
            array, lambda items: Pickled(items, arrays, limit).runs()[0]
        )
        met: list[Any] = []
        pickler.persistent_id = met.append  # is told of every object, and by returning None changes nothing
        pickler.dump(value)
        # Holding the objects keeps temporary ones from handing their ids on to others.
        self.objects = {id(found): found for found in met if type(found) not in IMMUTABLE}

    def runs(self) -> list[memoryview]:
        return [memoryview(self._stream.getvalue()), *self.buffers]

    def write(self, data: bytes) -> None:
        self._use(memoryview(data).nbytes)
        self._stream.write(data)

    def _stays_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < SMALLEST_SEPARATE_BUFFER:
            return True
        self._use(view.nbytes)
        self.buffers.append(view)
        return False

    def _use(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise TooLarge


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    reduce_objects: Callable[[Any], Any]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__globals__ is main_namespace():
            return self._reduce_function(value)
        if kind is LruCached and not importable(value):
            return cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return cached_property, (value.func, value.attrname)
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            return import_with_submodules, (value.__name__, submodules(value))
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            if value.dtype.kind in "mM":
                return kind.view, (value.view("i8"), value.dtype)  # as integers, dates need no copy
            return self.reduce_objects(value) if value.dtype.kind == "O" else NotImplemented
        # Frames share columns until one is written to. Unpickled, they would share them for good; a slice has its own.
        if is_a(value, "pandas", "DataFrame", "Series") and type(whole := value.iloc[0:]) is kind:
            return whole.__reduce_ex__(5)
        if isinstance(value, FILES) and value is not sys.stdout and value is not sys.stderr:
            raise Refused("an open file cannot be kept")  # cloudpickle would bring back a look-alike
        return super().reducer_override(value)

    def _reduce_function(self, function: FunctionType) -> Any:
        """Bind the function to the namespace that it is loaded into, not to copies of the globals that it uses."""
        make, (code, _, *arguments), (attributes, slots), *rest = super().reducer_override(function)
        return make, (code, MainNamespace(), *arguments), (attributes, {**slots, "__globals__": {}}), *rest


class MainNamespace:
    def __reduce__(self) -> Any:
        return main_namespace, ()


def importable(definition: Any) -> bool:
    module = definition.__module__
    return module != "__main__" and getattr(sys.modules.get(module), definition.__name__, None) is definition


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def cached_property(function: Any, name: str) -> Any:
    descriptor = functools.cached_property(function)
    descriptor.attrname = name
    return descriptor


def submodules(module: ModuleType) -> list[str]:
    """`import scipy.stats` binds only `scipy`, so the name alone would not bring `stats` back."""
    prefix = module.__name__ + "."
    return sorted(name for name in list(sys.modules) if name.startswith(prefix) and "._" not in name)


def import_with_submodules(name: str, children: list[str]) -> ModuleType:
    module = importlib.import_module(name)
    for child in children:
        with suppress(Exception):
            importlib.import_module(child)
    return module
