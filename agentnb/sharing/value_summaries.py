"""What the user and the model are told about a variable. The work and the text are bounded, whatever its size."""

import functools
import inspect
import itertools
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from agentnb.sharing.figures import figure_of
from agentnb.sharing.fingerprints import SCALARS
from agentnb.sharing.functions import source_of
from agentnb.sharing.libraries import is_a, is_own
from agentnb.sharing.tables import Relation, is_relation
from agentnb.sharing.wording import clip, lines_within, one_line, row, some
from agentnb.support.words import plural

ROWS = 5
COLUMNS = 100


def caption_of(value: Any) -> str:
    kind = type(value).__name__
    if is_a(value, "pandas", "DataFrame", "Series") or is_a(value, "pyarrow", "Table", "RecordBatch"):
        return f"{kind}, {_dimensions(value.shape)}"
    if isinstance(value, Relation) or is_relation(value):
        return "DuckDB relation"
    if is_a(value, "polars", "LazyFrame"):
        return f"polars {kind}"
    if is_a(value, "polars", "DataFrame", "Series"):
        return f"polars {kind}, {_dimensions(value.shape)}"
    if is_a(value, "numpy", "ndarray"):
        return f"{one_line(value.dtype)} array, {_dimensions(value.shape) or 'one value'}"
    if is_a(value, "PIL.Image", "Image"):
        return f"image, {_dimensions(value.size)}"
    if isinstance(value, str):
        return f"{kind}, {plural(len(value), 'character')}"
    if isinstance(value, list | tuple | dict | set | frozenset | bytes):
        return f"{kind}, {plural(len(value), 'item')}"
    if isinstance(value, type):
        return "class"
    return "function" if _is_function(value) else kind


def details_of(value: Any, use_repr: bool) -> list[str]:
    """Describe a value to the model. An object's `repr` is no use if it could show something that stays behind."""
    try:
        return _details(value, _Brief(use_repr))
    except Exception as error:  # an object's own code may raise anything
        return [f"It cannot be shown: {one_line(repr(error), 200)}"]


def table_details(
    columns: Iterable[tuple[Any, Any, int]], width: int, rows: Sequence[Sequence[Any]], dtypes: Iterable[Any]
) -> list[str]:
    """Describe a table.

    `columns` gives each one's name, type and count of missing values; `rows` starts with a header.
    """
    described = (
        f"  {one_line(repr(name), 80)}: {one_line(dtype, 60)}" + (f", {missing:,} missing" if missing else "")
        for name, dtype, missing in itertools.islice(columns, COLUMNS)
    )
    lines = lines_within(described, 2000)
    if len(lines) < width:
        kinds = [f"{number:,} {dtype}" for dtype, number in Counter(map(str, dtypes)).most_common()]
        lines.append(f"  … and {width - len(lines):,} more. In all: {some(kinds)}")
    shown = len(rows[0])
    while shown > 1 and sum(len(row(cells[:shown])) for cells in rows) > 1400:
        shown = shown * 3 // 4
    cut = " | …" if shown < max(len(rows[0]), width) else ""
    return ["Columns:", *lines, "First rows:", *(f"  {row(cells[:shown])}{cut}" for cells in rows)]


def _details(value: Any, brief: "_Brief") -> list[str]:
    if is_a(value, "pandas", "DataFrame", "Series"):
        return _pandas(value.to_frame() if value.ndim == 1 else value)
    if is_a(value, "polars", "DataFrame", "Series"):
        frame = value.to_frame() if is_a(value, "polars", "Series") else value
        columns = ((column.name, column.dtype, column.null_count()) for column in frame.iter_columns())
        corner = frame[:ROWS, :COLUMNS]
        return table_details(columns, frame.width, [corner.columns, *corner.rows()], frame.dtypes)
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return arrow_details(value, (column.null_count for column in value.itercolumns()))
    if is_a(value, "numpy", "ndarray"):
        import numpy as np

        corner = value[(slice(None),) * 3 + (slice(1),) * (value.ndim - 3)] if value.ndim > 3 else value
        with np.printoptions(threshold=100, edgeitems=3, linewidth=120):
            return [clip(str(corner), 2000)]
    if (figure := figure_of(value)) is not None:
        labels = [(axes.get_title(), axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes[:12]]
        return ["Matplotlib axes: title {!r}, x {!r}, y {!r}".format(*texts) for texts in labels]
    if isinstance(value, str):
        return [clip(value, 3000)]
    if isinstance(value, type | ModuleType):
        return [f"{value.__name__}: {clip(inspect.getdoc(value) or '', 500)}", *_interface(value)]
    if _is_function(value):
        function = inspect.unwrap(getattr(value, "__func__", value))
        source = source_of(function) if isinstance(function, FunctionType) and is_own(function) else None
        return [source or f"{_signature(value.__name__, value)}\n{clip(inspect.getdoc(value) or '', 1000)}"]
    if not is_own(type(value)):
        is_column = not brief.use_repr and hasattr(value, "tolist")
        return [clip(brief.repr(value[:100].tolist() if is_column else value), 3000)]
    state = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    has_repr = brief.use_repr and any("__repr__" in vars(cls) for cls in type(value).__mro__[:-1])
    return [clip(brief.repr(value if has_repr else state), 2000), *_interface(type(value))]


def arrow_details(table: Any, missing: Iterable[int]) -> list[str]:
    columns = zip(table.column_names, table.schema.types, missing, strict=False)
    corner = [column[:ROWS].to_pylist() for column in table.columns[:COLUMNS]]
    rows = [table.column_names[:COLUMNS], *zip(*corner, strict=True)]
    return table_details(columns, table.num_columns, rows, table.schema.types)


def _pandas(frame: Any) -> list[str]:
    columns = ((name, column.dtype, int(column.isna().sum())) for name, column in frame.items())
    corner = frame.iloc[:ROWS, :COLUMNS]
    rows = [["(index)", *corner.columns], *corner.itertuples(name=None)]
    names = [repr(name) for name in frame.index.names if name is not None]
    index = f"Index: {type(frame.index).__name__} of {frame.index.dtype}" + (f", named {some(names)}" if names else "")
    return [index, *table_details(columns, frame.shape[1], rows, frame.dtypes)]


def _is_function(value: Any) -> bool:
    return inspect.isroutine(value) and not isinstance(value, functools.partial)  # which Python 3.14 counts as one


def _interface(owner: type | ModuleType) -> list[str]:
    public = (item for item in vars(owner).items() if item[0] == "__init__" or not item[0].startswith("_"))
    functions = (f"  {_signature(name, member)}" for name, member in public if inspect.isroutine(member))
    return lines_within(functions, 1500) if is_own(owner) else []


def _signature(name: str, function: Any) -> str:
    try:
        signature = inspect.signature(getattr(function, "__func__", function))
    except (TypeError, ValueError):  # not every built-in has one
        return f"{name}(…)"
    # A default such as `env=os.environ` would show what stays behind.
    parameters = [
        each if type(each.default) in SCALARS or each.default is each.empty else each.replace(default=...)
        for each in signature.parameters.values()
    ]
    return one_line(f"{name}{signature.replace(parameters=parameters)}".replace("Ellipsis", "..."), 300)


def _dimensions(shape: Iterable[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


class _Brief(reprlib.Repr):
    def __init__(self, use_repr: bool) -> None:
        super().__init__()
        self.use_repr = use_repr
        self.maxlevel = 4
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdeque = 20
        self.maxdict = 30
        self.maxstring = 200
        self.maxother = 1000

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        """Show a dict in its own order: the base class would sort all of it."""
        if x and level <= 0:
            return "{...}"
        items = itertools.islice(x.items(), self.maxdict)
        pairs = [f"{self.repr1(key, level - 1)}: {self.repr1(item, level - 1)}" for key, item in items]
        return "{" + ", ".join(pairs + ["..."] * (len(x) > self.maxdict)) + "}"

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, dict):
            return self.repr_dict(x, level)
        if isinstance(x, bytes):
            return f"{x[:100]!r}..." if len(x) > 100 else repr(x[:100])
        if type(x) not in SCALARS and (not self.use_repr or (level < self.maxlevel and getattr(x, "shape", None))):
            return f"<{caption_of(x)}>"
        return super().repr_instance(x, level)
