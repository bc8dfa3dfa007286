"""A digest of what a value holds. It comes from the content, never from how a library lays it out or pickles it."""

import copyreg
import datetime
import decimal
import enum
import functools
import json
import struct
from collections.abc import Iterable
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType, NoneType
from typing import Any

import xxhash

from agentnb.sharing.classes import members_of
from agentnb.sharing.figures import figure_content, figure_of
from agentnb.sharing.functions import closure_of, defaults_of, globals_of, source_of
from agentnb.sharing.libraries import is_a, is_own, library_name, public_name

# JSON tells these apart (1, 1.0, true, "1", NaN, null), and writes a long list of them in one call.
SCALARS = frozenset({NoneType, bool, int, float, str})
HASHED_AS_TEXT = frozenset({datetime.date, datetime.timedelta, decimal.Decimal, complex, range})
CachedFunction = type(functools.cache(len))
DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def fingerprint(value: object) -> str | None:
    """Return a digest of the value's content and schema, the same in every process. None if there is no telling."""
    return Walk().fingerprint(value)


class Walk:
    """One pass over a value and all that it holds."""

    def __init__(self) -> None:
        self.functions: list[FunctionType] = []  # the user's own, as they were met
        self.met_namespace = False
        self._complete = True
        self._depth = 0
        # By id. Holding the value keeps a temporary one's id from being used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def fingerprint(self, value: object) -> str | None:
        try:
            digest = self._digest(value)
        except RecursionError:
            return None
        return digest.hex() if self._complete else None

    def _digest(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return _hash_text(hex(value) if type(value) is int else to_json(value))
        if type(value) in HASHED_AS_TEXT:
            return _hash_text(f"{type(value).__name__} {value}")
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._seen[id(value)] = value, _hash_text(f"cycle to {self._depth}")
        self._depth += 1
        try:
            digest = self._combine(self.parts(value))
        except RecursionError:
            raise
        except Exception:  # an object's own code may raise anything. Going on finds the functions in the rest.
            self._complete, digest = False, b""
        self._depth -= 1
        self._seen[id(value)] = value, digest
        return digest

    def _combine(self, parts: Iterable[Any]) -> bytes:
        parts = list(parts)
        if SCALARS.issuperset(map(type, parts)):
            return _hash_text(to_json(parts))
        return xxhash.xxh3_128_digest(b"(" + b"".join(map(self._digest, parts)))

    def parts(self, value: Any) -> Iterable[Any]:
        """Return a label, and then the simpler values that make up `value`."""
        kind = type(value)
        if kind is list and len(value) > 100 and set(map(type, value)) == {float}:  # writing out digits is slow
            return "floats", struct.pack(f"<{len(value)}d", *value)
        if kind in (list, tuple):
            return kind.__name__, *value
        if kind in (dict, MappingProxyType):
            if "__builtins__" in value and "__name__" in value:
                self.met_namespace = True
                raise TypeError("A whole namespace reaches everything in the process.")
            return "dict", *value, *value.values()
        if kind in (bytes, bytearray):
            return kind.__name__, xxhash.xxh3_128_hexdigest(value)
        if isinstance(value, set | frozenset):
            return "set", kind, *sorted(self._digest(item).hex() for item in value)
        if name := library_name(value):
            return "library", name
        return self._code_parts(value) or _data_parts(value) or _reduced(value)

    def _code_parts(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CachedFunction):
            return "cached", value.__wrapped__
        if isinstance(value, MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return "partial", value.func, value.args, dict(sorted(value.keywords.items()))
        if isinstance(value, type):
            return "class", value.__qualname__, value.__bases__, members_of(value)
        if isinstance(value, ModuleType):
            members = {name: member for name, member in sorted(vars(value).items()) if not name.startswith("__")}
            return "module", value.__name__, members
        return None

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        held = [defaults_of(function), closure_of(function), dict(vars(function))]
        if is_own(function):
            self.functions.append(function)
            identity = source_of(function)
            self._complete &= identity is not None
            held.append(globals_of(function))
        else:  # a library's method, or its wrapper around a function of the user's
            identity = public_name(function.__globals__["__name__"], function.__code__.co_qualname)
        return "function", identity, *held


def _data_parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, enum.Enum):
        return "enum", type(value), value.value
    if isinstance(value, datetime.datetime | datetime.time):
        return "time", type(value).__name__, value.isoformat(), str(value.tzinfo), value.fold
    if isinstance(value, PurePath):
        return "path", value.as_posix()
    if isinstance(value, DICT_VIEWS):
        return type(value).__name__, *value
    if is_a(value, "polars", "LazyFrame"):
        raise TypeError("A query's result depends on files that may have changed.")
    if (figure := figure_of(value)) is not None:
        if value is figure:
            return "figure", *figure_content(figure)
        return "artist", figure, figure.findobj().index(value)
    if any(cls.__module__.partition(".")[0] in ("numpy", "pandas", "polars", "pyarrow") for cls in type(value).__mro__):
        from agentnb.sharing.table_fingerprints import table_parts

        return table_parts(value)
    return None


def _reduced(value: Any) -> tuple[Any, ...]:
    """Describe any other object by what it says a copy of it needs: a constructor, its arguments and a state."""
    reducer = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return "singleton", type(value), recipe, getattr(value, "__wrapped__", None)
    constructor, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if type(state) is dict and "_sklearn_version" in state:
        state = {key: item for key, item in state.items() if key != "_stop_words_id"} | {"_sklearn_version": None}
    return "object", constructor, arguments, state, list(items or ()), list(pairs or ())


def _hash_text(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode(errors="surrogatepass"))
