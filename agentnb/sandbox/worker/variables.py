"""Variables as pickles. Those that share an object go in one pickle, so that `a is b` holds after a restore.

The rest go apart: a change to one then stores nothing of the others, and one that fails to load takes no other with it.
"""

import io
from types import FunctionType
from typing import Any

from .displays import is_a
from .object_arrays import ObjectArrays
from .pickling import Pickled, TooLarge, importable
from .wire import Message, reason


def pickle_variables(
    variables: Message, arrays: ObjectArrays, settings: Message, lost: dict[str, str]
) -> dict[tuple[str, ...], Pickled]:
    """Pickles of lists of values, by the names of those values. What cannot be kept is added to `lost`."""
    alone: dict[str, Pickled] = {}
    holders: dict[int, str] = {}  # an object's id -> a variable that reaches it
    groups: dict[str, tuple[str, ...]] = {}
    for name, value in variables.items():
        try:
            if id(value) in holders and has_identity(value):
                mates = {holders[id(value)]}
            elif isinstance(value, io.IOBase) and value.closed:  # what every `with open(…) as file` leaves behind
                continue
            else:
                alone[name] = Pickled([value], arrays, settings["max_variable"])
                objects = alone[name].objects
                mates = {holders[key] for key in holders.keys() & objects.keys() if has_identity(objects[key])}
                holders.update(dict.fromkeys(objects, name))
        except BaseException as error:
            lost[name] = settings["too_large"] if isinstance(error, TooLarge) else reason(error)
        else:
            group = tuple(sorted({name}.union(*(groups[mate] for mate in mates))))
            groups.update(dict.fromkeys(group, group))
    pickles = {}
    for group in dict.fromkeys(groups.values()):
        values = [variables[name] for name in group]
        try:
            pickles[group] = alone[group[0]] if len(group) == 1 else Pickled(values, arrays)
        except BaseException as error:
            lost |= dict.fromkeys(group, reason(error))
    arrays.forget_unused()
    return pickles


def has_identity(value: Any) -> bool:
    """Whether it would matter if two variables came back with a copy each."""
    if is_a(value, "numpy", "dtype", "ufunc"):
        return False
    if isinstance(value, type | FunctionType):
        return not importable(value)
    return True
