"""Says how a result that was made again differs from the agent's. Rounding in the last digits is no difference."""

import cmath
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from agentnb.errors import SandboxError
from agentnb.sandbox.protocol import PulledFile
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.libraries import is_a
from agentnb.sharing.tables import computed, is_relation
from agentnb.support.words import plural, shortened

TOLERANCE = 1e-12  # libraries that add in several threads round differently each time
# What a file of each kind says of when it was written, and the ids that its writer draws at random.
STAMPS = {
    ".pdf": rb"/CreationDate \([^)]*\)",
    ".svg": rb"<dc:date>[^<]*|\b[a-z]+[0-9a-f]{10}\b",
    ".html": rb"\b[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b|\bT_[0-9a-f]{5}",
}
# Warnings, which are printed once; progress bars; addresses; and the time that a model's summary gives.
NOISE = re.compile(
    r"^.*:\d+: \w*Warning: (.*\n)+?(  .*$|\Z)|^.*(it/s|s/it)\].*$| at 0x\w+|^(Date|Time): .*$", re.MULTILINE
)


def difference(now: Any, then: Any) -> str | None:
    """Describe how `now` differs from `then`, as the rest of a sentence that starts with its name."""
    if type(now) is not type(then):
        return f" is of type {type(now).__name__}, where the agent's was {type(then).__name__}"
    if isinstance(now, PulledFile):
        return None if content_of(now) == content_of(then) else " has other content"
    if is_relation(now) or is_a(now, "polars", "LazyFrame"):
        return difference(computed(now)[0], computed(then)[0])
    if (mark := fingerprint(now)) and mark == fingerprint(then):
        return None
    if is_a(now, "polars", "DataFrame", "Series") or is_a(now, "pyarrow", "Table", "RecordBatch"):
        return difference(now.to_pandas(), then.to_pandas())
    if isinstance(now, pd.DataFrame | pd.Series | np.ndarray) and now.shape != then.shape:
        return f" has the shape {now.shape}, where the agent's had {then.shape}"
    if isinstance(now, pd.DataFrame | pd.Series):
        return table_difference(now, then)
    if isinstance(now, np.ndarray):
        if now.dtype.names or then.dtype.names:  # records
            return difference(now.tolist(), then.tolist())
        return table_difference(*(pd.Series(np.ravel(array)) for array in (now, then)))
    if is_a(now, "pandas.io.formats.style", "Styler"):
        return difference(now.data, then.data) or (None if styles_of(now) == styles_of(then) else " has another style")
    if hasattr(now, "to_plotly_json") or is_a(now, "altair", "TopLevelMixin"):
        return difference(now.to_dict(), then.to_dict())
    if isinstance(now, Mapping) and list(now) == list(then):
        return next((f"[{key!r:.40}]{found}" for key in now if (found := difference(now[key], then[key]))), None)
    if isinstance(now, list | tuple) and len(now) == len(then):
        return next((f"[{n}]{found}" for n, found in enumerate(map(difference, now, then)) if found), None)
    if isinstance(now, float | complex | np.inexact) and cmath.isclose(now, then, rel_tol=TOLERANCE):
        return None
    return f" is {shown(now)}, where the agent had {shown(then)}"


def table_difference(now: Any, then: Any) -> str | None:
    if isinstance(now, pd.DataFrame):
        if not now.columns.equals(then.columns):
            return f" has the columns {shown(list(now.columns))}, where the agent's had {shown(list(then.columns))}"
        found = ((name, table_difference(now.iloc[:, n], then.iloc[:, n])) for n, name in enumerate(now.columns))
        return next((f"[{name!r:.40}]{how}" for name, how in found if how), None)
    if now.dtype != then.dtype:
        return f" is of type {now.dtype}, where the agent's was {then.dtype}"
    if not now.index.equals(then.index):
        return " has other rows, or has them in another order"
    if now.dtype.kind in "fc":
        values = [
            column.to_numpy(getattr(column.dtype, "numpy_dtype", None), na_value=np.nan) for column in (now, then)
        ]
        unequal = np.flatnonzero(~np.isclose(values[0], values[1], rtol=TOLERANCE, atol=0, equal_nan=True))
    elif now.equals(then):
        return None
    else:
        unequal = np.flatnonzero(now.astype(str).fillna("").to_numpy() != then.astype(str).fillna("").to_numpy())
        if not len(unequal):
            return " has values of other types"
    if not len(unequal):
        return None
    first = f"{shown(now.iloc[unequal[0]])} where the agent had {shown(then.iloc[unequal[0]])}"
    return f" differs in {plural(len(unequal), 'value')}, first {first}"


def styles_of(styler: Any) -> str:
    return str(styler.to_html(table_uuid="x"))


def shown(value: Any) -> str:
    return shortened(" ".join(repr(value.item() if isinstance(value, np.generic) else value).split()), 60)


def content_of(file: PulledFile) -> object:
    """Return a file's content, without the time at which it was written."""
    if file.data.startswith(b"PK\x03\x04") and zipfile.is_zipfile(stream := io.BytesIO(file.data)):
        members = zipfile.ZipFile(stream).infolist()
        return sorted((one.filename, one.file_size, one.CRC) for one in members if one.filename != "docProps/core.xml")
    if file.data.startswith(b"\x1f\x8b"):  # gzip
        return file.data[:4] + file.data[8:]
    if file.data[8:12] == b"DUCK":
        raise SandboxError("No two DuckDB files are the same, whatever their rows.")
    stamps = STAMPS.get(PurePath(file.name).suffix.lower())
    return re.sub(stamps, b"", file.data) if stamps else file.data


def missing_line(now: str, then: str) -> str | None:
    """Return the first line that the agent's call printed and that the new output lacks."""
    printed = set(map(str.strip, NOISE.sub("", now).splitlines()))
    return next(
        (line for line in map(str.strip, NOISE.sub("", then).splitlines()) if line and line not in printed), None
    )
