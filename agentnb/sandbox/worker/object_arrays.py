"""Large arrays of Python strings and numbers. Pickling one is slow, so it is done again only after a change."""

import datetime
import decimal
import pickle
import sys
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal

from xxhash import xxh3_128_digest

SMALLEST = 1000  # items
TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
UNCHANGING = {NoneType, bool, int, float, str, bytes, decimal.Decimal, *TIMES}


class ObjectArrays:
    """An array that points to the same unchanging objects as before has the same pickle."""

    def __init__(self) -> None:
        # By a hash of the pointers. Holding the items keeps other objects from taking their addresses.
        self._recent: dict[bytes, tuple[list[Any], memoryview]] = {}
        self._earlier: dict[bytes, tuple[list[Any], memoryview]] = {}

    def reduce(self, array: Any, pickled: Callable[[list[Any]], memoryview]) -> Any:
        if array.size < SMALLEST:
            return NotImplemented
        order = "F" if array.flags.fnc else "C"
        items = array.ravel(order)
        key = xxh3_128_digest(items)
        if not (known := self._recent.get(key) or self._earlier.get(key)):
            gaps = {type(getattr(sys.modules.get("pandas"), name, None)) for name in ("NA", "NaT")}
            if not (UNCHANGING | gaps).issuperset(map(type, items)):
                return NotImplemented
            known = (held := items.tolist()), pickled(held)
        self._recent[key] = known
        return rebuilt, (pickle.PickleBuffer(known[1]), array.shape, order)

    def forget_unused(self) -> None:
        self._earlier, self._recent = self._recent, {}


def rebuilt(items: bytes, shape: tuple[int, ...], order: Literal["C", "F"]) -> Any:
    import numpy

    return numpy.fromiter(pickle.loads(items), object).reshape(shape, order=order)
