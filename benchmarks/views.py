"""How fast the views are: `python -m benchmarks.views`. It needs Chromium."""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil

import agentnb as nb
from tests.browser.lab import jupyterlab
from tests.kernels import Kernel
from tests.standin import StandIn, call, turn
from tests.views.helpers import write_steps

STEPS = 100
SET_UP = "%load_ext agentnb\n%agent use long"
# Each resolves to the milliseconds until the frame after the one in which the page has changed.
PAINTED = """
const painted = (began, isDone) => new Promise((resolve, reject) => {
    setTimeout(reject, 30000, new Error("The page did not change."));
    const look = () => requestAnimationFrame(isDone() ? () => resolve(performance.now() - began) : look);
    look();
});
const cell = () => jupyterapp.shell.currentWidget.content.widgets[1].node;"""
RUN_CELL = f"""async () => {{ {PAINTED}
    const old = cell().querySelector(".anb-widget"), began = performance.now();
    jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    jupyterapp.commands.execute("notebook:run-cell");
    return painted(began, () => ![old, null].includes(cell().querySelector(".anb-widget")));
}}"""
SELECT = f"""async nth => {{ {PAINTED}
    const row = [...cell().querySelectorAll("tr[data-operation]")].at(-nth), began = performance.now();
    row.click();
    return painted(began, () => cell().querySelector(".detail").dataset.shows.includes(` ${{row.dataset.value}} `));
}}"""
SEARCH = f"""async ([words, found]) => {{ {PAINTED}
    const input = cell().querySelector("[name=search]"), began = performance.now();
    input.value = words;
    input.dispatchEvent(new Event("input", {{bubbles: true}}));
    return painted(began, () => cell().querySelector(".anb-widget .head").textContent.includes(found));
}}"""
TICK = f"""async nth => {{ {PAINTED}
    const total = () => cell().querySelector(".anb-widget .head").textContent, before = total();
    const began = performance.now();
    cell().querySelectorAll("[type=checkbox]")[nth].click();
    return painted(began, () => total() != before);
}}"""


def processor_ms(lab):
    return 1000 * sum(sum(kernel.cpu_times()[:2]) for kernel in psutil.Process(lab.server.pid).children())


def long_session(folder):
    with nb.Log(folder / ".agentnb" / "log.duckdb") as log:
        for run in range(100):
            write_steps(log.session("long"), 250, f"run_{run}")
        print(f"A session of {len(log['long']):,} events")
    with jupyterlab(folder) as lab:
        received = []
        lab.page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: received.append(len(frame))))
        lab.start(cells=[SET_UP, "%agent timeline"])
        lab.command("notebook:run-cell")
        paints, sizes = [], []
        for _ in range(8):
            lab.page.wait_for_timeout(700)
            received.clear()
            paints.append(lab.page.evaluate(RUN_CELL))
            sizes.append(sum(received))
        print(f"  paint: {statistics.median(paints[1:]):.0f} ms; the first in a page: {paints[0]:.0f} ms")
        lab.restart_kernel()
        lab.run(SET_UP)
        lab.page.wait_for_timeout(4000)  # the extension loads the SDK in the background
        print(f"  the first paint in a new kernel: {lab.page.evaluate(RUN_CELL):.0f} ms")
        print(f"  sent: {statistics.median(sizes[1:]) / 1000:.0f} kB; the first in a page: {sizes[0] / 1000:.0f} kB")
        worked = processor_ms(lab)
        selections = [lab.page.evaluate(SELECT, nth) for nth in range(2, 22)]
        print(f"  the kernel's processor time for a selection: {(processor_ms(lab) - worked) / len(selections):.0f} ms")
        print(f"  selection: {statistics.median(selections):.0f} ms; slowest: {max(selections):.0f} ms")
        search_and_tick(lab)


def search_and_tick(lab):
    def searched(words, found):
        lab.page.evaluate(RUN_CELL)  # a new widget, which has read nothing
        lab.page.wait_for_timeout(300)
        return timed(SEARCH, [words, found])

    def timed(script, argument):
        worked = processor_ms(lab)
        return lab.page.evaluate(script, argument), processor_ms(lab) - worked

    def report(what, measured):
        times, worked = zip(*measured, strict=True)
        median, kernel = statistics.median(times), statistics.median(worked)
        print(f"  {what}: {median:.0f} ms; slowest: {max(times):.0f} ms; the kernel's processor time: {kernel:.0f} ms")

    for words, found in {"count(77)": "· 100 found", "birds": "at most 25,100 found"}.items():
        report(f"first search for {words!r}", [searched(words, found) for _ in range(5)])
    lab.edit(1, "%agent context")
    print(f"  the context editor opens in {lab.page.evaluate(RUN_CELL) / 1000:.1f} s")
    for page in ("last", "first"):
        report(f"a tick on its {page} page", [timed(TICK, nth) for nth in range(2, 22, 2)])
        if page == "last":
            lab.page.get_by_role("button", name="First").click()
            lab.page.get_by_text("Items 1–100 of").wait_for()


def in_a_cell(folder):
    def timed(code):
        api.script(*[call("work", n=n) for n in range(STEPS)], "Done.")
        began, served = time.perf_counter(), api.seconds
        kernel.run(code)
        return (time.perf_counter() - began - (api.seconds - served)) / STEPS * 1000

    with StandIn() as api:
        kernel = Kernel(folder, api.env)
        try:
            kernel.run("def work(n: int) -> str:\n    'Work.'\n    return 'x' * 1000")
            kernel.run("agent = nb.Agent(tools=[work], sandbox=False, max_steps=None, budget=None)")
            python, magic = "nb.Log().session('p{}').run('Go', agent);", "%%agent -a agent -s m{}\nGo"
            rounds = [(timed(python.format(n)), timed(magic.format(n))) for n in range(6)][1:]
            plain, live = map(statistics.median, zip(*rounds, strict=True))
            print(f"A step: {plain:.1f} ms through Python, {live:.1f} ms through %%agent ({live / plain:.2f} times)")
            api.script(turn("word " * 6000, pace=0.001))
            began = time.perf_counter()
            updates = kernel.run("%%agent -a agent -s stream\nGo").updates
            seconds = time.perf_counter() - began
            sent = len(json.dumps(updates)) / 1000
            print(f"A fast stream: {len(updates) / seconds:.1f} updates a second over {seconds:.1f} s, {sent:.0f} kB")
        finally:
            kernel.stop()


if __name__ == "__main__":
    for measure in (long_session, in_a_cell):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
        print(f"  load average: {os.getloadavg()[0]:.1f}")
