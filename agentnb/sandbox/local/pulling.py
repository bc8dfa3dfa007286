"""Rebuilds a pulled value from data. The worker only chooses among the constructors here; nothing is unpickled."""

import collections
import datetime
import decimal
import fractions
import functools
import importlib
import io
import itertools
import json
import struct
import uuid
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from agentnb.charts.chart import figure_of
from agentnb.charts.refusals import NotAllowed
from agentnb.charts.stylers import styler_of
from agentnb.errors import SandboxError
from agentnb.sandbox.local.replies import Pulled, clean_png
from agentnb.sandbox.protocol import PulledFile
from agentnb.sandbox.worker.exporting import FACTORIES

DEEPEST_SHAPE = 32
COLUMN = np.ndarray | pd.api.extensions.ExtensionArray
FILLER = np.generic | str | float | int | datetime.date | datetime.timedelta | pd.api.typing.NAType | None


def decode(name: str, reply: Pulled) -> Any:
    if reply.refusal is not None:
        raise SandboxError(f"Cannot pull {name}: {reply.refusal}.")
    try:
        *parts, tree = (reply.data[a:b] for a, b in itertools.pairwise(itertools.accumulate(reply.sizes, initial=0)))
        kind, content = json.loads(bytes(tree))
        if kind == "file":
            return PulledFile(PurePosixPath(name).name, bytes(parts[content]))
        if kind == "figure":
            return PulledFile(f"{PurePosixPath(name).name}.png", clean_png(bytes(parts[content])))
        if kind == "chart":
            return figure_of(content[0], bytes(parts[content[1]]).decode())
        return build(content, parts)
    except NotAllowed as refusal:
        raise SandboxError(f"Cannot pull {name}: {refusal}. Pull its data instead.") from None
    except Exception as error:
        raise SandboxError(f"Cannot pull {name}: what the sandbox sent is not valid ({error!r:.200}).") from error


def build(tree: Any, parts: list[memoryview]) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, *arguments = tree
    if tag == "part":
        return parts[arguments[0]]
    return CONSTRUCTORS[tag](*(build(argument, parts) for argument in arguments))


def arrow_table(part: memoryview) -> Any:
    table = pa.ipc.open_stream(part).read_all()
    table.validate(full=True)  # bad offsets would otherwise read the kernel's memory
    return table


def objects(items: list[Any], shape: tuple[int, ...]) -> Any:
    return np.fromiter(expect(list, items), dtype=object, count=len(items)).reshape(each(int, shape))


def series(values: Any, name: Any = None) -> Any:
    return pd.Series(expect(COLUMN, values), name=name, dtype=values.dtype, copy=False)


def frame(index: Any, labels: Any, *columns: Any) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(map(series, columns))) or None, index=None if columns else range(len(index)))
    return table.set_axis(expect(pd.Index, index)).set_axis(expect(pd.Index, labels), axis="columns")


def with_attrs(table: Any, attrs: Any) -> Any:
    expect(pd.DataFrame | pd.Series, table).attrs = expect(dict, attrs)
    return table


@functools.lru_cache(100)
def named_tuple(name: str, *fields: str) -> Any:
    return collections.namedtuple(name, fields, rename=True)  # which accepts nothing but identifiers


def index(values: Any, name: Any, frequency: str | None) -> Any:
    labels = pd.Index(expect(COLUMN, values), dtype=values.dtype, name=name, tupleize_cols=False)
    if frequency and isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        try:
            return type(labels)(labels, freq=frequency)
        except ValueError:  # a custom calendar, which a string cannot describe
            pass
    return labels


def moment(text: str, zone: str | None, fold: int) -> datetime.datetime:
    parsed = datetime.datetime.fromisoformat(text)
    return parsed.replace(tzinfo=ZoneInfo(zone) if zone else parsed.tzinfo, fold=fold)


def records(names: tuple[str, ...], *fields: Any) -> Any:
    return np.rec.fromarrays(each(np.ndarray, fields), formats=None, names=each(str, names))


def strings(items: list[Any], gap: Any) -> Any:
    values = objects(items, (len(items),))
    if gap is pd.NA:
        return pd.array(values, dtype=pd.StringDtype("python"))
    try:
        return pd.array(values, dtype=pd.StringDtype("python", gap))
    except TypeError:  # it was recorded with a later pandas: 2.2 keeps such text as objects
        return values


def from_arrow(table: Any) -> Any:
    """Make a polars frame. It gets its names afterwards, since polars would rename a column that is called ""."""
    names = expect(pa.Table, table).column_names
    numbered = pa.schema(field.with_name(str(number)) for number, field in enumerate(table.schema))
    frame = importlib.import_module("polars").from_arrow(pa.table(table.columns, schema=numbered) if names else table)
    frame.columns = names
    return frame


def shapes(table: Any) -> Any:
    encoded = expect(pa.Table, table)["wkb"].to_pylist()
    for wkb in encoded:
        if wkb is not None:
            end_of_shape(expect(bytes, wkb))
    return importlib.import_module("shapely").from_wkb(objects(encoded, (len(encoded),)))


def end_of_shape(wkb: bytes, at: int = 0, depth: int = 0) -> int:
    """Check one shape in well-known binary, and return where it ends. Deep nesting would crash the library's parser."""
    order, code, count = struct.unpack_from("<BII", wkb, at)
    if order != 1 or code >= 4000 or not 1 <= (kind := code % 1000) <= 7 or depth > DEEPEST_SHAPE:
        raise ValueError("a shape is of an unknown kind, or nested too deeply")
    point = 8 * (2, 3, 3, 4)[code // 1000]
    if kind <= 2:  # a point, or a line
        return int(at + 5 + point if kind == 1 else at + 9 + count * point)
    at += 9
    for _ in range(count):  # a polygon's rings, or the members of a collection
        at = at + 4 + struct.unpack_from("<I", wkb, at)[0] * point if kind == 3 else end_of_shape(wkb, at, depth + 1)
    return at


def geometries(values: Any, wkt: str | None) -> Any:
    # Only as WKT: the other ways to give a reference system can name a file to read.
    crs = wkt and importlib.import_module("pyproj").CRS.from_wkt(expect(str, wkt))
    return importlib.import_module("geopandas.array").from_shapely(expect(np.ndarray, values), crs)


def geo_frame(table: Any, geometry: Any) -> Any:
    table = importlib.import_module("geopandas").GeoDataFrame(expect(pd.DataFrame, table))
    return table.set_geometry(geometry) if geometry in table.columns else table


def expect(kind: Any, value: Any) -> Any:
    """Raise unless the value has the expected type.

    Otherwise a few bytes, such as a huge `range`, could expand without limit.
    """
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} is out of place")
    return value


def each(kind: Any, values: Any) -> list[Any]:
    return [expect(kind, value) for value in expect(list | tuple, values)]


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda keys, values: dict(zip(expect(list, keys), values, strict=True)),
    "counter": lambda counts: collections.Counter(expect(dict, counts)),
    "ordered": lambda items: collections.OrderedDict(expect(dict, items)),
    "defaultdict": lambda factory, items: collections.defaultdict(FACTORIES[factory], expect(dict, items)),
    "deque": lambda items, most: collections.deque(expect(list, items), most),
    "namedtuple": lambda name, fields, items: named_tuple(expect(str, name), *each(str, fields))(*expect(list, items)),
    "int": lambda digits: int(digits, 16),
    "bytes": lambda part: part.tobytes(),
    "complex": complex,
    "range": range,
    "datetime": moment,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "decimal": decimal.Decimal,
    "fraction": lambda above, below: fractions.Fraction(expect(int, above), expect(int, below)),
    "uuid": lambda digits: uuid.UUID(expect(str, digits)),
    "path": Path,
    "item": lambda array: expect(COLUMN, array)[0 if array.ndim else ()],
    "ndarray": lambda part: np.lib.format.read_array(io.BytesIO(part), allow_pickle=False),
    "objects": objects,
    "records": records,
    "dtype": lambda empty: empty.dtype,
    "masked": lambda data, mask, fill: np.ma.MaskedArray(
        expect(np.ndarray, data), expect(np.ndarray | np.bool_, mask), fill_value=expect(FILLER, fill)
    ),
    "arrow": arrow_table,
    "batch": lambda table: pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema),
    "relation": lambda table: importlib.import_module("duckdb").from_arrow(expect(pa.Table, table)),
    "polars": from_arrow,
    "polars_lazy": lambda table: from_arrow(table).lazy(),
    "polars_series": lambda table, name: from_arrow(table).to_series().alias(name),
    "column": lambda table: table.to_pandas()["values"].array.copy(),
    "arrow_column": lambda table: pd.arrays.ArrowExtensionArray(table["values"]),
    "categorical": lambda codes, labels, ordered: pd.Categorical.from_codes(
        expect(np.ndarray, codes), expect(pd.Index, labels), ordered
    ),
    "strings": strings,
    "sparse": lambda values, fill: pd.arrays.SparseArray(expect(np.ndarray, values), fill_value=expect(FILLER, fill)),
    "<NA>": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "range_index": lambda span, name: pd.RangeIndex(span, name=name),
    "multi_index": lambda levels, codes, names: pd.MultiIndex(
        each(pd.Index, levels), each(np.ndarray, codes), names=expect(list, names)
    ),
    "index": index,
    "series": lambda values, labels, name: series(values, name).set_axis(expect(pd.Index, labels)),
    "frame": frame,
    "attrs": with_attrs,
    "shapes": shapes,
    "geometries": geometries,
    "geo_series": lambda values: importlib.import_module("geopandas").GeoSeries(expect(pd.Series, values)),
    "geo_frame": geo_frame,
    "styler": lambda table, texts, *rest: styler_of(expect(pd.DataFrame, table), each(list, texts), *rest),
}
