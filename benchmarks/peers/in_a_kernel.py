"""What a notebook's user waits for. Each function yields (measure, milliseconds), from kernels of its own."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.job import MODEL, new_prompt
from tests.helpers import ROOT
from tests.kernels import Kernel

LOAD = "%load_ext agentnb"
TYPING_SECONDS = 2


@contextmanager
def cold_kernel():
    with tempfile.TemporaryDirectory() as folder:
        kernel = Kernel(Path(folder), {"PYTHONPATH": str(ROOT)}, load=False)
        try:
            kernel.run("import time")  # a kernel's first cell is slow, whatever it holds
            yield kernel
        finally:
            kernel.stop()


def load(kernel, statement):
    return float(kernel.run(f"began = time.monotonic()\n{statement}\nprint((time.monotonic() - began) * 1000)").text)


def to_request(api, kernel, cell, began):
    prompt = new_prompt(1)
    kernel.run(cell.replace("PROMPT", prompt))
    return (api.arrivals[prompt][0].at - began) * 1000


def cold_starts(api):
    with cold_kernel() as kernel:
        began = time.monotonic()
        yield "import anthropic", load(kernel, "import anthropic")
        message = '{"role": "user", "content": "PROMPT"}'
        create = f"anthropic.Anthropic().messages.create(model={MODEL!r}, max_tokens=100, messages=[{message}])"
        yield "cold SDK", to_request(api, kernel, create, began)
    with cold_kernel() as kernel:
        began = time.monotonic()
        yield "load", load(kernel, LOAD)
        yield "cold", to_request(api, kernel, "%%agent\nPROMPT", began)
    with cold_kernel() as kernel:
        kernel.run(LOAD)
        time.sleep(TYPING_SECONDS)
        yield "after typing", to_request(api, kernel, "%%agent\nPROMPT", time.monotonic())


def magic_and_python(api, steps, repeats):
    cells = {
        "magic": "%%agent -a agent -s NAME\nPROMPT",
        "python": "run = log.session('NAME').run('PROMPT', agent)",
    }
    with cold_kernel() as kernel:
        kernel.run(f"{LOAD}\nfrom benchmarks.peers.contenders.ours import AGENT as agent, nb\nlog = nb.Log()")
        for turn in range(repeats + 1):
            for way, cell in cells.items():
                prompt, began = new_prompt(steps), time.monotonic()
                kernel.run(cell.replace("NAME", f"{way}{turn}").replace("PROMPT", prompt))
                if turn:  # the first warms up
                    yield way, api.ms_a_step(prompt, steps, began, time.monotonic())
