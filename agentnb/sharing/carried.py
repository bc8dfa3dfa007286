"""What a function takes along when it is copied. Code may go unasked; the notebook's variables may not."""

import functools
import sys
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from agentnb.errors import UsageError
from agentnb.sharing.fingerprints import SCALARS, CachedFunction
from agentnb.sharing.functions import closure_of, defaults_of, globals_of
from agentnb.sharing.libraries import is_own, library_name

CODE = (FunctionType, CachedFunction, type, ModuleType)


def refuse_unnamed(name: str, functions: Iterable[FunctionType], named: Collection[str]) -> None:
    unnamed = {
        variable
        for function in _written(functions)
        if _is_in_notebook(function)
        for variable, value in globals_of(function).items()
        if variable not in named and variable != "__name__" and not _is_code(value)
    }
    if unnamed:
        names, them = sorted(unnamed), "it" if len(unnamed) == 1 else "them"
        raise UsageError(
            f"Cannot share {name}: its code uses the notebook's {', '.join(names)}, which would go along. "
            f"Share {them} too ({' '.join('@' + name for name in names)}), or pass {them} in as arguments."
        )


def carried_by(name: str, value: Any, functions: Iterable[FunctionType]) -> list[str]:
    """The names of the user's data and code that go along with `value` and the `functions` in it, data first."""
    held = {key: item for key, item in _attributes(value).items() if not (type(item) in SCALARS or _is_code(item))}
    for function in _written(functions):
        held |= globals_of(function) | closure_of(function)
        # A plain default is there to see in the signature.
        held |= {key: item for key, item in defaults_of(function).items() if type(item) not in SCALARS}
    names = [key for key, item in held.items() if key != name and not key.startswith("__") and not library_name(item)]
    return sorted(names, key=lambda key: (_is_code(held[key]), key))


def _written(functions: Iterable[FunctionType]) -> Iterator[FunctionType]:
    """Without the methods that `namedtuple` and attrs compile for a class, whose globals are that library's helpers."""
    for function in functions:
        module, file = function.__globals__.get("__name__", ""), function.__code__.co_filename
        if not (module.startswith("namedtuple_") or file.startswith("<attrs generated")):
            yield function


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {f"argument {number}": item for number, item in enumerate(value.args, 1)} | value.keywords
    if isinstance(value, MethodType):
        return {f"its {type(value.__self__).__name__}": value.__self__} | _attributes(value.__self__)
    return dict(getattr(value, "__dict__", {})) if is_own(type(value)) else {}


def _is_code(value: Any) -> bool:
    return isinstance(value, CODE) or type(value).__module__ == "typing" or library_name(value) is not None


def _is_in_notebook(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__", "__main__")
    return module == "__main__" or getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__
