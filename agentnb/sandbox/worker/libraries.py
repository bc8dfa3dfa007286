"""The installed modules that the code imports, and what it assigns to them and to their classes.

Each is remembered as the code first saw it. A restore imports it anew, and assigns what differed.
"""

import builtins
import importlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from . import paths

IMMUTABLE_TYPE = 1 << 8
BY_VALUE = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset, range)
BY_NAME = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
# What the interpreter and libraries assign by themselves.
IGNORED_ASSIGNMENTS = {
    *(f"sys.{name}" for name in ("stdin", "stdout", "stderr", "last_exc", "last_type", "last_value", "last_traceback")),
    *(f"time.{name}" for name in ("altzone", "daylight", "timezone", "tzname")),
    "warnings.filters",
}

Place = tuple[str, str | None]  # a module, and a class in it or None


class Missing:
    """Stands for an attribute that was deleted."""


class Namespace:
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._now = vars(owner)
        self.original = self._seen = dict(self._now)
        self._changed: dict[str, Any] = {}

    def changes(self) -> dict[str, Any]:
        """Return the public attributes and the functions that are not as they were."""
        try:
            if self._now == self._seen:
                return self._changed
        except Exception:  # values that are not the same object may refuse to be compared
            pass
        self._seen = dict(self._now)
        self._changed = {
            name: value
            for name, value in (dict.fromkeys(self.original, Missing) | self._seen).items()
            if value is not self.original.get(name, Missing)
            and (not name.startswith("_") or type(value) is FunctionType)
            and not issubclass(type(value), ModuleType | threading.Thread)
            and type(value).__module__ not in ("_thread", "multiprocessing.synchronize")  # locks, made when needed
            and f"{self.owner.__name__}.{name}" not in IGNORED_ASSIGNMENTS
        }
        return self._changed


imported: dict[str, None] = {}  # by the code itself, in order
# The objects that belong to libraries, such as `rcParams` and `numpy.nan`, by id: the arguments of `original`.
belongings: dict[int, tuple[Any, ...]] = {}
_namespaces: dict[Place, Namespace] = {}
_classes: set[int] = set()


def watch_imports() -> None:
    """From now on, remember each library at the moment that the code imports it."""
    real_import = builtins.__import__

    def watching_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = real_import(name, globals, locals, fromlist, level)
        # Native code imports with a list, and in the name of whoever called it.
        if type(fromlist) is not list and not level and globals and is_own_namespace(globals):
            for each in name, *(f"{name}.{part}" for part in fromlist or ()):
                note_import(each)
        return module

    builtins.__import__ = watching_import
    tempfile.tempdir = os.environ["TMPDIR"]  # or its first use would look like an assignment
    for name in "builtins", "sys":
        watch(name)


def is_own_namespace(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__") == "__main__" or paths.is_inside(namespace.get("__file__"))


def note_import(name: str) -> None:
    """Record the module, the packages above it, and the modules that it offers."""
    if name not in imported and is_library(module := sys.modules.get(name)):
        note_import(name.rpartition(".")[0])
        imported[name] = None
        watch(name)
        for part, value in list(vars(module).items()):
            if not part.startswith("_") and value is sys.modules.get(f"{name}.{part}"):
                watch(f"{name}.{part}")


def is_library(module: object) -> bool:
    if not isinstance(module, ModuleType) or module is sys.modules["__main__"]:
        return False
    folders = vars(module).get("__path__")
    folders = getattr(folders, "_path", folders)  # a namespace package's, which iterating would search for anew
    return not any(map(paths.is_inside, [vars(module).get("__file__"), *(folders if type(folders) is list else ())]))


def watch(module: str) -> None:
    if (module, None) in _namespaces or not is_library(sys.modules.get(module)):
        return
    _namespaces[module, None] = namespace = Namespace(sys.modules[module])
    for name, value in namespace.original.items():
        if name.startswith("_"):
            continue
        if issubclass(kind := type(value), type):
            if not value.__flags__ & IMMUTABLE_TYPE and id(value) not in _classes:
                _classes.add(id(value))
                _namespaces[module, name] = Namespace(value)
        elif kind in (MethodType, BuiltinFunctionType):  # `random.seed` is a method of the one generator
            if not isinstance(value.__self__, (*BY_VALUE, *BY_NAME)):
                belongings.setdefault(id(value.__self__), ((module, None), name, True))
        elif not issubclass(kind, (*BY_VALUE, *BY_NAME)) or (kind is float and value != value):
            belongings.setdefault(id(value), ((module, None), name))


def assignments() -> Iterator[tuple[Place, str, Any]]:
    """Yield each attribute that the code has set or deleted, with its place and its value."""
    for place, namespace in list(_namespaces.items()):
        for name, value in namespace.changes().items():
            if isinstance(replaced := namespace.original.get(name), FunctionType | BuiltinFunctionType):
                belongings[id(replaced)] = (place, name)  # its own name now leads to its replacement
            yield place, name, value


def namespace_at(place: Place) -> Namespace:
    module, name = place
    owner = importlib.import_module(module)
    watch(module)
    if place not in _namespaces:
        _namespaces[place] = Namespace(getattr(owner, name) if name else owner)
    return _namespaces[place]


def original(place: Place, name: str, owner_of_method: bool = False) -> Any:
    namespace = namespace_at(place)
    value = namespace.original[name] if name in namespace.original else getattr(namespace.owner, name)
    return value.__self__ if owner_of_method else value


def assign(place: Place, name: str, value: Any) -> None:
    if value is not Missing:
        setattr(namespace_at(place).owner, name, value)
    elif name in vars(owner := namespace_at(place).owner):
        delattr(owner, name)
