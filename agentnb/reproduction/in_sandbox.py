"""Functions whose source is sent to a sandbox and run there, since only a sandbox may open the values that it holds."""

import copyreg
import hashlib
import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

SAVED = "saved"
TABLES = {"DataFrame", "Series", "Table", "ndarray"}


def as_data(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Turn an object, such as a fitted model, into the data that a pickle would keep of it, but for its caches."""
    kind = type(value)
    if isinstance(value, str | bytes | int | float | None) or (
        kind.__name__ in TABLES and kind.__module__ != "__main__"
    ):
        return value
    if isinstance(value, type | FunctionType | ModuleType) or id(value) in within:
        return getattr(value, "__name__", kind.__name__)
    within = (*within, id(value))
    if isinstance(value, dict):
        return {repr(as_data(key)): as_data(item, within) for key, item in value.items() if key != "_cache"}
    if isinstance(value, list | tuple | set | frozenset):
        items = [as_data(item, within) for item in value]
        return items if isinstance(value, list | tuple) else sorted(map(repr, items))
    reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    parts = [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
    return [kind.__name__, *(as_data(part, within) for part in parts)]


class Marker(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what a value holds, without the caches and the layout that merely reading it can change."""

    def reducer_override(self, value: Any) -> Any:
        pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
        if value is not object and isinstance(value, type | FunctionType | ModuleType):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__
            members = vars(value) if home == "__main__" or home not in sys.modules else {}
            parts = [value.__name__, {name: member for name, member in members.items() if not name.startswith("_")}]
        elif pandas and isinstance(value, pandas.DataFrame):
            parts = [value.columns, value.index, value.attrs, *(column.array for _, column in value.items())]
        elif pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
            return value[:].__reduce_ex__(5)
        elif polars and isinstance(value, polars.DataFrame):
            parts = value.get_columns()
        elif polars and isinstance(value, polars.Series):
            parts = [value.name, str(value.dtype), value.hash().to_numpy()]
        else:
            return NotImplemented
        return object, (), parts  # as state, they may refer back


def mark(value: Any) -> str:
    digest = hashlib.sha256()
    Marker(SimpleNamespace(write=digest.update), protocol=5).dump(value)
    return f"{id(value)} {digest.hexdigest()}"


def marks(variables: dict[str, Any], names: list[str]) -> dict[str, str]:
    """Give each variable a mark that changes if it is assigned to or changed in place, unless it cannot have one."""
    found = {}
    for name in names:
        with suppress(Exception):
            found[name] = mark(variables[name])
    return found


def changed(variables: dict[str, Any], before: dict[str, str]) -> dict[str, bool]:
    """Tell whether each variable has changed since it got its mark. One whose mark is never the same is left out."""
    now = marks(variables, [*before])
    again = marks(variables, [name for name in now if now[name] != before[name]])
    return {name: now.get(name) != old for name, old in before.items() if name not in again or again[name] == now[name]}


def save(value: Any) -> str:
    """Write `value` to `SAVED` in the first format that gives it back exactly, and return that format's name."""
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    with suppress(Exception):
        if (library, kind) == ("pandas", "DataFrame"):
            import pandas

            value.to_parquet(SAVED)
            back = pandas.read_parquet(SAVED)
            pandas.testing.assert_frame_equal(back.iloc[:1000], value.iloc[:1000], check_exact=True)
            if back.equals(value) and back.attrs == value.attrs:
                return "pandas"
        elif (library, kind) == ("polars", "DataFrame"):
            value.write_parquet(SAVED)
            return "polars"
        elif kind == "DuckDBPyRelation":  # which has no pickle
            value.write_parquet(SAVED)
            return "duckdb"
        elif (library, kind) == ("pyarrow", "Table"):
            import pyarrow.parquet

            pyarrow.parquet.write_table(value, SAVED)
            if pyarrow.parquet.read_schema(SAVED).equals(value.schema):
                return "arrow"
        elif (library, kind) == ("numpy", "ndarray"):
            import numpy

            with open(SAVED, "wb") as file:
                numpy.save(file, value, allow_pickle=False)
            return "numpy"
        elif repr(json.loads(text := json.dumps(value, indent=1))) == repr(value):
            Path(SAVED).write_text(text)
            return "json"
    Path(SAVED).write_bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return "pickle"
