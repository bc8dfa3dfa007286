"""How a function uses the names that it takes from outside."""

import dis
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from agentnb.sharing.functions import IN_PANDAS_QUERY, names_in

Chain = tuple[str, ...]  # ("db", "port") for `settings.db.port`, and () for a bare `settings`
LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
ATTRIBUTE_IN_TEXT = re.compile(r"\A\w+\Z|(?<=\.)\w+")  # as in `getattr(a, "rate")` and "{0.rate}"


@functools.lru_cache(maxsize=4096)
def chains_in(code: CodeType) -> dict[str, set[Chain]]:
    """Return, for each global or enclosed name, the chains of attributes that follow it."""
    chains: dict[str, set[Chain]] = {}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        if step.opname in LOADS:
            following = (steps[later] for later in range(number + 1, len(steps)))
            attributes = itertools.takewhile(lambda later: later.opname in ATTRIBUTE_LOADS, following)
            chains.setdefault(step.argval, set()).add(tuple(later.argval for later in attributes))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for name, inner in chains_in(constant).items():
                chains.setdefault(name, set()).update(inner)
        elif isinstance(constant, str):
            for name in IN_PANDAS_QUERY.findall(constant):
                chains.setdefault(name, set()).add(())
    return chains


def attributes_named(function: FunctionType) -> Collection[str]:
    """Return every attribute that it reads of anything, or that its strings could name."""
    texts = _texts([function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values()])
    in_texts = (name for text in texts if text is not function.__doc__ for name in ATTRIBUTE_IN_TEXT.findall(text))
    return names_in(function.__code__, *ATTRIBUTE_LOADS).union(in_texts)


def _texts(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType | tuple | frozenset):
            yield from _texts(constant.co_consts if isinstance(constant, CodeType) else constant)
