"""A digest of what a tool does. Using the tool must not change it, so the data that it changes is left out."""

import dataclasses
import datetime
import enum
import functools
import numbers
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

from agentnb.sharing.fingerprints import CachedFunction, Walk, fingerprint
from agentnb.sharing.functions import defaults_of, is_table, names_changed_in, names_in
from agentnb.sharing.libraries import is_own, library_name

TIMES = (datetime.date, datetime.time, datetime.timedelta)
CONSTANTS = (NoneType, numbers.Number, str, bytes, range, enum.Enum, PurePath, re.Pattern, *TIMES)
CODE = (FunctionType, MethodType, CachedFunction, functools.partial, type, ModuleType)


def digest(function: Callable[..., Any]) -> str | None:
    return walked(function)[0]


def changed_tables(function: Callable[..., Any]) -> list[str]:
    return [fingerprint(table) or "" for table in walked(function)[1].changed_tables]


def walked(function: Callable[..., Any]) -> tuple[str | None, "CodeWalk"]:
    # What counts depends on what all of the code reads and assigns, so walk until no more code turns up.
    walk = CodeWalk([])
    while True:
        found = walk.fingerprint(function)
        if walk.known.issuperset(walk.functions):
            return found, walk
        walk = CodeWalk([*walk.known, *walk.functions])


class CodeWalk(Walk):
    def __init__(self, known: list[FunctionType]) -> None:
        super().__init__()
        self.known = set(known)
        self.changed_tables: list[Any] = []
        self._attributes_read: set[str] = set()
        self._attributes_set: set[str] = set()
        self._attributes_changed: set[str] = set()  # after their object was made
        self._variables_set: set[str] = set()  # a counter holds a number, but is no constant
        self._changed_in_place: set[str] = set()
        for code in (function.__code__ for function in known):
            self._attributes_read |= names_in(code, "LOAD_ATTR", "LOAD_METHOD")
            self._attributes_set |= names_in(code, "STORE_ATTR")
            if code.co_name not in ("__init__", "__post_init__"):
                self._attributes_changed |= names_in(code, "STORE_ATTR")
            self._changed_in_place |= names_changed_in(code)
            self._variables_set |= names_in(code, "STORE_GLOBAL")
            self._variables_set |= names_in(code, "STORE_DEREF").intersection(code.co_freevars)

    def parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, functools.partial):
            return "partial", value.func, value.args, self._lasting(value.keywords, set())
        if _is_frozen_record(value):
            return "record", type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))
        if _is_fixed(value):
            return super().parts(value)
        if isinstance(value, BuiltinMethodType):
            return "method", value.__name__, value.__self__
        if is_own(type(value)):
            return "object", type(value), self._lasting(getattr(value, "__dict__", {}), self._attributes_changed)
        return "data", type(value), fingerprint(value) if is_table(value) else None, *_code_in(value)

    def bindings(self, function: FunctionType, values: dict[str, Any]) -> Any:
        changed_defaults = names_changed_in(function.__code__, locals_too=True) & defaults_of(function).keys()
        own_attributes = self._attributes_set & vars(function).keys()
        return self._lasting(values, self._variables_set | own_attributes | changed_defaults)

    def members(self, owner: type | ModuleType) -> Any:
        members = super().members(owner)
        if isinstance(owner, ModuleType):
            members = {name: value for name, value in members.items() if name in self._attributes_read}
        return self._lasting(members, self._variables_set | self._attributes_set)

    def _lasting(self, values: dict[str, Any], assigned: set[str]) -> tuple[tuple[str, Any], ...]:
        """Those of `values` that are code, constants or data that is only read, or that bring code with them."""
        lasting = []
        for name, value in sorted(values.items()):
            if is_table(value) and not _is_fixed(value) and (name in assigned or name in self._changed_in_place):
                self.changed_tables.append(value)
            elif name in assigned and not isinstance(value, CODE):
                continue
            elif _is_fixed(value) or callable(value) or is_own(type(value)) or _code_in(value):
                lasting.append((name, value))
            elif name not in self._changed_in_place and _is_data(value):
                lasting.append((name, fingerprint(value)))
        return tuple(lasting)


def _is_data(value: Any) -> bool:
    """Settings and fitted models too, but not clients and the like, which change as they are used."""
    holds_data = any(hasattr(type(value), sign) for sign in ("model_dump", "predict", "transform"))
    return holds_data or is_table(value) or isinstance(value, list | dict | set | SimpleNamespace)


def _is_fixed(value: Any) -> bool:
    return (
        isinstance(value, (*CONSTANTS, *CODE, tuple, frozenset))
        or _is_frozen_record(value)
        or bool(library_name(value))
    )


def _is_frozen_record(value: Any) -> bool:
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False))


def _code_in(value: Any) -> list[Any]:
    """The functions in a table of handlers, or in an object that wraps one."""
    if isinstance(value, dict):
        items: Iterable[Any] = value.values()
    elif isinstance(value, list):
        items = value
    else:
        items = getattr(value, "__dict__", {}).values() if callable(value) else ()
    return [item for item in items if isinstance(item, CODE)]
