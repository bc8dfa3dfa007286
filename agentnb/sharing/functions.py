"""Reads a function: its source, and the names that it uses."""

import ast
import contextlib
import dis
import functools
import linecache
import re
import warnings
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# pandas, DuckDB and polars look these names up among their caller's variables.
IN_PANDAS_QUERY = re.compile(r"(?<!\w)@(\w+)")
IN_SQL = re.compile(r"\b(?:from|join)\s+(\w+)", re.IGNORECASE)


def source_of(function: FunctionType) -> str | None:
    """Return the text of its `def` or `lambda`, without decorators.

    None if the text that it was compiled from is gone.
    """
    code = function.__code__
    from_file = isinstance(function.__globals__.get("__loader__"), SourceFileLoader)
    if from_file:
        linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        definitions, compiled = _parse(text, from_file)
    except (SyntaxError, ValueError):
        return None
    if from_file and code not in compiled:  # the file was edited after it was imported
        return None
    matches = [node for node in definitions.get(code.co_firstlineno, ()) if _defines(node, code)]
    return ast.get_source_segment(text, max(matches, key=lambda node: node.col_offset)) if matches else None


def globals_of(function: FunctionType) -> dict[str, Any]:
    namespace = function.__globals__
    used = set(names_in(function.__code__, "LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"))
    queries = "\n".join(text for text in strings_in(function.__code__) if text is not function.__doc__)
    methods = names_in(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
    named = set(IN_PANDAS_QUERY.findall(queries) if methods & {"query", "eval"} else ())
    if methods & {"sql", "query", "execute"}:
        named.update(name for name in IN_SQL.findall(queries) if is_table(namespace.get(name)))
    used |= named.difference(
        *(part.co_varnames + part.co_cellvars + part.co_freevars for part in _nested(function.__code__))
    )
    return {name: namespace[name] for name in sorted(used) if name in namespace}


def is_table(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("numpy", "pandas", "polars", "pyarrow")


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def defaults_of(function: FunctionType) -> dict[str, Any]:
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType, *operations: str) -> frozenset[str]:
    """Return the names that `operations` act on, in `code` and in the functions that it defines."""
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in operations)


def strings_in(code: CodeType) -> Iterator[str]:
    """Yield the strings that are written in `code` and in the functions that it defines."""
    constants = [constant for part in _nested(code) for constant in part.co_consts]
    while constants:
        if isinstance(constant := constants.pop(0), str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            constants += sorted(constant, key=repr)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=64)
def _parse(text: str, compile_too: bool) -> tuple[dict[int, list[Definition]], frozenset[CodeType]]:
    """Return the definitions in `text` by their first line, and the code that it compiles to."""
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the code first ran
        tree = ast.parse(text)
        compiled = _nested(compile(tree, "", "exec", dont_inherit=True)) if compile_too else ()
    definitions: dict[int, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            definitions.setdefault(first, []).append(node)
    return definitions, frozenset(compiled)


def _defines(node: Definition, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    # One line can hold several lambdas. The right one's body holds this code's instructions.
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    return code.co_name == "<lambda>" and bool(spans) and all(start <= first and last <= end for first, last in spans)
