"""Two processes share one log, and are killed by turns. Their tools keep state, and their model takes a moment.

So the file is let go between appends, which go to the tail alone, while the other process moves that into the table.
"""

import json
import random
import time
from collections import Counter
from contextlib import ExitStack

import agentnb as nb
from agentnb.store.duckdb import database, tail
from tests.helpers import assert_all_closed
from tests.kill_campaign.runs import check_acknowledged, lines_of, note, wait_for_events
from tests.kill_campaign.workers import workers
from tests.store.helpers import call

STEPS = 12


def change(state, number):
    """Sets, splices and deletes. Some of its values are large enough to be stored apart."""
    chance, items = random.Random(number), state.setdefault("items", [])
    items.insert(chance.randint(0, len(items)), {"number": number})
    chance.choice(items)["seen"] = number
    if number % 3 == 0:
        del items[chance.randrange(len(items))]
    if state.pop("large", None) is None:
        state["large"] = chance.randbytes(3000).hex()


def load():
    import docstring_parser  # noqa: F401

    import agentnb.api.log  # noqa: F401


def work(side, last_job):
    def edit(this: nb.ToolCall, number: int) -> str:
        note("acted", this.id)
        seen = json.dumps(this.state, sort_keys=True)
        change(this.state, number)
        time.sleep(0.002)
        if number % 5 == 0:
            raise nb.ToolError("It failed after a change, which must not be kept.")
        return seen

    def turn(number):
        def slowly(request):
            time.sleep(0.01)
            return [call("edit", number=2 * number), call("edit", number=2 * number + 1)]

        return slowly

    def write_and_tell(*arguments):
        size = write_line(*arguments)
        note("unattached", side)
        return size

    database.LINGER_SECONDS, database.LONGEST_TAIL_BYTES = 0.002, 50_000
    write_line, database.write_line = tail.write_line, write_and_tell
    log = nb.Log("log.duckdb")
    log.subscribe(lambda event: note("acknowledged", f"{event.session_id} {event.position} {event.id}"))
    agent = nb.Agent(nb.ScriptedModel([*map(turn, range(STEPS)), "Done."]), tools=[edit], sandbox=False)
    for job in range(sum(line == side for line in lines_of("done")), last_job):
        assert log.session(f"{side} {job}").run("Go.", agent, state={"job": job}, key="only").status == "completed"
        note("done", side)


def campaign(kills, folder, seed=0):
    chance = random.Random(seed)
    with workers(__name__, folder) as start_left, workers(__name__, folder) as start_right, ExitStack() as ending:
        starts = {"left": start_left, "right": start_right}
        alive = {side: ending.enter_context(ExitStack()) for side in starts}
        for side, start in starts.items():
            alive[side].enter_context(start(side, 10**6))
        for _ in range(kills):
            wait_for_events(folder, chance.randrange(40))
            time.sleep(chance.expovariate(1 / 0.02))
            alive[side := chance.choice(list(starts))].close()
            alive[side].enter_context(starts[side](side, 10**6))
        ending.close()
        for side, start in starts.items():
            with start(side, lines_of(folder / "done").count(side) + 1) as worker:
                worker.wait_for("finished")
    return check(folder)


def check(folder):
    log = nb.Log(folder / "log.duckdb")
    acknowledged = check_acknowledged(log, folder)
    assert max(Counter(lines_of(folder / "acted")).values()) == 1, "a call ran twice"
    for session in log.sessions(limit=10**6).items:
        state, numbers = {"job": int(session.name.split()[1])}, {}
        for event in session:
            if event.kind == "tool_started":
                numbers[event.body.tool_call_id] = event.body.input["number"]
            elif event.kind == "tool_completed":
                assert json.loads(event.body.output) == state, "a call saw another state than the log gives"
                change(state, numbers[event.body.tool_call_id])
        assert session.state == state, "the state is not that of the calls that completed"
        assert session.last_run.status == "completed" and len(numbers) == 2 * STEPS
    assert_all_closed(log)
    return {"acknowledged events": acknowledged, "appends to the tail alone": len(lines_of(folder / "unattached"))}
