"""Calls on a large table, each with the data that it newly computes, for the tests and the benchmark of storage."""

from typing import NamedTuple

from agentnb.sandbox.local.snapshots import blobs_of
from tests.sandbox.helpers import run

# With ROWS rows, a table takes 100 bytes a row.
COLUMNS = """
import numpy as np, pandas as pd, polars as pl, pyarrow as pa, pyarrow.compute as pc
rng = np.random.default_rng(0)
def columns():
    numbers = {name: rng.random(ROWS) for name in "abcdefgh"}
    return numbers | {"n": rng.integers(0, 99, ROWS), "text": rng.integers(10**17, 10**18, ROWS).astype(str)}
"""


class Work(NamedTuple):
    table: str
    computing: list[str]  # each makes one new column of floats, where N is new each time
    free: list[str]  # each computes next to nothing that stays


WORK = {
    "pandas": Work(
        "df = pd.DataFrame(columns()); df['kind'] = df.n.astype('category'); df['at'] = df.n.astype('M8[s]')",
        ["df['newN'] = df.a * N", "df['b'] = df.b + N", "df = df.assign(c=df.c + N)", "df.loc[df.a > 0.5, 'd'] = N"],
        [
            "partN = df.iloc[N:]",
            "few, every = df[['a', 'text', 'h']], df.set_index('e').drop(columns='text').iloc[::N]",
            "column, times = df.f.iloc[::N], df['at'].iloc[N::2]",
            "df = df.copy()",
            "narrow = df.drop(columns='a').copy()",
            "df = df.rename(columns={'h': 'h'}).reset_index(drop=True)",
            "top = df.sort_values('b').iloc[:N]",
            "df.sort_values('c')",
            "means = df.groupby('n').a.mean()",
            "third = df.iloc[len(df) // 3 : 2 * len(df) // 3 + N]",
        ],
    ),
    "polars": Work(
        "df = pl.DataFrame(columns()).with_columns(kind=pl.col('n').cast(str).cast(pl.Categorical))",
        ["df = df.with_columns(newN=pl.col('a') * N)", "df = df.with_columns(pl.col('b') + N)"],
        [
            "partN = df.slice(N)",
            "few = df.select('a', 'text', 'h')",
            "df = df.clone().rename({'h': 'h'})",
            "top = df.with_columns(pl.col('text') + 'N').sort('b').tail(N)",
            "df.sort('c')",
            "means = df.group_by('n').agg(pl.col('a').mean())",
            "twice = pl.concat([df, df], rechunk=False)",
            "frame = df.select('a', 'b').to_pandas()",
        ],
    ),
    "Arrow": Work(
        "df = pa.Table.from_batches(pa.table(columns()).to_batches(ROWS // 8))",
        ["df = df.append_column('newN', pc.multiply(df['a'], N))", "df = df.set_column(1, 'b', pc.add(df['b'], N))"],
        [
            "partN = df.slice(N)",
            "few = df.select(['a', 'text'])",
            "top = df.sort_by('b')[-N:]",
            "all = df.to_batches(ROWS // 50)",
        ],
    ),
    "NumPy": Work(
        "df = rng.random((12, ROWS))",
        ["newN = df[0] * N", "df[1] += N"],
        [
            "partN = df[:, N:]",
            "flat, turned = df.reshape(-1, 4), df.T",
            "window = np.lib.stride_tricks.sliding_window_view(df[2], 100 + N)",
            "top = np.sort(df[3])[:N]",
            "copy = df[4].copy()",
        ],
    ),
}


class Meter:
    """Counts the bytes that each call adds to the blobs."""

    def __init__(self, box, blobs):
        self.box, self._blobs, self.seen = box, blobs, set()

    def added_by(self, source):
        run(self.box, source)
        self.snapshot = self.box.snapshot()
        assert self.snapshot.lost == {}
        new = blobs_of(self._blobs, self.snapshot.digest) - self.seen
        self.seen |= new
        return sum(len(self._blobs.get(digest)) for digest in new)


def numbered(source, number):
    return source.replace("N", str(number))
