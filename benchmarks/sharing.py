"""How long a share takes to fingerprint and to pack: python -m benchmarks.sharing"""

import hashlib
import os
import sqlite3
import tempfile
import time
import timeit
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl

from agentnb.sharing import offer_path, offer_variable


class DigestsOnly:
    def put(self, data):
        return hashlib.sha256(data).hexdigest()


def milliseconds(function, *arguments):
    return f"{min(timeit.repeat(lambda: function(*arguments), number=1, repeat=3)) * 1000:,.0f} ms"


def timed_once(function, *arguments):
    """What a process has learned of a file it remembers, so only the first time counts."""
    began = time.perf_counter()
    return function(*arguments), f"{(time.perf_counter() - began) * 1000:,.0f} ms"


def rows_in(connection, count):
    numbers = f"WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < {count}) SELECT n FROM t"
    numbers = f"SELECT range AS n FROM range({count})" if isinstance(connection, duckdb.DuckDBPyConnection) else numbers
    connection.execute(f"CREATE TABLE t AS SELECT n, random() AS a, random() AS b, 'name ' || n AS c FROM ({numbers})")
    connection.commit()
    return closing(connection)


def report_on(label, path):
    offer, fingerprint = timed_once(offer_path, path.name, path.parent)
    size = offer.caption.rpartition(", ")[2]
    print(f"| {label}, {size} | {fingerprint} | {timed_once(offer.store, DigestsOnly())[1]} |")


def files(folder):
    for count in (1000, 10_000):
        (many := folder / str(count)).mkdir()
        for number in range(count):
            (many / f"{number}.txt").write_text(f"{number:1000}")
        report_on(f"folder of {count:,} files", many)
    for name, connect in (("DuckDB", duckdb.connect), ("SQLite", sqlite3.connect)):
        for count in (200_000, 2_000_000):
            with rows_in(connect(path := folder / f"{name}{count}.db"), count):
                report_on(f"open {name} database of {count:,} rows", path)


def main():
    os.environ["ANTHROPIC_API_KEY"] = "sk-ant-dummy-for-the-benchmark"
    random = np.random.default_rng(0).random
    values = {
        "array, 100 MB": lambda: random(12_500_000),
        "pandas, 10 columns, 100 MB": lambda: pd.DataFrame(random((1_250_000, 10))),
        "pandas, 5,000 columns, 100 MB": lambda: pd.DataFrame(random((2500, 5000))),
        "pandas, 10 million rows, 160 MB": lambda: pd.DataFrame(random((10_000_000, 2))),
        "pandas, 5 million strings": lambda: pd.Series(np.arange(5_000_000)).astype(str),
        "polars, 10 columns, 100 MB": lambda: pl.DataFrame(random((1_250_000, 10))),
        "pandas, half of 1 million categories": lambda: pd.Series(np.arange(10**6)).astype(str).astype("category")[::2],
        "list of 100,000 nested dicts": lambda: [{"id": n, "name": str(n), "tags": [n]} for n in range(100_000)],
    }
    print("| Value | Fingerprint | Packing |\n|---|---|---|")
    for label, make in values.items():
        value = make()
        offers = iter([offer_variable("value", value) for _ in range(3)])  # each takes its inventory once
        packing = milliseconds(lambda offers: next(offers).store(DigestsOnly()), offers)
        print(f"| {label} | {milliseconds(offer_variable, 'value', value)} | {packing} |")
    with tempfile.TemporaryDirectory() as folder:
        files(Path(folder))


if __name__ == "__main__":
    main()
