"""A variable or a file as data: a JSON tree of `[tag, *arguments]`, then the binary parts that it points to."""

import collections
import datetime
import decimal
import fractions
import io
import json
import os
import pathlib
import stat
import uuid
from typing import Any

from .charts import chart_json, is_styler, styled_parts
from .displays import figure_png, fitted_png, is_a
from .tables import obstacle_to_arrow
from .wire import Message, Refused, reason

PULL_ADVICE = (
    "only tables, arrays, plain data, figures, charts and files can come out. Have it converted or saved to a file"
)
COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict, collections.Counter)}


def export(name: str, variables: dict[str, Any], settings: Message) -> list[bytes | memoryview]:
    encoder = Encoder(settings)
    try:
        if name not in variables:
            tree = encoder.file(name, variables)
        elif figure := figure_of(variables[name]):
            tree = ["figure", encoder.attach(fitted_png(figure_png(figure)))]
        elif chart := chart_json(variables[name]):
            tree = ["chart", [chart[0], encoder.attach(chart[1].encode())]]
        else:
            tree = ["value", encoder.encode(variables[name])]
        encoder.attach(json.dumps(tree).encode())
    except RecursionError:
        raise Refused("it contains itself, or is nested too deeply") from None
    return encoder.parts


def figure_of(value: Any) -> Any:
    if is_a(value, "matplotlib.axes", "Axes") or is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        value = value.figure
    return value if is_a(value, "matplotlib.figure", "Figure") else None


class Encoder:
    def __init__(self, settings: Message) -> None:
        self.parts: list[bytes | memoryview] = []
        self._settings = settings
        self._room: int = settings["max_variable"]

    def attach(self, data: bytes | memoryview) -> int:
        self._room -= len(data)
        if self._room < 0:
            raise Refused(self._settings["too_large"])
        self.parts.append(data)
        return len(self.parts) - 1

    def file(self, name: str, variables: dict[str, Any]) -> list[Any]:
        workspace = self._settings["workspace"]
        path = os.path.realpath(os.path.join(workspace, name))
        if os.path.commonpath([workspace, path]) != workspace:
            raise Refused("it leads outside the workspace")
        if not os.path.exists(path):
            names = [name for name, value in variables.items() if not is_a(value, "types", "ModuleType")]
            held = ", ".join(names + sorted(os.listdir(workspace))) or "nothing"
            raise Refused(f"the sandbox has no such variable or file. It holds: {held}")
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise Refused("it is not a plain file. For a folder, have it packed into an archive first")
        if status.st_size > self._room:
            raise Refused(self._settings["too_large"])
        with open(path, "rb") as file:
            return ["file", self.attach(file.read())]

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, float, str):
            return value
        if type(value) is int:
            return value if value.bit_length() <= 64 else ["int", hex(value)]
        if (
            tree := self._pandas(value)
            or self._other_library(value)
            or self._other_table(value)
            or self._standard(value)
        ):
            return tree
        raise Refused(f"a {type(value).__name__} is not data: {PULL_ADVICE}")

    def _standard(self, value: Any) -> list[Any] | None:
        if isinstance(value, tuple) and value and len(fields := getattr(value, "_fields", ())) == len(value):
            return ["namedtuple", type(value).__name__, self.encode(fields), self.encode([*value])]
        for tag, collection in COLLECTIONS.items():
            if isinstance(value, collection):
                return [tag, *map(self.encode, value)]
        match value:
            case collections.Counter() | collections.OrderedDict():
                return ["counter" if isinstance(value, collections.Counter) else "ordered", self.encode(dict(value))]
            case collections.defaultdict() if value.default_factory in FACTORIES.values():
                return ["defaultdict", getattr(value.default_factory, "__name__", ""), self.encode(dict(value))]
            case collections.deque():
                return ["deque", self.encode([*value]), value.maxlen]
            case dict():
                return ["dict", self.encode([*value]), self.encode([*value.values()])]
            case bytes() | bytearray():
                return ["bytes", ["part", self.attach(bytes(value))]]
            case complex():
                return ["complex", value.real, value.imag]
            case range():
                return ["range", value.start, value.stop, value.step]
            case datetime.datetime():
                return ["datetime", value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]
            case datetime.date():
                return ["date", value.isoformat()]
            case datetime.time():
                return ["time", value.isoformat()]
            case datetime.timedelta():
                return ["timedelta", value.days, value.seconds, value.microseconds]
            case decimal.Decimal():
                return ["decimal", str(value)]
            case fractions.Fraction():
                return ["fraction", self.encode(value.numerator), self.encode(value.denominator)]
            case uuid.UUID():
                return ["uuid", value.hex]
            case pathlib.PurePath():
                return ["path", value.as_posix()]
        return None

    def _other_library(self, value: Any) -> list[Any] | None:
        if is_a(value, "numpy.ma", "MaskedArray"):
            return ["masked", *map(self.encode, (value.data, value.mask, value.fill_value))]
        if is_a(value, "numpy", "ndarray") and value.dtype.kind in "OT":
            return ["objects", self.encode(value.ravel().tolist()), self.encode(value.shape)]
        if is_a(value, "numpy", "ndarray") and value.dtype.hasobject:
            names = value.dtype.names
            return ["records", self.encode(names), *(self.encode(value[name]) for name in names)]
        if is_a(value, "numpy", "ndarray", "generic"):
            import numpy

            numpy.save(stream := io.BytesIO(), value, allow_pickle=False)
            array = ["ndarray", ["part", self.attach(memoryview(stream.getvalue()))]]
            return array if isinstance(value, numpy.ndarray) else ["item", array]
        if is_a(value, "numpy", "dtype"):
            import numpy

            return ["dtype", self.encode(numpy.empty(0, value))]
        if is_a(value, "shapely", "Geometry"):
            return ["item", self._shapes([value])]
        return None

    def _other_table(self, value: Any) -> list[Any] | None:
        """Encode a table that is not pandas'. A query is run, and stands for its rows."""
        if is_a(value, "pyarrow", "Table"):
            return self._arrow(value)
        if is_a(value, "pyarrow", "RecordBatch"):
            return ["batch", self._arrow(value)]
        if is_a(value, "duckdb", "DuckDBPyRelation"):
            return ["relation", self._arrow(value.to_arrow_table())]
        if is_a(value, "polars", "LazyFrame"):
            return ["polars_lazy", self._polars(value.collect())]
        if is_a(value, "polars", "DataFrame"):
            return ["polars", self._polars(value)]
        if is_a(value, "polars", "Series"):
            return ["polars_series", self._polars(value.to_frame()), value.name]
        return None

    def _polars(self, frame: Any) -> list[Any]:
        for name, dtype in frame.schema.items():
            if obstacle := obstacle_to_arrow(name, dtype):
                raise Refused(f"{obstacle}. Have that column converted")
        return self._arrow(frame.to_arrow())

    def _pandas(self, value: Any) -> list[Any] | None:
        """Encode a pandas value.

        Frames go column by column, since Arrow alone refuses repeated labels and columns of mixed types.
        """
        if is_a(value, "pandas", "DataFrame"):
            columns = [self._named_column(name, column) for name, column in value.items()]
            tree = ["frame", self.encode(value.index), self.encode(value.columns), *columns]
            if is_a(value, "geopandas", "GeoDataFrame"):
                tree = ["geo_frame", tree, self.encode(value.active_geometry_name)]
            return self._with_attrs(tree, value)
        if is_a(value, "pandas", "Series"):
            tree = ["series", self._column(value), self.encode(value.index), self.encode(value.name)]
            return self._with_attrs(["geo_series", tree] if is_a(value, "geopandas", "GeoSeries") else tree, value)
        if is_styler(value):
            return ["styler", *map(self.encode, styled_parts(value))]
        if is_a(value, "pandas", "RangeIndex"):
            return ["range_index", self.encode(range(value.start, value.stop, value.step)), self.encode(value.name)]
        if is_a(value, "pandas", "MultiIndex"):
            return ["multi_index", *(self.encode(list(part)) for part in (value.levels, value.codes, value.names))]
        if is_a(value, "pandas", "Index"):
            frequency = value.freqstr if is_a(value, "pandas", "DatetimeIndex", "TimedeltaIndex") else None
            return ["index", self._column(value), self.encode(value.name), frequency]
        if is_a(value, "pandas.api.extensions", "ExtensionArray"):
            return self._extension_array(value)
        if is_a(value, "pandas.api.typing", "NAType", "NaTType"):
            return [str(value)]
        if is_a(value, "pandas", "Timestamp", "Timedelta", "Period", "Interval"):
            import pandas

            return ["item", self._extension_array(pandas.array([value]))]
        if is_a(value, "pandas.api.extensions", "ExtensionDtype"):
            import pandas

            return ["dtype", self._column(pandas.Series([], dtype=value))]
        return None

    def _with_attrs(self, tree: list[Any], table: Any) -> list[Any]:
        """Add a table's `attrs` to its encoding.

        One that is not data comes as its `repr`, so that it does not hold the table back.
        """
        values = []
        for value in table.attrs.values():
            try:
                values.append(self.encode(value))
            except Refused:
                values.append(repr(value))
        return ["attrs", tree, ["dict", self.encode([*table.attrs]), ["list", *values]]] if values else tree

    def _named_column(self, name: Any, column: Any) -> Any:
        try:
            return self._column(column)
        except RecursionError:
            raise
        except Exception as error:  # an extension type's own code may raise anything
            raise Refused(f"in its column {name!r:.60}, of type {column.dtype}, {reason(error)}") from None

    def _column(self, column: Any) -> Any:
        return self.encode(column.to_numpy() if is_a(column.dtype, "numpy", "dtype") else column.array)

    def _extension_array(self, array: Any) -> list[Any]:
        import pandas
        import pyarrow

        if isinstance(array, pandas.Categorical):
            return ["categorical", self.encode(array.codes), self.encode(array.categories), bool(array.ordered)]
        if is_a(array, "geopandas.array", "GeometryArray"):
            crs = array.crs and array.crs.to_wkt()
            return ["geometries", self._shapes(array.to_numpy()), crs]
        if isinstance(array, pandas.arrays.SparseArray):
            return ["sparse", self.encode(array.to_dense()), self.encode(array.fill_value)]
        if isinstance(array, pandas.arrays.StringArray):
            return ["strings", self.encode(array.tolist()), self.encode(array.dtype.na_value)]
        if isinstance(array.dtype, pandas.ArrowDtype):
            return ["arrow_column", self._arrow(pyarrow.table({"values": array}))]
        return ["column", self._arrow(pyarrow.Table.from_pandas(pandas.DataFrame({"values": array})))]

    def _shapes(self, shapes: Any) -> list[Any]:
        import pyarrow
        import shapely  # type: ignore[import-untyped]

        wkb = pyarrow.array(shapely.to_wkb(shapes, byte_order=1, flavor="iso"), "large_binary")
        return ["shapes", self._arrow(pyarrow.table({"wkb": wkb}))]

    def _arrow(self, table: Any) -> list[Any]:
        import pyarrow

        with pyarrow.ipc.new_stream(stream := io.BytesIO(), table.schema) as writer:
            writer.write(table)
        return ["arrow", ["part", self.attach(memoryview(stream.getvalue()))]]
