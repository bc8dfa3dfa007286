"""The kernel after calls that print a lot: python -m benchmarks.long_outputs [CALLS]

Each call is a cell of its own in a real kernel, with the real sandbox and a scripted model.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.kernels import Kernel

SET_UP = """
def printer(lines, seed):
    code = f"for n in range({lines}): print('{seed:03}', str(n).zfill(8), 'x' * 986)"
    return nb.ScriptedModel([nb.ScriptedModel.call("python", code=code), "Printed."])
"""
LINES = (12_000, 4_000, 1_000, 30)  # of 1,000 bytes. The last is the control: all that the model sees of the others


def measure(kernel, label):
    """Print the kernel's memory, and the median time of a plain cell and of a prompt that needs one step."""
    process = psutil.Process(kernel.manager.provisioner.pid)
    memories, figures = [process.memory_info().rss / 1e6], []
    for source in ("1 + 1", "%%agent -m quick\nSay so, {label} {number}."):
        walls, cpus = [], []
        for number in range(7):
            kernel.run("quick = nb.ScriptedModel(['So.'])")
            began, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
            kernel.run(source.format(label=label, number=number))
            walls.append(time.perf_counter() - began)
            cpus.append(sum(process.cpu_times()[:2]) - cpu)
        figures.append(f"{1000 * statistics.median(walls):.0f} ms ({1000 * statistics.median(cpus):.0f} of CPU)")
    memories.append(process.memory_info().rss / 1e6)
    memory = "{:.0f} MB, and {:.0f} once the times are taken".format(*memories)
    print(f"{label}: {memory}; a plain cell {figures[0]}; a trivial prompt {figures[1]}")


def measure_calls(calls, lines):
    with tempfile.TemporaryDirectory() as folder:
        kernel = Kernel(Path(folder))
        try:
            kernel.run(SET_UP)
            for seed in range(calls + 1):  # the first prints little, and loads what any call needs
                kernel.run(f"model = printer({lines if seed else 1}, {seed})")
                kernel.run(f"%%agent -m model\nPrint, {seed}.")
                if not seed:
                    measure(kernel, "before")
            measure(kernel, f"after {calls} calls of {lines:,} kB")
        finally:
            kernel.stop()


def main(calls=20):
    for lines in LINES:
        measure_calls(calls, lines)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
