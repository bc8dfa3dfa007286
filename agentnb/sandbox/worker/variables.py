"""Variables as pickles. Those that share an object go in one pickle, so that `a is b` holds after a restore.

The rest go apart: a change to one then stores nothing of the others, and one that fails to load takes no other with it.
"""

import io
import sys
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .displays import is_a
from .pickling import Pickled, TooLarge
from .wire import reason

IMMUTABLE = {str, bytes, tuple, frozenset, range, slice, complex, CodeType, BuiltinFunctionType, ModuleType}


@dataclass(eq=False)
class Group:
    values: dict[str, Any]
    pickles: list[Pickled]  # of its members, each alone

    def holds(self, value: Any) -> bool:
        return has_identity(value) and any(id(value) in pickled.objects for pickled in self.pickles)

    def overlaps(self, other: Pickled) -> bool:
        return any(
            has_identity(other.objects[shared][1])
            for pickled in self.pickles
            for shared in pickled.objects.keys() & other.objects.keys()
        )


def pickle_variables(
    variables: dict[str, Any], settings: dict[str, Any], lost: dict[str, str]
) -> dict[tuple[str, ...], Pickled]:
    """Pickles of lists of values, by the names of those values. What cannot be kept is added to `lost`."""
    groups: list[Group] = []
    for name, value in variables.items():
        if holder := next((group for group in groups if group.holds(value)), None):
            holder.values[name] = value
            continue
        try:
            if is_closed_file(value):  # what every `with open(…) as file` leaves behind
                continue
            pickled = Pickled([value], settings["max_variable"])
        except BaseException as error:
            lost[name] = settings["too_large"] if isinstance(error, TooLarge) else reason(error)
            continue
        group = Group({name: value}, [pickled])
        for other in [other for other in groups if other.overlaps(pickled)]:
            group = Group(other.values | group.values, other.pickles + group.pickles)
            groups.remove(other)
        groups.append(group)
    pickles = {}
    for group in groups:
        try:
            alone = len(group.values) == 1
            pickles[tuple(group.values)] = (
                group.pickles[0] if alone else Pickled([*group.values.values()], float("inf"))
            )
        except BaseException as error:
            lost |= dict.fromkeys(group.values, reason(error))
    return pickles


def has_identity(value: Any) -> bool:
    """Whether it would matter if two variables came back with a copy each."""
    if type(value) in IMMUTABLE or is_a(value, "numpy", "dtype", "ufunc"):
        return False
    if isinstance(value, type | FunctionType):
        module = sys.modules.get(value.__module__)
        return value.__module__ == "__main__" or getattr(module, value.__name__, None) is not value
    return True


def is_closed_file(value: Any) -> bool:
    return isinstance(value, io.IOBase) and value.closed
