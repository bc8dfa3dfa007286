"""Placing a cell on a long page, and Run All over cells that replay.

python -m benchmarks.page [PYTHON]   with another environment's Python, its Run All is measured beside ours
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from tests.kernels import Kernel
from tests.standin import StandIn, call

ROUNDS = 9
TOOL = 'def read_page(number: int) -> str:\n    "Read a page."\n    return "0123456789abcdef" * 64'
# Times the magic inside the kernel, from reading the page to knowing the cell's plan.
PLACING = """
import time
from agentnb.notebook import commands
from agentnb.replay import running_cell
dispatch, plan, spent = commands.dispatch, running_cell.plan, []
def timed_dispatch(*arguments):
    spent.append(-time.perf_counter())
    return dispatch(*arguments)
def timed_plan(*arguments):
    planned = plan(*arguments)
    spent[-1] += time.perf_counter()
    return planned
commands.dispatch, running_cell.plan = timed_dispatch, timed_plan
"""


def ms(work):
    began = perf_counter()
    work()
    return (perf_counter() - began) * 1000


def respond(body):
    last = body["messages"][-1]["content"][-1]
    return call("read_page", number=1) if "page" in last.get("text", "") else "It is **hex**."


def run_all(api, pythons):
    """Milliseconds for 30 cells with a tool call each, straight after a restart and again. The rounds interleave."""
    cells = [[f"cell-{n}", f"%%agent -t read_page\nWhat is on page {n}?"] for n in range(30)]

    def every_cell(kernel):
        requests = [kernel.send(source, id, {"cells": cells}) for id, source in cells]  # at once, as Run All does
        assert not any(kernel.collect(request).error for request in requests)

    kernels = [Kernel(Path(tempfile.mkdtemp()), api.env, python=python) for python in pythons]
    times = {(python, when): [] for python in pythons for when in ("after a restart", "again")}
    try:
        for kernel in kernels:
            kernel.run(TOOL), every_cell(kernel)
        asked = len(api.requests)
        for _ in range(ROUNDS):
            for python, kernel in zip(pythons, kernels, strict=True):
                kernel.restart(), kernel.run(TOOL)
                for when in ("after a restart", "again"):
                    times[python, when].append(ms(lambda: every_cell(kernel)))  # noqa: B023
                    kernel.run("__import__('time').sleep(2.5)")  # until the libraries have loaded
        assert len(api.requests) == asked
    finally:
        for kernel in kernels:
            kernel.stop()
    for (python, when), taken in times.items():
        print(f"Run All on 30 cells, {when}: {median(taken):.0f} ms ({python})")


def placing(api, count, share):
    """The last cell of `count`, of which `share` are answered agent cells."""
    every = round(1 / share)
    cells = [
        [f"cell-{n}", f"%%agent --fresh\nQuestion {n}" if n % every == 0 else f"x = {n}\n" * 20] for n in range(count)
    ]
    cells[-1][1] = "%%agent --fresh\nThe last."
    kernel = Kernel(folder := Path(tempfile.mkdtemp()), api.env, batch=True)
    try:
        for _, source in cells:
            kernel.run(source)
        kernel.batch, kernel.env["JPY_SESSION_NAME"] = False, str(folder / "analysis.ipynb")
        saved = [{"cell_type": "code", "id": id, "source": source} for id, source in cells]
        (folder / "analysis.ipynb").write_text(json.dumps({"cells": saved}))
        for origin, page in (("saved", None), ("live", {"cells": cells})):
            kernel.restart(), kernel.run(PLACING)
            whole = [ms(lambda: kernel.collect(kernel.send(*cells[-1][::-1], page))) for _ in range(21)]  # noqa: B023
            first, *rest = kernel.value("[s * 1000 for s in spent]")
            print(
                f"{count:,} cells, {share:.0%} the agent's, {origin}: placed in {median(rest):.1f} ms "
                f"({first:.0f} as the kernel's first), and replayed in {median(whole):.1f}"
            )
    finally:
        kernel.stop()


if __name__ == "__main__":
    with StandIn() as api:
        api.respond = respond
        run_all(api, [sys.executable, *sys.argv[1:]])
        for count, share in ((500, 0.2), (500, 1), (5000, 0.2)):
            placing(api, count, share)
