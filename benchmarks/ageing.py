"""Whether a notebook slows as its log fills: `python -m benchmarks.ageing [CELLS] [--write]`.

A real kernel answers cell after cell of one conversation, each with a call in the real sandbox, and a model that takes
no time. Then it gives commands.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.peers.tables import figure, publish, table
from tests.kernels import Kernel

SET_UP = '''
FIRST = """
import io, numpy as np, pandas as pd
from IPython.display import Image
import PIL.Image
rng = np.random.default_rng(0)
def picture():
    PIL.Image.fromarray(rng.integers(0, 256, (160, 160, 3), "uint8")).save(file := io.BytesIO(), "png")
    return Image(file.getvalue())
def frame(rows):
    return pd.DataFrame(rng.random((rows, 10)))
"""
CALLS = [
    "total = frame(100).sum().sum(); total",
    "print(frame(200).to_string())",
    "picture()",
    "last = frame(1000); last",
    "print(frame(2000).to_string())",
]

class Instant:
    name, settings, context_window, max_tokens, output_limit = "instant", {}, 200_000, 8000, 8000

    def check(self, tools): ...

    def complete(self, request, on_delta):
        last = request.messages[-1]["content"][-1]
        if last["type"] == "tool_result":
            return nb.Reply([{"type": "text", "text": "That is **done**."}], cost=0.0)
        number = int(last["text"].split()[-1])
        code = CALLS[number % len(CALLS)] if number else FIRST
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "python", "input": {"code": code}}
        return nb.Reply([use], "tool_use", cost=0.0)

%config AgentMagics.model = Instant()
'''
COMMANDS = ("", "timeline", "tree", "context", "summary", "sql SELECT count(*) FROM tool_calls", "pull total --force")
SAMPLE = 20  # cells


def aged(cells, ages):
    """Yield a column of figures at each age."""
    with tempfile.TemporaryDirectory() as folder:
        kernel, page, times = Kernel(Path(folder)), [], []

        def ms(source, cell_id):
            above = [cell for cell in page if cell[0] != cell_id]
            began = time.perf_counter()
            result = kernel.collect(kernel.send(source, cell_id, {"cells": [*above, [cell_id, source]]}))
            assert not result.error, result.error
            return (time.perf_counter() - began) * 1000

        try:
            kernel.run(SET_UP)
            for number in range(cells):
                page.append([f"cell-{number}", f"%%agent\nDo task {number}"])
                times.append(ms(*reversed(page[-1])))
                if number + 1 in ages:
                    column = {"a cell, median": statistics.median(times[-SAMPLE:]), "slowest": max(times[-SAMPLE:])}
                    column["the kernel's MB"] = psutil.Process(kernel.manager.provisioner.pid).memory_info().rss / 1e6
                    column["the log's MB"] = Path(folder, ".agentnb", "log.duckdb").stat().st_size / 1e6
                    for command in COMMANDS:
                        line = f"%agent {command}".strip()
                        column[f"`{line}`"] = statistics.median(ms(line, "command") for _ in range(3))
                    yield column
        finally:
            kernel.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=int, nargs="?", default=500)
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    cells = parser.parse_args().cells
    columns = list(aged(cells, ages := (cells // 10, cells)))
    rows = [[label, *(figure(column[label]) for column in columns)] for label in columns[0]]
    publish("ageing", table(["ms", *(f"after {age} cells" for age in ages)], rows))
