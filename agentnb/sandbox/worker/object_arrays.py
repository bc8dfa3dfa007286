"""Large arrays of Python strings and numbers. Pickling one is slow, so it is done again only after a change."""

import datetime
import decimal
import io
import pickle
import sys
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal

from xxhash import xxh3_128_digest

from .unpickling import Unpickler

SMALLEST = 1000  # items
TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
UNCHANGING = {NoneType, bool, int, float, str, bytes, decimal.Decimal, *TIMES}

Pickling = Callable[[list[Any]], bytes]


class ObjectArrays:
    """Caches the pickles of object arrays.

    A column that points to the same unchanging objects as before has the same pickle.
    """

    def __init__(self) -> None:
        # By a hash of the pointers. Holding the items keeps other objects from taking their addresses.
        self._recent: dict[bytes, tuple[list[Any], bytes]] = {}
        self._earlier: dict[bytes, tuple[list[Any], bytes]] = {}

    def reduce(self, array: Any, pickled: Pickling) -> Any:
        if array.size < SMALLEST:
            return NotImplemented
        order = "F" if array.flags.fnc else "C"
        length = array.shape[0 if order == "F" else -1]
        buffers = []
        for column in array.ravel(order).reshape(-1, length if length >= SMALLEST else array.size):
            key = xxh3_128_digest(column)
            if not (known := self._recent.get(key) or self._earlier.get(key)):
                gaps = {type(getattr(sys.modules.get("pandas"), name, None)) for name in ("NA", "NaT")}
                if not (UNCHANGING | gaps).issuperset(map(type, column)):
                    return NotImplemented
                known = (held := column.tolist()), pickled(held)
            self._recent[key] = known
            buffers.append(pickle.PickleBuffer(known[1]))
        return from_columns, (buffers, array.shape, order)

    def forget_unused(self) -> None:
        self._earlier, self._recent = self._recent, {}


def from_columns(columns: list[bytes], shape: tuple[int, ...], order: Literal["C", "F"]) -> Any:
    import numpy

    array = numpy.empty(shape, object, order)
    for target, column in zip(array.ravel(order).reshape(len(columns), -1), columns, strict=True):
        target[:] = numpy.fromiter(Unpickler(io.BytesIO(column), {}).load(), object)
    return array


def rebuilt(items: bytes, shape: tuple[int, ...], order: Literal["C", "F"]) -> Any:
    """Rebuild an object array as format 1 wrote it."""
    return from_columns([items], shape, order)
