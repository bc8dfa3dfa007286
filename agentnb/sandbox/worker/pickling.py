"""Pickles of values that live in `__main__`, to be loaded in another box's `__main__`."""

import copyreg
import functools
import importlib
import linecache
import math
import pickle
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle

from . import arrays, connections, libraries, memory, modules, paths, sets, standard, tables
from .chunks import SMALL, Piece
from .displays import is_a
from .object_arrays import ObjectArrays
from .standard import cached, cached_property  # noqa: F401  (format 1 names both as being here)
from .unpickling import FLOAT
from .wire import Refused

WITHOUT_IDENTITY = {NoneType, bool, int, complex, bytes, tuple, range, slice, ModuleType}


class TooLarge(Exception):
    pass


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> Any:
        return self._reduced


class Context:
    """What the pickles of one box have in common."""

    def __init__(self, moving_folder: str | None) -> None:
        self.moving_folder = moving_folder  # that the box's folders lie in, unless every box sees them in one place
        self.object_arrays = ObjectArrays()
        self.tables = tables.Tables()
        self.modules: dict[int, str] = {}  # the keys of those that go by value, by the ids of their namespaces

    @contextmanager
    def by_value(self, own: dict[str, ModuleType]) -> Iterator[None]:
        listed = [module for module in own.values() if sys.modules.get(module.__name__) is module]
        self.modules = {id(vars(module)): key for key, module in own.items()}
        for module in listed:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            self.modules = {}
            for module in listed:
                with suppress(ValueError):  # it has two names
                    cloudpickle.unregister_pickle_by_value(module)

    def is_importable(self, definition: Any) -> bool:
        module = sys.modules.get(definition.__module__)
        if module is None or module is sys.modules["__main__"] or id(vars(module)) in self.modules:
            return False
        return getattr(module, definition.__name__, None) is definition


class Pickled:
    """A value's pickle, and the memory of its arrays, which is not copied."""

    def __init__(self, value: Any, context: Context, limit: float = math.inf) -> None:
        self.objects: dict[int, Any] = {}  # holding them keeps temporary ones from handing their ids on to others
        self._context = context
        self._room = limit
        self._pieces: list[bytes | bytearray] = [bytearray()]
        self._arrays: list[Any] = []
        self._stand_ins: dict[int, Any] = {}
        self._ordered: list[Any] = []
        self._special = {float, set, frozenset, pickle.PickleBuffer, getattr(sys.modules.get("numpy"), "ndarray", None)}
        pickler = Pickler(self, context)
        pickler.persistent_id = self._stand_in_finder()
        afterwards = Afterwards(lambda: self._repairs(pickler))
        try:
            pickler.dump(Call(first, value, afterwards))
        finally:
            pickler.clear_memo()  # a cycle, which would keep deleted values alive until the next collection
        self.regions = memory.regions_of(self._arrays)
        self._use(sum(region.used for region in self.regions))

    @property
    def stream(self) -> list[Piece]:
        return [memoryview(piece) for piece in self._pieces]

    def write(self, data: bytes) -> None:
        self._use(len(data))
        if len(data) > 4 * SMALL:  # one large string, which is stored the same wherever in the pickle it stands
            self._pieces += data, bytearray()
        else:
            self._pieces[-1] += data

    def _use(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise TooLarge

    def _stand_in_finder(self) -> Callable[[Any], Any]:
        """Make the pickler's `persistent_id`. It is told of every object, so the common ones leave it early."""
        objects, stand_ins, belongings = self.objects, self._stand_ins, libraries.belongings
        folder, special = self._context.moving_folder, self._special

        def stand_in_for(found: Any) -> Any:
            if (kind := type(found)) in WITHOUT_IDENTITY or (kind is float and found == found):
                return None
            if kind is str:
                return Call(paths.local, paths.portable(found)) if folder and folder in found else None
            if (key := id(found)) in belongings:
                return stand_ins.get(key) or stand_ins.setdefault(key, Call(libraries.original, *belongings[key]))
            objects[key] = found
            if kind not in special:
                return None
            return stand_ins[key] if key in stand_ins else stand_ins.setdefault(key, self._meet(found))

        return stand_in_for

    def _meet(self, found: Any) -> Any:
        """Take note of an object that pickle alone would change. Returns what stands for it, if anything."""
        if type(found) is float:  # a NaN is found in a list or a dict only by its identity
            return FLOAT.pack(found)
        if isinstance(found, set | frozenset):
            self._ordered += [found] if len(found) > 1 else []
        elif isinstance(found, pickle.PickleBuffer):
            import numpy

            self._special.add(numpy.ndarray)
            return Call(memoryview, numpy.frombuffer(found.raw(), "u1")) if found.raw() else None
        elif arrays.is_plain_memory(found):
            self._arrays.append(found)
            return len(self._arrays) - 1
        return None

    def _repairs(self, pickler: "Pickler") -> list[Call]:
        """Return what is done to the loaded objects to make them as they were."""
        shared = tables.sharers(pickler.tabular)
        self.objects.update({id(record): record for record in shared})
        return [
            *(Call(tables.share_until_written, sharers) for sharers in shared.values()),
            Call(sets.reorder_all, [(found, *sets.order_of(found)) for found in self._ordered]),
            *(Call(remember_source, cell, "".join(linecache.getlines(cell))) for cell in pickler.cells),
        ]


class Afterwards:
    """Pickles as a list that is worked out only when all before it has been pickled."""

    def __init__(self, work_out: Callable[[], list[Any]]) -> None:
        self._work_out = work_out

    def __reduce__(self) -> Any:
        return tuple, (self._work_out(),)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, context: Context) -> None:
        self.dispatch_table = copyreg.dispatch_table | self._dispatch_table  # cloudpickle's `ChainMap` is slow
        super().__init__(file, protocol=5)
        self.tabular: list[Any] = []
        self.cells: dict[str, None] = {}  # in which its functions were written
        self._context = context

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is FunctionType:
            return self._reduce_function(value)
        if isinstance(value, type):
            return super().reducer_override(value)
        if not is_special(kind):
            return connections.recipes.get(id(value), NotImplemented)
        if issubclass(kind, ModuleType):
            return self._reduce_module(value)
        if is_a(value, "numpy", "ndarray"):
            return arrays.reduce(value, self._context.object_arrays, self._pickle_items)
        if tables.is_special(kind):
            self.tabular.append(value)
            return self._context.tables.reduce(value)
        if kind in (standard.LruCached, typing.NewType) and self._context.is_importable(value):
            return NotImplemented
        return standard.reduce(value)

    def _pickle_items(self, items: list[Any]) -> bytes:
        return b"".join(Pickled(items, self._context).stream)

    def _reduce_module(self, module: ModuleType) -> Any:
        if key := self._context.modules.get(id(vars(module))):
            return modules.module_at, (key,)
        if sys.modules.get(module.__name__) is module:
            return import_with_submodules, (module.__name__, submodules(module.__name__, len(sys.modules)))
        return NotImplemented

    def _reduce_function(self, function: FunctionType) -> Any:
        """Bind the function to the namespace that it is loaded into, not to copies of the globals that it uses."""
        if (reduced := super().reducer_override(function)) is NotImplemented:
            return reduced
        make, (code, namespace, *arguments), (attributes, slots), *rest = reduced
        if code.co_filename.startswith("<cell "):
            self.cells[code.co_filename] = None
        code = Call(located, code, code.co_filename, sys.implementation.cache_tag)
        if (home := self._home_of(function.__globals__)) is not None:
            namespace, slots = home, {**slots, "__globals__": {}}
        return make, (code, namespace, *arguments), (attributes, slots), *rest

    def _home_of(self, namespace: dict[str, Any]) -> Call | None:
        """Return how another box finds this namespace, if it is a module's."""
        if namespace is main_namespace():
            return Call(main_namespace)
        if key := self._context.modules.get(id(namespace)):
            return Call(modules.namespace_at, key)
        if namespace is getattr(sys.modules.get(name := namespace.get("__name__", "")), "__dict__", None):
            return Call(vars, Call(importlib.import_module, name))
        return None


@functools.lru_cache(1000)
def is_special(kind: Any) -> bool:
    """Whether objects of this type may need a reducer of ours."""
    arrays_and_modules = getattr(sys.modules.get("numpy"), "ndarray", ()), ModuleType
    return issubclass(kind, (arrays_and_modules, standard.KINDS)) or tables.is_special(kind)


def has_identity(value: Any, context: Context) -> bool:
    """Whether it would matter if two variables came back with a copy each."""
    if isinstance(value, type | FunctionType):
        return not context.is_importable(value)
    return not (
        isinstance(value, CodeType | BuiltinFunctionType)
        or is_a(value, "numpy", "dtype", "generic", "ufunc")
        or is_a(value, "pandas.api.extensions", "ExtensionDtype")
        or is_a(value, "pyarrow", "DataType")
    )


def first(value: Any, *_: Any) -> Any:
    return value


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def remember_source(cell: str, source: str) -> None:
    linecache.cache[cell] = (len(source), None, source.splitlines(keepends=True), cell)


def located(code: CodeType, filename: str, python: str) -> CodeType:
    """Return `code` with the name of its cell or file, which cloudpickle drops."""
    if python != sys.implementation.cache_tag:
        raise Refused(f"it holds code that was compiled by {python}")
    constants = (located(each, filename, python) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


@functools.lru_cache(100)
def submodules(package: str, imported_so_far: int) -> tuple[str, ...]:
    """List a package's imported submodules.

    `import scipy.stats` binds only `scipy`, so the name alone would not bring `stats` back.
    """
    return tuple(sorted(name for name in list(sys.modules) if name.startswith(package + ".") and "._" not in name))


def import_with_submodules(name: str, children: Sequence[str]) -> ModuleType:
    module = importlib.import_module(name)
    for child in children:
        with suppress(Exception):
            importlib.import_module(child)
    return module
