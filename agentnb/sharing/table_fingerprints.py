"""What arrays and tables hold, whatever their strides, chunks, byte order or way of storing text."""

from types import NoneType
from typing import Any

import numpy as np
import xxhash

from agentnb.sharing.libraries import is_a
from agentnb.sharing.tables import arrow_of

BLOCK = 1 << 15  # items hashed at a time: few enough to stay in the processor's cache

Parts = tuple[Any, ...]


def table_parts(value: Any) -> Parts | None:
    if isinstance(value, np.ma.MaskedArray):
        return "masked", np.asarray(value.data), np.ma.getmaskarray(value)
    if isinstance(value, np.ndarray):
        extra = None if type(value) in (np.ndarray, np.memmap) else (type(value), getattr(value, "__dict__", None))
        return "array", value.shape, extra, *_numpy(np.asarray(value))
    if isinstance(value, np.generic):
        return "scalar", *_numpy(np.asarray(value))
    if is_a(value, "pandas", "DataFrame"):
        return "frame", value.columns, *_labels(value), *(_pandas(column) for _, column in value.items())
    if is_a(value, "pandas", "Series"):
        return "series", value.name, *_labels(value), _pandas(value)
    if is_a(value, "pandas", "MultiIndex"):
        return "levels", *map(value.get_level_values, range(value.nlevels))
    if is_a(value, "pandas", "Index"):
        return "index", value.name, getattr(value, "freqstr", None), _pandas(value)
    if is_a(value, "pandas.api.extensions", "ExtensionArray"):
        return "column", _pandas(value)
    if is_a(value, "polars", "DataFrame"):
        return "polars frame", *value.get_columns()
    if is_a(value, "polars", "Series"):
        return "polars series", value.name, *_polars(value)
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return "arrow table", value.column_names, value.schema.metadata, *value.columns
    if is_a(value, "pyarrow", "Array", "ChunkedArray"):
        chunks = getattr(value, "chunks", [value]) if getattr(value.type, "ordered", False) else []
        return "arrow array", *_arrow(value), *(_arrow(chunk.dictionary) for chunk in chunks[:1])
    return None


def _labels(table: Any) -> Parts:
    subclass = None if type(table).__module__.startswith("pandas") else type(table)
    extras = [getattr(table, name, None) for name in table._metadata] if subclass else None
    return table.index, table.attrs, subclass, extras


def _numpy(array: Any) -> Parts:
    dtype = array.dtype
    if dtype.names:  # field by field, since the padding between them is not set
        return "records", *((name, array[name].shape, *_numpy(array[name])) for name in dtype.names)
    if dtype.kind in "OT":
        return "objects", array.ravel().tolist()
    dtype = dtype.newbyteorder("<")
    hasher = xxhash.xxh3_128()
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for items in np.nditer(array, flags, op_dtypes=[dtype], order="C", buffersize=BLOCK):
        block = np.ascontiguousarray(items)
        if dtype.kind == "f" and (missing := np.isnan(block)).any():  # NaN has many bit patterns
            block = np.where(missing, dtype.type("nan"), block)
        hasher.update(block.view(np.uint8).data)
    return dtype.str, hasher.hexdigest()


def _pandas(column: Any) -> Parts:
    import pandas as pd
    import pyarrow as pa

    dtype = column.dtype
    if isinstance(column, pd.RangeIndex):  # asking for its values would keep them in memory
        return _numpy(np.arange(column.start, column.stop, column.step, dtype=np.int64))
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
        return (_objects_as_text(values) if dtype.kind == "O" else None) or _numpy(values)
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.StringDtype):
        if dtype.storage == "python":
            return _pandas(pd.Index(np.asarray(array), dtype=object))
        return _text(pa.array(array), type(dtype.na_value))
    if isinstance(dtype, pd.CategoricalDtype):
        return "category", dtype.ordered, _pandas(dtype.categories), _numpy(array.codes)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return str(dtype.tz), _numpy(np.asarray(array.tz_convert(None)))
    if isinstance(dtype, pd.PeriodDtype):
        return str(dtype), _numpy(array.asi8)
    if isinstance(dtype, pd.ArrowDtype) or isinstance(
        array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray
    ):
        return str(dtype), _arrow(pa.array(array))
    return str(dtype), _numpy(np.asarray(array))


def _objects_as_text(values: Any) -> Parts | None:
    """Read an object column of strings as a string column, if one kind of value marks its gaps."""
    import pandas as pd
    import pyarrow as pa

    gaps = set(map(type, values)) - {str}
    if len(gaps) > 1 or not gaps <= {NoneType, float, type(pd.NA)}:
        return None
    try:
        return _text(pa.array(values, pa.large_string(), from_pandas=True), next(iter(gaps), NoneType))
    except (pa.ArrowException, UnicodeError):  # a float that is not NaN, or a lone surrogate
        return None


def _text(column: Any, gap: type) -> Parts:
    return gap.__name__ if column.null_count else None, *_arrow(column)


def _polars(series: Any) -> Parts:
    kind = series.dtype.base_type().__name__
    if kind in ("Object", "Int128", "UInt128"):  # Arrow has no such types
        return kind, series.to_list()
    categories = series.dtype.categories.to_list() if kind == "Enum" else None
    return kind, categories, *_arrow(arrow_of(series))


def _arrow(column: Any) -> Parts:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return "dictionary", kind.ordered, *_arrow(column.cast(kind.value_type))
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    is_bytes = is_text or kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    if is_bytes:
        column = column.cast(pa.large_binary())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    gaps = _numpy(column.is_null().to_numpy(zero_copy_only=False)) if column.null_count else None
    if gaps:
        column = column.drop_null()  # what lies under a gap is not set
    if is_bytes:
        return "text" if is_text else "bytes", gaps, *_arrow_bytes(column)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return "lists", gaps, _arrow(pc.list_value_length(column).cast(pa.int64())), _arrow(column.flatten())
    if types.is_struct(kind):
        return "structs", gaps, len(column), [field.name for field in kind], *map(_arrow, column.flatten())
    if types.is_time64(kind):  # Python's own times have no nanoseconds
        column = column.cast(pa.int64())
    return str(kind), gaps, _numpy(column.to_numpy(zero_copy_only=False))


def _arrow_bytes(column: Any) -> Parts:
    if not len(column):
        return ()
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
    return _numpy(np.diff(bounds)), xxhash.xxh3_128_hexdigest(memoryview(data or b"")[bounds[0] : bounds[-1]])
