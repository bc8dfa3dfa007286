"""Times shared connections and tools' tables, from the prompt to the sandbox's answer.

    python -m benchmarks.databases [--full]

By default the frame has a million rows and the database 50 MB. With --full, ten million and 1 GB.
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa

import agentnb as nb

call = nb.ScriptedModel.call


def cpu_seconds() -> float:
    """Count this process and its children, whether they are running or have ended."""
    total = 0.0
    for process in (me := psutil.Process()), *me.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def timed(label: str) -> Iterator[None]:
    began, cpu = time.perf_counter(), cpu_seconds()
    yield
    print(f"| {label} | {time.perf_counter() - began:.2f} s | {cpu_seconds() - cpu:.2f} s |", flush=True)


def answer(session: nb.Session, *steps: object, tools: list[object] | None = None, **options: object) -> nb.Run:
    run = session.run("Go.", nb.Agent(nb.ScriptedModel([*steps, "Done."]), tools=tools or []), **options)
    assert not (failed := [event.body.error for event in run.events if event.kind == "tool_failed"]), failed
    return run


def tables(log: nb.Log, rows: int) -> pd.DataFrame:
    for name, make in ("polars", pl.DataFrame), ("Arrow", pa.table), ("pandas", pd.DataFrame):
        random = np.random.default_rng(len(name) + ord(name[1]))  # new bytes, since the log stores equal ones once
        table = make({"id": random.permutation(rows), "a": random.random(rows), "b": random.random(rows)})
        answer(session := log.session(name), call("python", code="import pandas, polars, pyarrow"))
        with timed(f"a tool returns {rows:,} × 3 of {name}"):
            answer(
                session, call("give"), tools=[nb.tool(functools.partial(lambda table: table, table=table), name="give")]
            )
        with timed("… and the sandbox takes it, and is snapshotted"):
            answer(session, call("python", code=f"assert len(give_result_1) == {rows}"))
    with timed("for comparison: Arrow writes it to a file, syncs it and reads it"), open("table.arrow", "w+b") as file:
        pa.feather.write_feather(table, file, compression="uncompressed")
        file.flush()
        os.fsync(file.fileno())
        pa.feather.read_feather("table.arrow")
    return table


def connection(log: nb.Log, label: str, con: duckdb.DuckDBPyConnection) -> None:
    query = call("python", code="con.sql('SELECT sum(a) FROM t').fetchall()")
    session = log.session(f"connection-{len(label)}")
    for step in "shared and queried", "replayed":
        with timed(f"{label}, {step}"):
            assert answer(session, query, variables={"con": con}, key="k").replayed == (step == "replayed")
    con.close()


def database(path: Path, size: float) -> duckdb.DuckDBPyConnection:
    con = duckdb.connect(path)
    con.execute("CREATE TABLE IF NOT EXISTS t (id BIGINT, a DOUBLE, b DOUBLE, c VARCHAR)")
    while path.stat().st_size < size:
        con.execute("INSERT INTO t SELECT range, random(), random(), 'name ' || range FROM range(983040); CHECKPOINT")
    time.sleep(2)  # a younger file's fingerprint is not remembered
    return con


def main(full: bool) -> None:
    import pyarrow.feather  # noqa: F401

    os.environ["ANTHROPIC_API_KEY"] = "sk-ant-dummy-for-the-benchmark"  # so that the search for keys is timed too
    rows, path = 10_000_000 if full else 1_000_000, Path("shop.duckdb")
    print("| Case | Wall | CPU |\n|---|---|---|")
    with nb.Log("log.duckdb") as log:
        frame = tables(log, rows)
        connection(
            log, f"DuckDB in memory, with a registered frame of {rows:,} rows", duckdb.connect().register("t", frame)
        )
        con = database(path, 950e6 if full else 40e6)
        connection(log, f"DuckDB file of {path.stat().st_size / 1e6:,.0f} MB, open for writing", con)
        if full:
            con = database(path, 1001e6)
            with timed("DuckDB file of over 1 GB, open for writing, refused"), suppress(nb.UsageError):
                answer(log.session("refused"), variables={"con": con})
                raise AssertionError("it was not refused")
            con.close()
            connection(log, "the same, read-only, in place", duckdb.connect(path, read_only=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main("--full" in sys.argv)
