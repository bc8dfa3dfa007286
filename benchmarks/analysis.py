"""How fast the recipes answer: python -m benchmarks.analysis"""

import random
import statistics
import tempfile
import time
from pathlib import Path

import agentnb as nb
from agentnb import events as ev
from agentnb.analysis.summary import RECIPES
from agentnb.store.sessions import NewSession

PARTING = """
SELECT min(position) AS position FROM history(?) AS a FULL JOIN history(?) AS b USING (position)
WHERE a.session_id IS DISTINCT FROM b.session_id
"""


def run_of(chance, session_id):
    """100 events: 24 steps with a call each, and a last one."""
    bodies, model = [ev.RunStarted("A question.")], chance.choice(["small", "medium", "large"])
    for step in range(1, 26):
        usage = {"input_tokens": 50, "output_tokens": 80, "cache_read_tokens": 900 * step, "cache_write_tokens": 100}
        name, asked = f"tool_{chance.randrange(12)}", {"query": f"{chance.random()}"}
        use = [{"type": "tool_use", "id": f"toolu_{step}", "name": name, "input": asked}] * (step < 25)
        bodies.append(ev.StepStarted(step, model, 32_000, 1000))
        bodies.append(ev.StepCompleted(step, len(bodies) - 1, use, "tool_use", usage, 0.01, 300, 900))
        if use:
            head = (f"call_{chance.getrandbits(64):016x}", step, 0, name)
            output = chance.randbytes(2500 if chance.random() < 0.01 else 100).hex()
            closing = ev.ToolFailed if chance.random() < 0.05 else ev.ToolCompleted
            bodies += [ev.ToolStarted(*head, asked), closing(*head, output, 1000 * chance.random())]
    bodies.append(ev.RunCompleted("An answer.", 30_000))
    return [
        ev.Event(session_id, n, ev.KINDS[type(body)], f"run_{session_id}", 1.7e9 + n, chance.getrandbits(63), body)
        for n, body in enumerate(bodies)
    ]


def recipes():
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch, nb.Log(Path(scratch, "log.duckdb")) as log:
        for _ in range(10):
            ids = [f"ses_{chance.getrandbits(64):016x}" for _ in range(1000)]
            log._store.sessions.create_many([NewSession(session_id) for session_id in ids])
            log._store.append_many([event for session_id in ids for event in run_of(chance, session_id)])
        branches = [ids[0], log[ids[0]].fork(50).id]
        print(f"{log.sql('SELECT count(*) FROM events').iloc[0, 0]:,} events")
        for name, query in (RECIPES | {"parting": PARTING}).items():
            times = []
            for _ in range(7):
                log.close()  # as after a pause between cells
                began, cpu = time.perf_counter(), time.process_time()
                log.sql(query, branches if "?" in query else ())
                times.append((1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu)))
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"{name}: {wall:.0f} ms, {cpu:.0f} ms of CPU", flush=True)


if __name__ == "__main__":
    recipes()
