import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from agentnb.errors import SandboxError
from agentnb.sandbox.protocol import PulledFile
from tests.sandbox.helpers import run

IMPORTS = """import collections as c, datetime as dt, decimal, fractions, pathlib, uuid, zoneinfo
import numpy as np, pandas as pd, polars as pl, pyarrow as pa"""

EVERY_DTYPE = """pd.DataFrame({
    "int8": np.int8([1, 2]), "float": [1.5, None], "str": ["é", None], "object": pd.Series(["a", "b"], dtype=object),
    "mixed": [1, {"a": (2,)}], "Int64": pd.array([1, None]), "boolean": pd.array([True, None]), "complex": [1j, 2],
    "string": pd.array(["a", None], dtype="string"), "category": pd.Categorical(["b", None], ["b", "a"], ordered=True),
    "cut": pd.cut([1, 9], 2), "date": pd.to_datetime(["2020-01-01", None]), "span": pd.to_timedelta([1, 2], "s"),
    "zoned": pd.date_range("2020", periods=2, tz="Europe/Paris"),
    "period": pd.period_range("2020", periods=2, freq="M"),
    "arrow": pd.array([1, None], dtype="int32[pyarrow]"),
    "text": pd.array(["a", "b"], dtype=pd.ArrowDtype(pa.string())),
    "python text": pd.array(["a", None], dtype="string[python]"),
    "id": [uuid.UUID(int=1), None], "file": [pathlib.Path("data/a.csv"), None],
    "sparse": pd.arrays.SparseArray([0, 1]),
})"""


def both(box, expression):
    """The value as pulled, and as built here."""
    run(box, f"{IMPORTS}\nvalue = {expression}")
    exec(IMPORTS, names := {})
    return box.pull("value"), eval(expression, names)


@pytest.mark.parametrize(
    "expression",
    [
        EVERY_DTYPE,
        "pd.DataFrame([[1, 2, 3]], columns=['a', 'a', 7], index=pd.Index(['r'], name='row'))",
        "pd.DataFrame({'k': list('aab'), 'j': [1, 2, 1], 'v': 1.5}).groupby(['k', 'j']).agg(['sum', 'count'])",
        "pd.DataFrame({'v': range(3)}, index=pd.date_range('2020', periods=3, freq='ME', tz='UTC'))",
        "pd.DataFrame()",
        "pd.DataFrame(index=['a', 'b'])",
        "pd.DataFrame({'a': [1]}).iloc[:0]",
    ],
    ids=range(7),
)
def test_frames(box, expression):
    pd.testing.assert_frame_equal(*both(box, expression), check_index_type=True, check_column_type=True)


@pytest.mark.parametrize(
    "expression",
    [
        "pd.Series([1, 2], index=[5, 5], name=('a', 1))",
        pytest.param(f"{EVERY_DTYPE}.dtypes", id="dtypes"),
        "pd.Series(pd.cut([1, 2, 9], 2)).value_counts()",
        "pd.Series([[1, 2], [3, 4]], index=pd.period_range('2020', periods=2, freq='Q'))",
    ],
)
def test_series(box, expression):
    pd.testing.assert_series_equal(*both(box, expression), check_index_type=True)


def test_attrs_come_along(box):
    run(box, f"{IMPORTS}\nframe = pd.DataFrame({{'a': [1]}}); frame.attrs.update(unit='kg', by=len); column = frame.a")
    assert box.pull("frame").attrs == box.pull("column").attrs == {"unit": "kg", "by": "<built-in function len>"}


def test_a_pulled_frame_can_be_edited(box):
    frame, _ = both(box, EVERY_DTYPE)
    for column in frame.columns.drop(["sparse", "mixed"]):
        frame.loc[1, column] = frame.loc[0, column]
    assert frame["Int64"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "expression",
    [
        "np.arange(12.0).reshape(3, 4).T[::2]",
        "np.array([(1, 'a')], dtype=[('n', 'i2'), ('s', 'U1')])",
        "np.array([[1, 'a'], [None, 2.5]], dtype=object)",
        "pd.DataFrame({'n': [1], 's': ['a']}).to_records()",
        "np.array(['2020-01-01'], dtype='M8[D]')",
    ],
)
def test_arrays(box, expression):
    np.testing.assert_array_equal(*both(box, expression), strict=True)


@pytest.mark.parametrize(
    "expression",
    [
        "None",
        "['list', ('tuple',), {1}, frozenset(), {(1, 2): b'\\xff'}, range(3)]",
        "[2**200, float('nan'), 1j, True, '\\ud800']",
        "[dt.date(2020, 1, 2), dt.time(3), dt.timedelta(1, 2), decimal.Decimal('1.10'), fractions.Fraction(1, 3)]",
        "dt.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo'))",
        "{'mean': np.float64(1.5), 'n': np.int32(2), 'at': pd.Timestamp(1, tz='UTC'), 'none': (pd.NA, pd.NaT)}",
        "[pl.DataFrame({'a': [1], 'b': ['x']}), pl.Series('s', [1.5]), pa.table({'a': [1]})]",
        "pl.Series([1, 2])",
        "[pl.DataFrame({'': [1], 'column_0': pl.Series(['a'], dtype=pl.Enum([*'ba']))}), pa.record_batch({'a': [1]})]",
        "[dt.datetime(2021, *at, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo('CET')) for at in [(3, 28), (10, 31)]]",
        "np.ma.masked_equal([1, 2], 1)",
        "[c.Counter('aab'), c.OrderedDict(a=1), c.defaultdict(list, a=[1])]",
        "[c.deque([1], 3), c.namedtuple('Point', 'x')(1)]",
    ],
)
def test_plain_data(box, expression):
    pulled, expected = both(box, expression)
    assert repr(pulled) == repr(expected)


def test_a_query_comes_as_its_rows(box):
    run(box, f"{IMPORTS}, duckdb\nqueries = duckdb.sql('SELECT 1 AS a'), pl.LazyFrame({{'a': [1, 2]}}).tail(1)")
    relation, lazy = box.pull("queries")
    assert (relation.columns, relation.fetchall(), lazy.collect().rows()) == (["a"], [(1,)], [(2,)])


def test_geometry(box):
    from geopandas.testing import assert_geodataframe_equal, assert_geoseries_equal

    source = """import geopandas, shapely
texts = ["POINT Z (1 2 3)", None, "POLYGON EMPTY", "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)), ((2 2, 3 2, 3 3, 2 2)))"]
series = geopandas.GeoSeries.from_wkt(texts, crs=4326, name="where")
frame = geopandas.GeoDataFrame({"n": range(4), "where": series, "other": series.set_crs(None, allow_override=True)},
    geometry="where")
shape = deep = shapely.Point(1e-30, 1 / 3)
for _ in range(40): deep = shapely.GeometryCollection([deep])"""
    run(box, source)
    exec(source, made := {})
    assert_geodataframe_equal(box.pull("frame"), made["frame"])
    assert_geoseries_equal(box.pull("series"), made["series"], check_series_type=True)
    assert box.pull("shape") == made["shape"]
    with pytest.raises(SandboxError, match="nested too deeply"):
        box.pull("deep")


def test_a_figure_and_a_file(box):
    run(box, "import matplotlib.pyplot as plt; chart, axes = plt.subplots(figsize=(30, 1))")
    run(box, "mkdir -p out; printf 'a,b' > out/table.csv", "bash")
    for name in "chart", "axes":
        pulled = box.pull(name)
        assert pulled.name == f"{name}.png" and Image.open(io.BytesIO(pulled.data)).width == 2000
    assert box.pull("out/table.csv") == PulledFile("table.csv", b"a,b")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("value = len", "builtin_function_or_method is not data"),
        ("import pandas as pd; value = pd.DataFrame({'a': [object()]})", "column 'a'.*object is not data"),
        ("import polars as pl; value = pl.Series('a', [[1]], pl.List(pl.Int128))", "'a' has values of type Int128"),
        ("import polars as pl; value = pl.DataFrame({'a': [object()]})", "'a' has values of type Object"),
        ("import polars as pl; value = pl.DataFrame({'a\\0': [1]})", "NUL character"),
        ("value = []; value.append(value)", "contains itself"),
        ("value = 1; del value", "no such variable or file"),
    ],
)
def test_the_rest_is_refused_with_the_reason(box, source, reason):
    run(box, source)
    with pytest.raises(SandboxError, match=f"Cannot pull value: .*{reason}"):
        box.pull("value")
    assert box.alive


def test_folders_pipes_and_large_values_are_refused(start):
    box = start(max_variable=1000)
    run(box, "import os; os.mkdir('folder'); os.mkfifo('fifo'); text = 'x' * 2000; open('file', 'w').write(text)")
    for name, reason in {"folder": "archive", "fifo": "plain file", "text": "1 kB", "file": "1 kB"}.items():
        with pytest.raises(SandboxError, match=reason):
            box.pull(name)
