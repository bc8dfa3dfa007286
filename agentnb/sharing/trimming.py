"""Makes tables hold nothing but what they show, before they are pickled.

A slice or a filter can keep the other rows, or their labels. A missing value can keep the one that it replaced.
"""

import operator
from typing import Any

from agentnb.sharing.labels import Labels, LabelsInUse
from agentnb.sharing.libraries import is_a
from agentnb.sharing.pickling import Call
from agentnb.sharing.tables import arrow_of
from agentnb.support.words import size

LARGEST_RESULT = 2 * 10**9  # of a query, whose files may hold more than fits in the kernel's memory


def trimmed(value: Any, in_use: LabelsInUse) -> Any:
    """Return what to pickle in place of `value`, or None if it already pickles as it should."""
    if is_a(value, "pandas", "DataFrame", "Series"):
        # Columns that are shared until one is written to would be shared for good. Those of a slice are apart.
        whole = value.iloc[0:]
        return whole if type(whole) is type(value) else None
    library = type(value).__module__.partition(".")[0]
    if library == "pandas":
        return _pandas(value, in_use)
    if library == "polars":
        return _polars(value)
    if library == "pyarrow" and is_a(value, "pyarrow", "Array"):  # tables and chunked arrays pickle as these
        return _arrow(value, in_use)
    if library == "numpy" and is_a(value, "numpy", "ndarray") and value.dtype.names:
        return _records(value)
    return None


def _pandas(value: Any, in_use: LabelsInUse) -> Any:
    import pandas as pd

    if isinstance(value, pd.Categorical):
        kept = in_use.kept(Labels.of(value.categories, value.codes, bool(value.ordered)))
        return None if kept.all() else pd.Categorical.from_codes(_recoded(value.codes, kept), value.categories[kept])
    if isinstance(value, pd.MultiIndex):  # `remove_unused_levels` would reorder them
        masks = [in_use.kept(Labels.of(level, codes)) for level, codes in zip(value.levels, value.codes, strict=True)]
        levels = [level[kept] for level, kept in zip(value.levels, masks, strict=True)]
        codes = [*map(_recoded, value.codes, masks)]
        return pd.MultiIndex(levels, codes, names=value.names, verify_integrity=False)
    if is_a(value, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray") and value.isna().any():
        numbers = value.dtype.numpy_dtype
        return type(value)(value.to_numpy(numbers, na_value=numbers.type(0)), value.isna())
    return None


def _recoded(codes: Any, kept: Any) -> Any:
    import numpy as np

    return np.append(np.cumsum(kept) - 1, -1)[codes]  # -1, for a missing value, stays -1


def _records(array: Any) -> Any:
    """Repack a structured array, since a selection of fields keeps the others as padding."""
    import numpy as np

    clean = np.zeros(array.shape, array.dtype).view(type(array))
    for name in array.dtype.names:
        clean[name] = array[name]
    return clean


def _polars(value: Any) -> Any:
    """Pickle columns as Arrow arrays, which are trimmed in their turn. polars' own pickle copies them several times."""
    import polars as pl

    if isinstance(value, pl.LazyFrame):
        return Call(operator.methodcaller("lazy"), (_result_of(value),))
    if isinstance(value, pl.DataFrame) and value.width:
        return Call(pl.DataFrame, (value.to_dict(),))
    if not isinstance(value, pl.Series):
        return None
    if value.dtype in (pl.Int128, pl.UInt128):
        return Call(pl.Series, (value.name, value.to_list(), value.dtype))
    return Call(pl.Series, (value.name, arrow_of(value), value.dtype))


def _result_of(query: Any) -> Any:
    """Run a `LazyFrame`. Its plan would bring all the data that it starts from, or name files that stay behind."""
    import polars as pl

    batches, room = [], LARGEST_RESULT
    for batch in query.collect_batches() if hasattr(query, "collect_batches") else [query.collect()]:
        if (room := room - batch.estimated_size()) < 0:
            raise ValueError(f"its result is over {size(LARGEST_RESULT)}: narrow the query, or share its files instead")
        batches.append(batch)
    return pl.concat(batches) if batches else pl.DataFrame(schema=query.collect_schema())


def _arrow(array: Any, in_use: LabelsInUse) -> Any:
    import numpy as np
    import pyarrow as pa

    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(kind, _arrow(array.storage, in_use))
    if (plain := _without_views(kind)) != kind:
        return _arrow(array.cast(plain), in_use).cast(kind)
    if isinstance(array, pa.DictionaryArray):
        kept = in_use.kept(Labels.of_dictionary(array))
        codes = pa.array(np.cumsum(kept) - 1).take(array.indices).cast(kind.index_type)
        dictionary = array.dictionary.cast(_without_views(kind.value_type)).filter(kept).cast(kind.value_type)
        return pa.DictionaryArray.from_arrays(codes, _arrow(dictionary, in_use), ordered=kind.ordered)
    if isinstance(array, pa.RunEndEncodedArray) or not (array.null_count or kind.num_fields):
        return _without_other_rows(array)
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        sizes = array.value_lengths().fill_null(0).to_numpy()
        items = _arrow(array.flatten(), in_use)
        return type(array).from_arrays(np.cumsum(sizes) - sizes, sizes, items, kind, mask=array.is_null())
    array = array.take(np.arange(len(array)))  # which copies only what is there to see
    if not kind.num_fields:
        return array
    if isinstance(array, pa.MapArray):  # pyarrow 18 aborts the process if one is made from buffers, as below
        keys, items = _arrow(array.keys, in_use), _arrow(array.items, in_use)
        return pa.MapArray.from_arrays(array.offsets, keys, items, kind, mask=array.is_null())
    if isinstance(array, pa.UnionArray):
        children = [array.field(number) for number in range(kind.num_fields)]
    elif isinstance(array, pa.StructArray):
        children = array.flatten()
    else:
        children = [array.values]
    children = [_arrow(child, in_use) for child in children]
    return pa.Array.from_buffers(kind, len(array), array.buffers()[: kind.num_buffers], children=children)


def _without_other_rows(array: Any) -> Any:
    """Cut an array's buffers down to its own rows. Those of numbers and times need no copy."""
    import pyarrow as pa

    if not (len(array) and pa.types.is_primitive(array.type) and (width := array.type.bit_width // 8)):
        return pa.concat_arrays([array])
    rows = array.buffers()[1].slice(array.offset * width, len(array) * width)
    return pa.Array.from_buffers(array.type, len(array), [None, rows])


def _without_views(kind: Any) -> Any:
    """Return the Arrow type with plain text in place of views.

    A view points into a buffer that has all the other rows' too.
    """
    import pyarrow as pa

    fields = [field.with_type(_without_views(field.type)) for field in map(kind.field, range(kind.num_fields))]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(*fields)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], getattr(kind, "list_size", -1))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)
