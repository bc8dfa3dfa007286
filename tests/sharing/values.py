"""Values that all differ from each other, many of them only just."""

import collections
import datetime as dt
import decimal
import re
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

NAN = float("nan")


def distinct_values():
    cycle = [1]
    cycle.append(cycle)
    plain = [None, NAN, 0, 0.0, -0.0, 1, 1.0, True, "1", b"1", 1j, decimal.Decimal(1), 10**5000, "", "\ud800", cycle]
    plain += [
        [],
        (),
        {},
        set(),
        frozenset(),
        [1],
        [1.0],
        [True],
        ["1"],
        [[1]],
        (1,),
        [1, 2],
        [2, 1],
        ["ab"],
        ["a", "b"],
    ]
    plain += [
        {"a", "b", "c"},
        {"a", "b", ("c",)},
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
        {1: 1},
        {"1": 1},
        {"a": 1}.keys(),
    ]
    plain += [collections.Counter("aab"), collections.Counter("abb"), collections.deque([1]), collections.deque([2])]
    plain += [collections.defaultdict(list), collections.defaultdict(set), range(3), re.compile("a"), re.compile("b")]
    plain += [Path("a"), dt.date(2024, 1, 1), dt.datetime(2024, 1, 1), dt.timedelta(1), len, np.sum, np.sqrt, np, int]
    plain += [dt.datetime(2024, 1, 1, tzinfo=ZoneInfo(zone)) for zone in ("Europe/Paris", "Europe/Rome")]
    plain += [
        pd.NA,
        pd.NaT,
        pd.Timestamp(1),
        pd.Timestamp(2),
        pd.Timedelta(1),
        pd.Timedelta(2),
        np.int64(1),
        np.int32(1),
    ]
    plain += [pd.Period("2024"), pd.Period("2025"), np.random.default_rng(1), np.random.default_rng(2)]

    plain += [[1.0] * 200, [1.0] * 199 + [2.0], [1.0] * 199 + [1]]

    grid = np.arange(4).reshape(2, 2)
    arrays = [grid, grid.T, grid.ravel(), grid.view("u8"), grid.astype("M8[s]"), grid.astype(str), grid.astype(object)]
    arrays += [np.ma.array(grid, mask=grid == n) for n in (0, 1)] + [np.zeros((0, n)) for n in (1, 2)]
    arrays += [np.zeros(2, [(name, "i1"), ("x", "f8")]) for name in "ab"]

    cells = [[1], [1.0], [True], ["1"], [None], [NAN], [[1]], ["ab", "c"], ["a", "bc"], ["a", ""], [None, "a"]]
    cells += [["a", gap] for gap in (None, NAN, pd.NA, pd.NaT, 1.5, "\ud800")] + [["a", None, NAN], ["a", NAN, None]]
    series = [pd.Series(values, dtype=object) for values in cells]
    series += [pd.Series([1, 2], dtype=dtype) for dtype in ("i8", "i4", "f8", "Int64", "int64[pyarrow]", "Sparse[int]")]
    series += [pd.Series([2**60 + n, None], dtype="Int64") for n in (0, 1)]
    series += [pd.Series([1, 2], name="a"), pd.Series([1, 2], index=[1, 0]), pd.Series([1, 2]).rename_axis("a")]
    series += [
        pd.Series(pd.Categorical(["a"], list(kinds), ordered))
        for kinds in ("a", "ab", "ba")
        for ordered in (False, True)
    ]
    times = pd.Series(pd.date_range("2024", periods=2))
    series += [times, times.dt.to_period("D"), times.dt.to_period("M"), *(pd.cut(pd.Series([1, 2]), n) for n in (2, 3))]
    series += [times.dt.tz_localize("UTC").dt.tz_convert(zone) for zone in ("UTC", "Europe/Paris", "Europe/Rome")]

    frame = pd.DataFrame({"a": [1, 2], "b": [1, 2]})
    noted = frame.copy()
    noted.attrs["unit"] = "g"
    frames = [frame, noted, frame[["b", "a"]], frame[["a", "a"]], frame[::-1], frame[:0], frame[[]], frame.T]
    frames += [frame.set_index(["a", "b"]), frame.set_index(["b", "a"]), frame.groupby("a"), frame.groupby("b")]

    columns = [[1, None], [None, 1], [1.0, None], [1.0, NAN], ["a", None], ["a", ""], [[1], [2, 3]], [[1, 2], [3]]]
    columns += [[{"x": 1}], [{"y": 1}], [{"x": None}], [decimal.Decimal("1.5")], [dt.date(2024, 1, 1)], [dt.time(1)]]
    others = [make({"a": column}) for column in columns for make in (pl.DataFrame, pa.table)]
    others += [
        pl.Series(["a"], dtype=kind) for kind in (pl.String, pl.Categorical, pl.Enum(["a"]), pl.Enum(["a", "b"]))
    ]
    others += [pa.array(pd.Categorical(["a"], list(order), ordered=True)) for order in ("ab", "ba")]
    return plain + arrays + series + frames + others
