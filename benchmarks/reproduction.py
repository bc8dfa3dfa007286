"""Times checked code, reports and repairs, beside the time that the agent's own calls took.

    python -m benchmarks.reproduction [--full]

By default the frame has a million rows and the database 50 MB. With --full, ten million and 1 GB.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import agentnb as nb
from benchmarks.databases import call, database


def seconds(work: Callable[[], object]) -> str:
    began = time.perf_counter()
    assert getattr(result := work(), "checked", True), result
    return f"{time.perf_counter() - began:.1f} s"


def case(log: nb.Log, label: str, sources: list[str], **variables: object) -> None:
    session = log.session(name := f"case-{len(os.listdir())}")
    agent = nb.Agent(nb.ScriptedModel([*(call("python", code=source) for source in sources), "Done."]), max_steps=None)
    times = [
        seconds(lambda: session.run("Go.", agent, variables=variables)),
        seconds(lambda: session.code("result")),
        seconds(session.code),
        seconds(lambda: log.export(f"{name}.ipynb", name)),
    ]
    print(f"| {label} | {' | '.join(times)} |", flush=True)


def repair(frame: pd.DataFrame) -> None:
    shell, offered = InteractiveShell.instance(), []
    model = nb.ScriptedModel([call("python", code="df.a.mean()"), "A typo."])
    shell.user_ns.update(df=frame, model=model)
    shell.set_next_input = offered.append
    with capture_output():
        shell.run_cell("%load_ext agentnb")
        shell.run_cell("df.typo.mean()")
        taken = seconds(lambda: shell.run_cell("%agent fix -m model"))
    assert offered
    print(f"\n`%agent fix` on a cell that reads that frame takes {taken}, with a model that answers at once.")


def main(full: bool) -> None:
    rows, random = 10_000_000 if full else 1_000_000, np.random.default_rng(0)
    frame = pd.DataFrame({"key": random.integers(0, 100, rows), "a": random.random(rows), "b": random.random(rows)})
    print("| Session | The run | `code(NAME)` | `code()` | A report |\n|---|---|---|---|---|")
    with nb.Log("log.duckdb") as log:
        for calls in 30, 300:
            sources = [f"x{n % 10} = xs + [{n}]\nresult = sum(x{n % 10})" for n in range(calls)]
            case(log, f"{calls} small calls", sources, xs=[1])
        cleaning = ["df = df[df.a > 0.1]\ndf.typo", "df['c'] = df.a * df.b", "result = df.groupby('key').c.mean()"]
        case(log, f"3 calls on a frame of {rows:,} rows", cleaning, df=frame)
        database(path := Path("shop.duckdb"), 1001e6 if full else 40e6).close()
        with duckdb.connect(path, read_only=True) as con:
            query = ["result = con.sql('SELECT sum(a) FROM t').df()"]
            case(log, f"a query of a read-only DuckDB file of {path.stat().st_size / 1e6:,.0f} MB", query, con=con)
    repair(frame)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main("--full" in sys.argv)
