"""Objects of the standard library that cloudpickle refuses, or brings back as look-alikes."""

import functools
import gc
import io
import itertools
import logging
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NewType

from . import paths
from .wire import Refused

FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
DICT_VIEWS = {
    type(getattr(kind(), name)()): getattr(kind, name)
    for kind in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}
LruCached = type(functools.cache(len))
TemporaryFile = tempfile._TemporaryFileWrapper
KINDS = (
    *(LruCached, NewType, functools.cached_property, *DICT_VIEWS, memoryview, PurePath),
    *(logging.StreamHandler, io.IOBase, TemporaryFile),
)
CachedCall = tuple[tuple[Any, ...], dict[str, Any], Any]  # arguments, keywords and result


def reduce(value: Any) -> Any:
    kind = type(value)
    if kind is LruCached:
        return cached, (value.__wrapped__, value.cache_parameters(), cached_calls(value))
    if kind is NewType:
        return kind, (value.__name__, value.__supertype__)
    if kind is functools.cached_property:
        return cached_property, (value.func, value.attrname)
    if kind in DICT_VIEWS:
        return DICT_VIEWS[kind], (*gc.get_referents(value),)
    if kind is memoryview and not value.readonly:
        raise Refused("a view of another object's memory cannot be kept")
    if isinstance(value, PurePath):
        return kind, (str(value),)  # in one piece, in which a folder that moves can be found
    if isinstance(value, logging.StreamHandler):
        attributes = {**vars(value), "lock": None}
        if isinstance(value, logging.FileHandler):  # which opens its file again when it next writes
            attributes |= {"stream": None, "mode": "a", "baseFilename": paths.portable(value.baseFilename)}
        return log_handler, (kind, attributes)
    if isinstance(value, io.IOBase | TemporaryFile):
        if value.closed:  # what every `with open(…) as file` leaves behind
            return ClosedFile, (repr(value), getattr(value, "name", None), getattr(value, "mode", None))
        if not isinstance(value, io.IOBase) or (isinstance(value, FILES) and value not in (sys.stdout, sys.stderr)):
            raise Refused("an open file cannot be kept")
    return NotImplemented


class ClosedFile(io.IOBase):
    def __init__(self, description: str, name: Any, mode: Any) -> None:
        self._description, self.name, self.mode = description, name, mode
        self.close()

    def __repr__(self) -> str:
        return self._description

    def read(self, *_: Any) -> Any:
        raise ValueError("I/O operation on closed file.")

    write = read


def cached_calls(wrapper: Any) -> list[CachedCall]:
    """Return what an `lru_cache` holds, oldest first. Only the garbage collector is told."""
    parts, parameters = gc.get_referents(wrapper), wrapper.cache_parameters()
    cache = [part for part in parts if type(part) is dict and part is not vars(wrapper)][-1]
    mark = [part for part in parts if type(part) is object][-1]  # stands between a key's arguments and its keywords
    if parameters["maxsize"] is not None:  # each key is listed ahead of its result
        keys, rest = {*map(id, cache)}, iter(parts)
        cache = {key: next(rest) for key in itertools.islice((part for part in rest if id(part) in keys), len(keys))}
    calls: list[CachedCall] = []
    for key, result in cache.items():
        key = key if type(key) is tuple else (key,)
        count = next((at for at, part in enumerate(key) if part is mark), None)
        if count is None:
            calls.append((key[: len(key) // 2] if parameters["typed"] else key, {}, result))
        else:  # a typed key ends with the type of each argument
            named = key[count + 1 :]
            named = named[: (len(named) - count) // 3 * 2] if parameters["typed"] else named
            calls.append((key[:count], dict(zip(named[::2], named[1::2], strict=True)), result))
    return calls


def cached(function: Any, parameters: dict[str, Any], calls: Sequence[CachedCall] = ()) -> Any:
    """Return an `lru_cache` of `function`, which is filled by answering `calls` in its place."""
    results = (result for _, _, result in calls)
    target: Any = functools.partial(lambda *_, **__: next(results))
    wrapper = functools.lru_cache(**parameters)(target)
    for arguments, keywords, _ in calls:
        wrapper(*arguments, **keywords)
    target.__setstate__((function, (), {}, None))
    return functools.update_wrapper(wrapper, function)


def cached_property(function: Any, name: str) -> Any:
    descriptor = functools.cached_property(function)
    descriptor.attrname = name
    return descriptor


def log_handler(kind: type[logging.Handler], attributes: dict[str, Any]) -> logging.Handler:
    handler = kind.__new__(kind)
    vars(handler).update(attributes)
    handler.createLock()
    if isinstance(handler, logging.FileHandler):
        handler.baseFilename = paths.local(handler.baseFilename)
    return handler
