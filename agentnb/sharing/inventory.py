"""Finds all that would go along with a value, by pickling it to nowhere.

Code takes only the names that it uses. A module, class or object of which it only reads some attributes, as in
`settings.RATE`, goes as a stand-in that has just those.
"""

import functools
import inspect
import os
import pickle
import re
import sys
from collections.abc import Collection, Iterable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

from agentnb.errors import UsageError
from agentnb.sharing.classes import BOOKKEEPING, members_of
from agentnb.sharing.fingerprints import CachedFunction
from agentnb.sharing.functions import closure_of, defaults_of, globals_of, names_in
from agentnb.sharing.labels import Labels, labelled_parts, labels_in
from agentnb.sharing.libraries import is_a, is_own, library_name
from agentnb.sharing.pickling import Environment, Pickler
from agentnb.sharing.uses import Chain, attributes_named, chains_in

CODE = (FunctionType, CachedFunction, type, ModuleType)
NOT_DATA = re.compile(r"<|__|(_fields|_field_defaults|model_config)$")  # what Python and libraries add to a class
MISSING = object()


class Inventory(Pickler):
    """Lists all that goes along with a value.

    `named_modules` are those that the user shares as such. They go whole, with their submodules.
    """

    def __init__(self, value: Any, named_modules: Collection[str]) -> None:
        super().__init__(SimpleNamespace(write=id), protocol=5, buffer_callback=lambda buffer: None)
        self.functions: list[FunctionType] = []  # the user's own
        self.names: dict[str, bool] = {}  # of the user's data and code, each with whether it is code
        self.labels: dict[str, list[Labels]] = {}  # by column or level
        self.reads_environment = False
        self.handed_on: dict[int, ModuleType] = {}  # modules that are stored or passed, so any code may read them
        self._named_modules = named_modules
        # By id. Holding each object keeps a temporary one's id from being used again.
        self._read: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._whole: dict[int, Any] = {}
        self._counted: dict[tuple[bytes, str], list[Any]] = {}  # labels, by which are used and the last one
        self._attributes: set[str] = set()
        for name, member in _bound_to(value).items():
            self._list(name, member)
        self.dump(value)
        while members := self._members_that_any_code_names():
            self.dump(members)
        if self.handed_on and any(map(_reads_namespaces, self.functions)):
            name = next(iter(self.handed_on.values())).__name__
            raise pickle.PicklingError(f"its code may read all of the module {name}, which would have to be shared too")

    def members_read(self, value: Any) -> dict[str, Any] | None:
        """Return the members that its stand-in gets, or None if it goes as it is."""
        if _is_own_module(value) or (id(value) in self._read and id(value) not in self._whole):
            return self._read.get(id(value), (value, {}))[1]
        return None

    def reducer_override(self, value: Any) -> Any:
        self._whole[id(value)] = value
        if _is_own_module(value):
            return _leading_to(self._module(value))
        if isinstance(value, FunctionType) and is_own(value):
            return _leading_to(self._function(value))
        library = type(value).__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow") or is_a(value, "pandas", "DataFrame", "Series"):
            self._count_labels(value)
            if library in ("polars", "pyarrow"):  # these hold no Python objects
                return _leading_to([])
            if is_a(value, "pandas", "MultiIndex"):  # a level would count all its labels as used
                return _leading_to([level.to_numpy() for level in value.levels if level.dtype.kind == "O"])
        self.reads_environment |= isinstance(value, Environment) or value is os.getenv
        for name, member in _attributes_of(value).items():
            self._list(name, member)
        return super().reducer_override(value)

    def _function(self, function: FunctionType) -> list[Any]:
        self.functions.append(function)
        self._attributes.update(attributes_named(function))
        chains, defaults = chains_in(function.__code__), defaults_of(function)
        reached = [function.__annotations__, vars(function), defaults]
        if _is_generated(function):
            return [*reached, globals_of(function), closure_of(function)]
        for name, value in (defaults | vars(function)).items():
            if not isinstance(value, NoneType | bool):
                self._list(name, value)
        for name, value in [*globals_of(function).items(), *closure_of(function).items()]:
            reached += [self._follow(name, value, chain) for chain in sorted(chains.get(name, [()]))]
        return reached

    def _follow(self, name: str, value: Any, chain: Chain) -> Any:
        """Note the members that `chain` reads of `value`, and return the first that is needed whole."""
        self.reads_environment |= value is os and chain[:1] in (("environ",), ("environb",), ("getenv",))
        for attribute in chain:
            if (member := _plain_member(value, attribute)) is MISSING:
                break
            self._read.setdefault(id(value), (value, {}))[1][attribute] = member
            name, value = f"{name}.{attribute}", member
        self._list(name, value)
        return value

    def _module(self, module: ModuleType) -> list[Any]:
        if module.__name__ == "__main__":
            raise pickle.PicklingError("it holds the whole notebook, as the module __main__")
        if not self._is_named(module):
            self.handed_on[id(module)] = module
            return []
        members = [self._follow(module.__name__, module, (name,)) for name in _member_names(module)]
        self._read.setdefault(id(module), (module, {}))[1]["__doc__"] = module.__doc__
        # Of the other modules that it imports, its code takes what it uses.
        return [member for member in members if not _is_own_module(member) or self._is_named(member)]

    def _is_named(self, module: ModuleType) -> bool:
        return any(f"{module.__name__}.".startswith(f"{name}.") for name in self._named_modules)

    def _members_that_any_code_names(self) -> list[Any]:
        return [
            self._follow(module.__name__, module, (name,))
            for module in self.handed_on.values()
            for name in _member_names(module)
            if name in self._attributes and name not in (self.members_read(module) or ())
        ]

    def _count_labels(self, value: Any) -> None:
        for place, part in [*labelled_parts(value), ("the values", value)]:
            for name, labels in labels_in(place, part):
                alike = self._counted.setdefault((labels.used.tobytes(), str(labels.values[-1:].tolist())), [])
                # A table's parts are met again after it, without their names.
                if part is not value or not any(map(labels.values.equals, reversed(alike))):
                    self.labels.setdefault(name, []).append(labels)
                    alike.append(labels.values)

    def _list(self, name: str, value: Any) -> None:
        if name in self.names or name.startswith("__"):
            return
        if not (library_name(value) or isinstance(value, Environment) or _is_own_module(value)):
            self.names[name] = _is_code(value)


def refuse_unnamed(name: str, functions: Iterable[FunctionType], named: Collection[str]) -> None:
    """Raise if the notebook's own functions use variables of the notebook that the user has not named."""
    unnamed = {
        variable
        for function in functions
        if _is_in_notebook(function) and not _is_generated(function)
        for variable, value in globals_of(function).items()
        if variable not in named and variable != "__name__" and not _is_code(value)
    }
    if unnamed:
        names, them = sorted(unnamed), "it" if len(unnamed) == 1 else "them"
        raise UsageError(
            f"Cannot share {name}: its code uses the notebook's {', '.join(names)}, which would go along. "
            f"Share {them} too ({' '.join('@' + name for name in names)}), or pass {them} in as arguments."
        )


def _leading_to(values: list[Any]) -> Any:
    """Return a recipe that only has the pickler go on to `values`. As state, they may refer back."""
    return object, (), values


def _plain_member(owner: Any, name: str) -> Any:
    """Return the attribute, if a stand-in could hold it as well as `owner` does. Otherwise `MISSING`."""
    if _is_own_module(owner):
        return MISSING if name == "__dict__" or owner.__name__ == "__main__" else getattr(owner, name, MISSING)
    if name.startswith("__") or library_name(owner) or isinstance(owner, FunctionType | Environment):
        return MISSING
    stored = inspect.getattr_static(owner, name, MISSING)
    if is_own(type(owner)) and (
        isinstance(stored, MemberDescriptorType) or is_a(stored, "collections", "_tuplegetter")
    ):
        return getattr(owner, name, MISSING)
    is_plain = not hasattr(type(stored), "__get__") and getattr(owner, name, MISSING) is stored
    return stored if is_plain else MISSING


def _bound_to(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {f"argument {number}": item for number, item in enumerate(value.args, 1)} | value.keywords
    return {f"its {type(value.__self__).__name__}": value.__self__} if isinstance(value, MethodType) else {}


def _attributes_of(value: Any) -> dict[str, Any]:
    """Return what an object or a class of the user's holds, by the names that the view gives it."""
    if isinstance(value, type) and is_own(value):
        written = {name: member for name, member in members_of(value).items() if not NOT_DATA.match(name)}
        data = {name: member for name, member in written.items() if not hasattr(vars(value).get(name), "__get__")}
        return {f"{value.__name__}.{name}": member for name, member in data.items()}
    if not (is_own(type(value)) or isinstance(value, SimpleNamespace)) or is_a(value, "pandas", "DataFrame", "Series"):
        return {}
    state = value.__getstate__()
    parts = [part for part in (state if isinstance(state, tuple) else [state]) if isinstance(part, dict)]
    held = {name: item for part in parts for name, item in part.get("__dict__", part).items()}  # as pydantic nests it
    return {
        f"{type(value).__name__}.{name}": item for name, item in held.items() if not BOOKKEEPING.fullmatch(str(name))
    }


def _member_names(module: ModuleType) -> list[str]:
    return [name for name in vars(module) if not name.startswith("__")]


def _reads_namespaces(function: FunctionType) -> bool:
    return "vars" in chains_in(function.__code__) or "__dict__" in names_in(function.__code__, "LOAD_ATTR")


def _is_own_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and is_own(value)


def _is_generated(function: FunctionType) -> bool:
    """Whether `namedtuple`, attrs or `dataclass` compiled it for a class, so that it uses that library's helpers."""
    module, code = str(function.__globals__.get("__name__")), function.__code__
    is_attrs = code.co_filename.startswith("<attrs generated")
    return module.startswith("namedtuple_") or is_attrs or code.co_qualname.startswith("__create_fn__.")


def _is_code(value: Any) -> bool:
    is_installed = type(value).__module__ == "typing" or library_name(value) is not None
    return isinstance(value, (*CODE, Environment)) or is_installed


def _is_in_notebook(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__", "__main__")
    return module == "__main__" or getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__
