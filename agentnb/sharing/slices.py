"""Tables share memory in ways that a pickle gets wrong.

A slice of an Arrow or polars table would bring the rows that it left out. pandas columns that are shared until one of
them is written to would be shared for good.
"""

from typing import Any

from agentnb.sharing.libraries import is_a


def trimmed(value: Any) -> Any:
    """An equal value that pickles as it should, or None if `value` is of a kind that always does."""
    if is_a(value, "pandas", "DataFrame", "Series"):
        whole = value.iloc[0:]  # each column of a slice is an array of its own
        return whole if type(whole) is type(value) else None
    if not type(value).__module__.startswith(("pyarrow", "polars")):
        return None
    if is_a(value, "pyarrow", "Array"):  # tables and chunked arrays pickle as these
        return _trimmed_array(value)
    if is_a(value, "polars", "Series"):
        return _trimmed_series(value)
    if is_a(value, "polars", "DataFrame"):
        return value.with_columns(map(_trimmed_series, value.get_columns()))
    return None


def _trimmed_array(array: Any) -> Any:
    import pyarrow as pa

    if array.type in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_binary()).cast(array.type)
    return pa.concat_arrays([array])


def _trimmed_series(series: Any) -> Any:
    import polars as pl

    if series.dtype in (pl.String, pl.Binary) or series.dtype.is_nested():
        return pl.Series(series.name, _trimmed_array(series.to_arrow()), series.dtype)
    return series
