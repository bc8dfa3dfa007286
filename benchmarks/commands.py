"""Every command and public method at three sizes: `python -m benchmarks.commands [--write] [WORD…]`.

Words choose the cases that contain them.
"""

import asyncio
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import agentnb as nb
from agentnb.notebook.commands import COMMANDS
from benchmarks.peers.tables import figure, publish, table

STEPS, REPEATS = (20, 200, 2000), 3
SLOWEST = 15  # the manual has only these, and those that are flagged
WORDS = ["revenue", "fell", "in", "Zürich", "東京", '"quoted"', "3.14", "<b>", "line\n", "`code`", "the", "🐧"]
# How many times longer a case may take on ten times the events, with room for noise.
FLAT, LINEAR = 3, 15
NOTICEABLE_MS = 10


class Case(NamedTuple):
    code: str
    growth: int = LINEAR
    setup: str = ""


PAUSED = "model.plan(lookup_call(), lookup_call()); session.run('More.', agent, steps=1)"
WAITING = "model.plan(call('send')); waiting = session.run('Send.', agent).approvals[0]['tool_call_id']"
DROPPED = "session.drop(f'{middle}:{middle + 9}')"
EXPORTED = "for line in ['replay off', f'use {new}', 'ask -a agent More.', f'export {new}.duckdb']: magic(line)"
# A summary is a child of the last run, and holds the whole history. Other cases must not find one on the base's.
OWN_RUN = "session.run('More.', agent)"
LAST = "run = session.last_run"
RUN_FIELDS = """status text output reason error failure approvals ms usage cost children total_usage total_cost trace()
    scores steps ended_at missing_tools transcript()"""
# Their time is that of the runs or the code that they try, so they have benchmarks of their own.
TIMED_APART = ("session.bisect", "session.ablate", "%agent bisect", "%agent ablate", "%agent fix", "%agent record")

# Those that look at the whole log come first, before the other cases fill it with forks.
CASES = [
    Case("log.sql('select name, median(ms) from tool_calls group by all')"),
    Case("log.sql('select * from runs')"),
    Case("log.summary()"),
    Case("log.sessions()"),
    Case("log.notes()", FLAT),
    Case("log.gc(dry_run=True)"),
    *(Case(f"log.export(new + '.{kind}', 'base')") for kind in ("duckdb", "html", "parquet")),
    Case("%agent export {new}.duckdb"),
    Case("%agent sql select * from steps"),
    Case("%agent summary"),
    Case("%agent sessions"),
    Case("%agent tree"),
    Case("%agent gc"),
    Case("%agent forget {new}"),
    Case("log.forget(new, confirm=True)", setup="session.emit('note')"),
    Case("log.session(new + '-other')", FLAT),
    Case("log.run(run.id)", FLAT, LAST),
    Case("log.subscribe(print)()", FLAT),
    Case("log.path", FLAT),
    Case("log.close()", FLAT, "session.emit('note')"),
    Case("log.map(['One.', 'Two.', 'Three.'], agent=agent, name=new + '-job')", FLAT),
    Case("log.submit(pool, 'One.', agent).result()", FLAT),
    *(Case(code, FLAT) for code in ("len(session)", "session.id", "session.name", "session[middle]")),
    Case("session[:]"),
    Case("session.emit('note', {'text': 'Seen.'})", FLAT),
    Case("session.fork(middle)", FLAT),
    Case("session.rewind(middle)", FLAT),
    Case("session.last_run", FLAT),
    Case("session.runs"),
    Case("session.run('More.', agent)"),
    Case("session.run('More.', agent, key='k')", FLAT, "session.run('More.', agent, key='k')"),
    Case("asyncio.run(session.arun('More.', agent))"),
    Case("session.step(agent)", setup=PAUSED),
    Case("session.wake(agent)", setup=PAUSED),
    Case("asyncio.run(session.awake(agent))", setup=PAUSED),
    Case("session.approve(waiting, agent)", setup=WAITING),
    Case("session.deny(waiting, 'No.', agent)", setup=WAITING),
    Case("session.retry(agent=agent)"),
    Case("session.context()"),
    Case("session.transcript()"),
    Case("session.state"),
    Case("run.state", setup=LAST),
    Case("with log.record(new + '-recorded'): pass", FLAT),
    Case("session.preview()"),
    Case("session.request(step)"),
    Case("session.output(result)", FLAT),
    *(Case(f"session.{edit}(ranges)") for edit in ("slice", "drop", "restore", "pin", "unpin")),
    Case("session.edit(result, 'Nothing.')"),
    Case("session.compact(agent)", setup=OWN_RUN),
    Case("session.undo()", setup=DROPPED),
    Case("session.code()"),
    Case("session.pull('total')", FLAT),
    Case("session.check(agent)"),
    Case("display(session)"),
    Case("display(run)", FLAT, LAST),
    *(Case(f"run.{field}", FLAT, LAST) for field in RUN_FIELDS.split()),
    Case("run.read_as(None)", FLAT, LAST),
    Case("run.among(log._store, run.events, run.events[0])", FLAT, LAST),
    *(Case(f"%agent {command}", FLAT) for command in ("help", "status", "new", "use base", "pull total")),
    Case("%agent fork {new}-fork --at {middle}", FLAT),
    Case("%agent rewind {middle}", FLAT),
    Case("%agent ask -a agent More."),
    Case("%agent step -a agent", setup=PAUSED),
    Case("%agent resume -a agent", setup=PAUSED),
    Case("%agent approve {waiting} -a agent", setup=WAITING),
    Case("%agent deny {waiting} -a agent No.", setup=WAITING),
    Case("%agent retry -a agent"),
    *(Case(f"%agent {command}") for command in ("context", "timeline", "code", "check -a agent")),
    Case("%agent compact -a agent", setup=OWN_RUN),
    *(Case(f"%agent {edit} {{ranges}}") for edit in ("slice", "drop", "restore", "pin", "unpin")),
    Case("%agent edit {result} Nothing."),
    Case("%agent undo", setup=DROPPED),
    Case("%agent diff base {new}", setup=PAUSED),
    Case("log.import_(new + '.json')", setup="write_messages(new)"),
    Case("%agent import {new}.json", setup="write_messages(new)"),
    Case("%agent replay {new}.duckdb", setup=EXPORTED),
]


class PlannedModel:
    """Unlike `ScriptedModel`, it never reads the history, so none of the growth is its own."""

    name, context_window, max_tokens, output_limit = "planned", 1_000_000, 32_000, 128_000

    def __init__(self):
        self.settings, self.turns = {}, deque()

    def plan(self, *turns):
        self.turns = deque(turn if isinstance(turn, list) else [turn] for turn in turns)

    def check(self, tools):
        pass

    def complete(self, request, on_delta):
        if not self.turns:
            return nb.Reply([{"type": "text", "text": f"**Done.** {prose(0, 40)}"}], "end_turn", cost=0.0)
        calls = [block | {"id": f"toolu_{os.urandom(8).hex()}"} for block in self.turns.popleft()]
        return nb.Reply(calls, "tool_use", cost=0.0)


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def lookup(seed: int, words: int) -> str:
    """Look something up."""
    if seed % 17 == 0:
        raise nb.ToolError("No such record.")
    return prose(seed, words)


@nb.tool(approve=True)
def send() -> str:
    """Send it."""
    return "Sent."


def filled(steps):
    """The names that cases use. The session has runs of many lengths, parallel and failed calls, and children."""
    rng, call, model, log = random.Random(steps), nb.ScriptedModel.call, PlannedModel(), nb.Log()
    agent = nb.Agent(model, tools=[lookup, send, nb.Agent(PlannedModel(), name="critic")], max_steps=None)
    base = log.session("base")

    def lookup_call():
        return call("lookup", seed=rng.randrange(10**6), words=int(rng.lognormvariate(4, 1)))

    def some_turn():
        if rng.random() < 0.02:
            return call("critic", prompt="Is this right?")
        return [lookup_call() for _ in range(rng.choice([1, 1, 1, 3]))]

    def write_messages(name):
        opening = [{"role": "user", "content": name}, {"role": "assistant", "content": "Go on."}]
        Path(f"{name}.json").write_text(json.dumps(opening + base.context()))

    left = steps - 4
    while left > 0:
        length = min(left, rng.randint(2, 20))
        model.plan(*(some_turn() for _ in range(length - 1)))
        base.run(prose(left, 20), agent)
        left -= length
    model.plan(lookup_call(), call("python", code="total = sum(range(100))"), call("critic", prompt="And this?"))
    base.run("Add it up.", agent)
    events = base[:]
    middle = len(events) // 2
    step, result = (
        next(e.position for e in events[middle:] if e.kind == k) for k in ("step_started", "tool_completed")
    )
    ranges = ",".join(f"{start}:{start + 8}" for start in range(4, len(events) - 8, 40))
    return locals() | {"asyncio": asyncio, "pool": ThreadPoolExecutor(1)}


def run_cell(shell, code):
    with capture_output():
        shell.run_cell(code, cell_id=os.urandom(8).hex()).raise_error()


def timed(shell, case):
    """On a new fork each time, so that no case sees what another did."""
    names = shell.user_ns
    names["new"] = new = f"fork-{os.urandom(4).hex()}"
    names["session"] = names["base"].fork(name=new)
    names["model"].plan()
    exec(case.setup, names)
    if case.code.startswith("%"):
        run_cell(shell, f"%agent use {new}")
        began = time.perf_counter()
        run_cell(shell, case.code.format_map(names))
    else:
        code = compile(case.code, "<case>", "exec")
        with capture_output():
            began = time.perf_counter()
            exec(code, names)
    return (time.perf_counter() - began) * 1000


def measure(steps, cases):
    """The number of events, and each case's milliseconds or else its error."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        InteractiveShell.clear_instance()
        shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        run_cell(shell, "%load_ext agentnb")
        shell.user_ns.update(filled(steps), magic=lambda line: run_cell(shell, f"%agent {line}"))
        results = []
        for case in cases:
            try:
                results.append(median(timed(shell, case) for _ in range(REPEATS)))
            except Exception as error:
                results.append(error)
            print(f"{steps} steps, {case.code}: {results[-1]!s:.60}", file=sys.stderr)
        shell.user_ns["log"].close()
        return len(shell.user_ns["events"]), results


def untimed():
    classes = {"log": nb.Log, "session": nb.Session, "run": nb.Run}
    public = [f"{owner}.{name}" for owner, kind in classes.items() for name in vars(kind) if name[0] != "_"]
    public += [f"%agent {name}" for name in COMMANDS]
    codes = [*TIMED_APART, *(case.code for case in CASES)]
    return [name for name in public if not any(re.search(rf"{re.escape(name)}\b", code) for code in codes)]


def main():
    words = [word for word in sys.argv[1:] if word != "--write"]
    cases = [case for case in CASES if not words or any(word in case.code for word in words)]
    sizes, columns = zip(*(measure(steps, cases) for steps in STEPS), strict=True)
    rows, failures = [], []
    for case, *times in zip(cases, *columns, strict=True):
        if errors := [error for error in times if isinstance(error, Exception)]:
            failures.append(f"`{case.code}` failed: {errors[0]!r:.120}")
            continue
        growth = times[-1] / times[-2]
        flag = "**faster than the job**" if growth > case.growth and times[-1] > NOTICEABLE_MS else ""
        job = "flat" if case.growth == FLAT else "linear"
        rows.append((times[-1], [f"`{case.code}`", *map(figure, times), job, f"{growth:.1f} {flag}".strip()]))
    head = ["Case", *(f"ms, {size:,} events" for size in sizes), "Job", "Growth"]
    missing = [f"`{name}` has no case." for name in untimed()]
    ranked = [row for _, row in sorted(rows, reverse=True)]
    worst = [row for rank, row in enumerate(ranked) if rank < SLOWEST or "**" in row[-1]]
    print(table(head, [row for row in reversed(ranked) if row not in worst]), *failures, *missing, "", sep="\n\n")
    if failures or missing:
        sys.exit("The table would be incomplete.")
    publish("commands", table(head, worst))


if __name__ == "__main__":
    main()
