"""pandas, Arrow and polars values, pickled so that their columns stay where they lie in memory.

Their own pickles copy the columns, or forget which frames share them.
"""

import copyreg
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .chunks import SMALL
from .displays import is_a

SPECIAL = {
    "pandas": ["Index"],
    "pandas.arrays": ["ArrowExtensionArray"],
    "pandas._libs.arrays": ["NDArrayBacked"],
    "pandas._libs.internals": ["Block"],
    "pandas.core.internals.managers": ["BaseBlockManager"],
    "polars": ["DataFrame", "Series"],
    "pyarrow": ["Array"],
}


@dataclass
class Slices:
    seen: set[tuple[int, int]] = field(default_factory=set)  # by offset and length
    size: int = 0


class Tables:
    def __init__(self) -> None:
        # The addresses of Arrow buffers that are stored whole, so that any slice of them is free.
        self._recent: set[int] = set()
        self._earlier: set[int] = set()
        self._copied: dict[int, Slices] = {}  # out of the other buffers, by the address of an array's largest
        self.has_copied_in_vain = False  # the slices of a buffer came to so much that it is stored whole after all

    def reduce(self, value: Any) -> Any:
        if is_a(value, "pandas.arrays", "ArrowExtensionArray"):
            return copyreg.__newobj__, (type(value),), {**vars(value), "_cache": {}}  # type: ignore[attr-defined]
        if is_a(value, "pandas._libs.internals", "Block") or is_a(value, "pandas._libs.arrays", "NDArrayBacked"):
            return value.__reduce__()  # `__reduce_ex__` copies a view that has gaps
        if is_a(value, "pyarrow", "Array"):
            return (compacted(value) if self._is_wasteful(value, lambda: value.nbytes) else value).__reduce__()
        polars = sys.modules.get("polars")
        if polars and type(value) is polars.DataFrame and value.width:
            return polars.DataFrame, (value.to_dict(),)  # from a list, it would rename a column that is called ""
        if polars and type(value) is polars.Series and is_same_in_arrow(value.dtype):
            return NotImplemented if obstacle_to_arrow(value.name, value.dtype) else self._reduce_series(value)
        return NotImplemented

    def note_stored(self, addresses: Iterable[int]) -> None:
        self._earlier.update(addresses)

    def forget_unused(self) -> None:
        self._earlier, self._recent, self._copied = self._recent, set(), {}

    def _reduce_series(self, series: Any) -> Any:
        import polars

        labels, is_coded = None, series.dtype in (polars.Categorical, polars.Enum)
        if series.dtype == polars.Categorical:
            labels = series.dtype.categories.to_series()
        chunks = []
        for chunk in (series.to_physical() if is_coded else series).get_chunks():
            array = chunk.to_arrow(compat_level=polars.CompatLevel.newest())
            # The older form of Arrow copies a slice's text out of the buffers that hold the other rows' too.
            chunks.append(compacted(chunk.to_arrow()) if self._is_wasteful(array, chunk.estimated_size) else array)
        return polars_series, (series.name, series.dtype, chunks, labels, series.flags)

    def _is_wasteful(self, array: Any, used: Callable[[], int]) -> bool:
        """Whether the slices so far are a small part of buffers that are not stored. If not, these count as stored."""
        sizes = {buffer.address: buffer.size for buffer in array.buffers() if buffer is not None}
        new = sum(size for address, size in sizes.items() if not (address in self._recent or address in self._earlier))
        if new > SMALL:
            slices = self._copied.setdefault(max(sizes, key=sizes.__getitem__), Slices())
            if (array.offset, len(array)) not in slices.seen:
                slices.seen.add((array.offset, len(array)))
                slices.size += used()
            if new > 2 * slices.size:
                return True
            self.has_copied_in_vain |= len(slices.seen) > 1
        self._recent.update(sizes)
        return False


@functools.lru_cache(1000)
def is_special(kind: type) -> bool:
    kinds = (getattr(sys.modules.get(module), name, ()) for module, names in SPECIAL.items() for name in names)
    return issubclass(kind, tuple(kinds))


def compacted(array: Any) -> Any:
    import pyarrow

    return pyarrow.concat_arrays([array])


def obstacle_to_arrow(name: str, dtype: Any) -> str | None:
    """Say why a polars column has no Arrow form. polars itself would panic, or give the addresses of objects."""
    import polars

    if "\0" in name:
        return f"the name {name!r:.60} has a NUL character, which polars cannot pass to Arrow"
    if isinstance(dtype, polars.List | polars.Array):
        return obstacle_to_arrow(name, dtype.inner)
    if isinstance(dtype, polars.Struct):
        return next(filter(None, (obstacle_to_arrow(each.name, each.dtype) for each in dtype.fields)), None)
    is_lacking = dtype.base_type().__name__ in ("Int128", "UInt128", "Object")
    return f"{name!r:.60} has values of type {dtype}, which Arrow lacks" if is_lacking else None


def is_same_in_arrow(dtype: Any) -> bool:
    import polars

    if isinstance(dtype, polars.List | polars.Array | polars.Struct):
        parts = [each.dtype for each in dtype.fields] if isinstance(dtype, polars.Struct) else [dtype.inner]
        return all(is_same_in_arrow(part) and part not in (polars.Categorical, polars.Enum) for part in parts)
    others = polars.Boolean, polars.String, polars.Binary, polars.Categorical, polars.Enum
    return bool(dtype.is_numeric() or dtype.is_temporal() or dtype in others)


def polars_series(name: str, dtype: Any, chunks: list[Any], labels: Any, flags: dict[str, bool]) -> Any:
    import polars

    series: Any = polars.concat([polars.Series(name, chunk) for chunk in chunks], rechunk=False)
    if labels is not None:  # this process may have given them other codes
        labels = labels.cast(dtype)
        codes = labels.to_physical()
        is_same = codes.equals(polars.int_range(len(codes), eager=True))
        series = (series if is_same else codes.gather(series).alias(name)).cat.to(dtype)
    elif dtype == polars.Enum:
        series = series.cat.to(dtype)
    if flags["SORTED_ASC"] or flags["SORTED_DESC"]:
        series = series.set_sorted(descending=flags["SORTED_DESC"])
    return series


def sharers(objects: Iterable[Any]) -> dict[Any, list[tuple[Any, int | None]]]:
    """Map each of pandas' copy-on-write records to those of `objects` that share its column.

    A sharer is an index, or a frame's manager with the number of one of its blocks.
    """
    found = defaultdict(list)
    records: list[tuple[Any, int | None]]
    for value in objects:
        if is_a(value, "pandas.core.internals.managers", "BaseBlockManager"):
            records = [(block.refs, number) for number, block in enumerate(value.blocks)]
        else:
            has_data = is_a(value, "pandas", "Index") and not is_a(value, "pandas", "RangeIndex")
            records = [(value._references, None)] if has_data else []
        for record, number in records:
            if record is not None and record.has_reference():
                found[record].append((value, number))
    return found


def share_until_written(sharers: list[tuple[Any, int | None]]) -> None:
    record = sys.modules["pandas._libs.internals"].BlockValuesRefs()
    for value, number in sharers:
        if number is None:
            value._references = record
            record.add_index_reference(value)
        else:
            value.blocks[number].refs = record
            record.add_reference(value.blocks[number])
