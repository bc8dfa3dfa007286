"""The memory of arrays and buffers. Addresses tell which of them share it, so it is stored once and shared again.

A pickle names each array by its number. Ahead of the pickle stand a layout, which says where in which region of memory
each array lies, and then the regions' bytes.
"""

import bisect
import ctypes
import io
import mmap
import pickle
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeVar

from .chunks import SMALL, Chunks, Piece

T = TypeVar("T")
ALIGNMENT = 16
SMALLEST_COLUMN = 1 << 18
READ_ONLY = 0x100

memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_loaded: list[tuple[int, int, "weakref.ref[Any]"]] = []  # the large regions that no array owned: start, end, memory


@dataclass(slots=True)
class View:
    array: Any
    number: int
    address: int
    root: Any  # the array that it is a view of, or itself


@dataclass(slots=True)
class Region:
    """Memory that no array outside it overlaps."""

    start: int
    end: int
    views: list[View]

    @property
    def used(self) -> int:
        """How many bytes its arrays can reach, at most."""
        return min(self.end - self.start, sum(view.array.nbytes for view in self.views))


def address_of(array: Any) -> int:
    return int(array.ctypes.data)


def root_of(array: Any) -> Any:
    root = link = array
    while (link := getattr(link, "base", None)) is not None:  # `as_strided` puts an object of its own in between
        if hasattr(link, "strides") and hasattr(link, "base"):
            root = link
    return root


def loaded_around(address: int) -> Any:
    """Return the loaded region that this address lies in, if any.

    polars forgets what a slice that it was given is part of.
    """
    if at := bisect.bisect(_loaded, address, key=itemgetter(0)):
        start, end, region = _loaded[at - 1]
        return region() if start <= address < end else None
    return None


def bounds(array: Any, address: int) -> tuple[int, int]:
    if array.flags.forc:
        return address, address + array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    return address + sum(min(0, r) for r in reaches), address + sum(max(0, r) for r in reaches) + array.itemsize


def overlapping(extents: Iterable[tuple[int, int, T]]) -> Iterator[tuple[int, int, list[T]]]:
    """Merge the (start, end, item) that overlap into (start, end, items)."""
    first, last, items = 0, 0, list[T]()
    for start, end, item in sorted(extents, key=itemgetter(0)):
        if start >= last:
            if items:
                yield first, last, items
            first, items = start, []
        last = max(last, end)
        items.append(item)
    if items:
        yield first, last, items


def regions_of(arrays: list[Any]) -> list[Region]:
    """Return the regions that `arrays` lie in, in the order of first use.

    A region takes in the whole of a view's base.
    """
    extents = []
    for number, array in enumerate(arrays):
        view = View(array, number, address_of(array), root_of(array))
        if view.root.base is not None and (loaded := loaded_around(view.address)) is not None:
            view.root = loaded
        start, end = bounds(view.root, view.address if view.root is array else address_of(view.root))
        extents.append((start, end, view))
    regions = [Region(*merged) for merged in overlapping(extents)]
    return sorted(regions, key=lambda region: min(view.number for view in region.views))


class Memory:
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._cuts: dict[tuple[int, int], int] = {}  # how each large region was last cut, which is tried first
        self._earlier_cuts: dict[tuple[int, int], int] = {}

    def put(self, regions: list[Region], stream: list[Piece]) -> list[str]:
        """Store the layout, the regions and the pickle that refers to them as one run."""
        layout, contents = [], []
        for region in regions:
            is_whole, pieces, digests = self._contents(region)
            layout.append(describe(region, is_whole))
            contents.append((pieces, digests))
        run: list[str] = []
        waiting: list[Piece] = [pickle.dumps(layout, 5)]
        for pieces, digests in contents:
            if digests:  # which spares hashing it a second time
                run += self._chunks.put(waiting) + digests
                waiting = []
            else:
                waiting += pieces
        return run + self._chunks.put(waiting + stream)

    def forget_unused(self) -> None:
        self._earlier_cuts, self._cuts = self._cuts, {}

    def _contents(self, region: Region) -> tuple[bool, list[Piece], list[str]]:
        """Whether to store the region whole, its pieces, and their digests if they are all stored already.

        Where its arrays are a small part of it, their items are stored instead, unless the whole costs less.
        """
        size = region.end - region.start
        whole = memory_at(region.start, size, READ_ONLY)
        if size < SMALL:
            return True, [whole], []
        used = region.used
        if used >= SMALL or 2 * used >= size:
            pieces, found = self._cheapest_cut(region, whole)
            if 2 * used >= size or unstored(found) <= used:
                return True, pieces, [] if unstored(found) else [*map(str, found)]
        return False, [view.array.tobytes() for view in region.views], []

    def _cheapest_cut(self, region: Region, whole: memoryview) -> tuple[list[Piece], list[str | int]]:
        """Choose how to cut a region.

        pandas copies columns from block to block, so a block is cut by column, unless it is stored in one piece.
        """
        size, key = len(whole), (region.start, region.end)
        strides = [max(array.strides, default=0) for view in region.views for array in (view.root, view.array)]
        columns = [stride for stride in strides if stride >= SMALLEST_COLUMN and size % stride == 0][:1]
        tried = []
        for step in dict.fromkeys(filter(None, [self._earlier_cuts.get(key), *columns, size])):
            pieces: list[Piece] = [whole[start : start + step] for start in range(0, size, step)]
            found = self._chunks.find(pieces)
            tried.append((unstored(found), step, pieces, found))
            if 2 * unstored(found) < size:
                break
        _, self._cuts[key], pieces, found = min(tried, key=itemgetter(0))
        return pieces, found


def unstored(found: list[str | int]) -> int:
    return sum(size for size in found if isinstance(size, int))


def describe(region: Region, is_whole: bool) -> tuple[Any, ...]:
    """Return the region's line of the layout, which `load_region` takes."""
    size, owner = region.end - region.start, None
    for view in region.views if is_whole else ():
        if view.root.base is None and view.root.nbytes == size:
            owner = view.root
    views = [
        (view.number, None if view.array is owner else view.address - region.start, *form_of(view.array))
        for view in region.views
    ]
    return size, region.start % ALIGNMENT, is_whole, None if owner is None else form_of(owner), views


def form_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.strides, array.flags.writeable


def load_arrays(stream: io.BufferedReader) -> dict[int, Any]:
    """Read a layout and its regions, and return the arrays by number."""
    return {number: array for region in pickle.load(stream) for number, array in load_region(stream, *region)}


def load_region(
    stream: io.BufferedReader, size: int, misalignment: int, is_whole: bool, owner_form: Any, views: list[Any]
) -> Iterator[tuple[int, Any]]:
    import numpy

    memory: Any
    if owner_form:  # an array owns the memory again, and is the `base` of its views
        shape, dtype, strides, _ = owner_form
        owner = numpy.ndarray(shape, dtype, strides=strides)
        memory, start = owner.transpose(numpy.argsort(strides)[::-1]), 0
    elif is_whole:
        memory, start = numpy.empty(misalignment + size, "u1"), misalignment
    else:  # what was left out takes no room, and is not offered as an array's `base`
        memory, start = mmap.mmap(-1, misalignment + size, mmap.MAP_PRIVATE), misalignment
    if is_whole:
        stream.readinto(numpy.ndarray(size, "u1", memory, start).data)
        if size >= SMALL and not owner_form:
            address = address_of(memory)
            bisect.insort(_loaded, (address, address + memory.nbytes, weakref.ref(memory)), key=itemgetter(0))
    for number, offset, shape, dtype, strides, is_writeable in views:
        array = owner if offset is None else numpy.ndarray(shape, dtype, memory, start + offset, strides)
        if not is_whole:
            array[...] = numpy.ndarray(shape, dtype, stream.read(array.nbytes))
        array.flags.writeable = is_writeable or offset is None
        yield number, array
    if owner_form:
        owner.flags.writeable = owner_form[-1]
