"""NumPy arrays that are more than plain memory: subclasses, mapped files, and views of Python objects."""

import array as standard_array
import mmap
import os
import sys
from typing import Any

from .displays import is_a
from .memory import address_of, root_of
from .object_arrays import SMALLEST, ObjectArrays, Pickling
from .wire import Refused


def is_plain_memory(array: Any) -> bool:
    """Whether this `ndarray` is just bytes, which no object other than an array stands for."""
    return array.nbytes > 0 and not array.dtype.hasobject and (array.base is None or holder_of(array) is None)


def holder_of(array: Any) -> Any:
    """Return the mapped file, `bytearray` or the like in whose memory the array lies, if any."""
    root = root_of(array)
    holder = root.base.obj if isinstance(root.base, memoryview) else root.base
    if isinstance(holder, mmap.mmap):
        if is_a(root, "numpy", "memmap"):
            return None if root.mode == "c" else root
        return holder if getattr(holder, "is_of_a_file", False) else None
    return holder if type(holder) in (bytearray, standard_array.array) else None


def reduce(array: Any, objects: ObjectArrays, pickled: Pickling) -> Any:
    import numpy

    if (holder := holder_of(array)) is array:
        return reduce_mapped_file(array)
    kind: Any = type(array)
    if kind is not numpy.ndarray:
        if kind.__reduce__ not in (numpy.ndarray.__reduce__, numpy.ma.MaskedArray.__reduce__):
            return NotImplemented
        state = {name: None if name == "_mmap" else value for name, value in getattr(array, "__dict__", {}).items()}
        return as_subclass, (numpy.ndarray.view(array, numpy.ndarray), kind), state, None, None, set_attributes
    if array.dtype.kind == "O" and needs_its_base(array):
        holder = root_of(array)
    if holder is None or not array.size:
        return objects.reduce(array, pickled) if array.dtype.kind == "O" else NotImplemented
    start = address_of(holder if isinstance(holder, numpy.ndarray) else numpy.frombuffer(holder, "u1"))
    return view_of, (holder, address_of(array) - start, array.shape, array.dtype, array.strides, array.flags.writeable)


def needs_its_base(array: Any) -> bool:
    """Whether an array of objects is kept as a view. A small part of a base that nothing else refers to is copied."""
    is_sole_view = sys.getrefcount(array.base) == 2  # the array's reference, and the argument
    root = root_of(array)
    if root is array or root.dtype != array.dtype or not root.flags.forc:
        return False
    return not is_sole_view or root.size < max(SMALLEST, 2 * array.size)


def reduce_mapped_file(array: Any) -> Any:
    if not array.filename or not os.path.exists(array.filename):
        raise Refused("the file that it maps is gone")
    arguments = array.dtype, "r" if array.mode == "r" else "r+", array.offset, array.shape
    return type(array), (array.filename, *arguments, "F" if array.flags.fnc else "C")


def view_of(holder: Any, offset: int, shape: Any, dtype: Any, strides: Any, is_writeable: bool) -> Any:
    import numpy

    view = numpy.ndarray(shape, dtype, holder, offset, strides)
    view.flags.writeable = is_writeable
    return view


def as_subclass(array: Any, kind: type) -> Any:
    return array.view(kind)


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    if attributes:
        vars(value).update(attributes)
