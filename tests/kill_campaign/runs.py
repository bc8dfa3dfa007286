"""Each job makes parallel calls, runs a child, uses the sandbox, and is then forked and finished a second time."""

import random
import time
from collections import Counter
from pathlib import Path

import agentnb as nb
from tests.helpers import assert_all_closed, prompt_of, results
from tests.kill_campaign.workers import workers
from tests.standin import StandIn, call, think, turn

ADD_ONE = "n = globals().get('n', 0) + 1; open('count', 'a').write('x'); print(n, len(open('count').read()))"


def respond(body):
    step = sum(message["role"] == "assistant" for message in body["messages"])
    if prompt_of(body) == "child":
        return [[think("Child."), call("act")], "child done"][step]
    turns = [
        [think("Start."), call("act"), call("look"), call("act")],
        call("helper", prompt="child"),
        [call("python", code=ADD_ONE), call("act")],
        [think("Retry."), call("python", code=ADD_ONE)],
        call("act"),
    ]
    return (
        turn(*turns[step] if isinstance(turns[step], list) else [turns[step]], pace=0.001)
        if step < 5
        else results(body)[-2]
    )


def note(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")


def work(first_job, last_job):
    def act(this: nb.ToolCall) -> str:
        note("acted", this.id)
        this.state.setdefault("acted", []).append(this.id)
        time.sleep(0.01)
        return "acted"

    @nb.tool(idempotent=True)
    def look(this: nb.ToolCall) -> str:
        note("timeline", f"entered {this.id}")
        time.sleep(0.01)
        return "looked"

    def acknowledge(event):
        note("acknowledged", f"{event.session_id} {event.position} {event.id}")
        if event.kind == "tool_completed":
            note("timeline", f"finished {event.body.tool_call_id}")

    log = nb.Log("log.duckdb")
    log.subscribe(acknowledge)
    agent = nb.Agent(tools=[act, look, nb.Agent(name="helper", tools=[act], sandbox=False)])
    for job in range(first_job, last_job):
        session = log.session(f"job {job}")
        session.run("top", agent, key="only")
        if f"fork {job}" not in log:
            session.fork(random.Random(job).randrange(1, len(session)), name=f"fork {job}")
        log[f"fork {job}"].wake(agent)
        note("done", job)


def load():
    import anthropic  # noqa: F401
    import docstring_parser  # noqa: F401

    import agentnb.api.log
    import agentnb.models
    import agentnb.sandbox.local.box

    agentnb.Claude.warm_up()


def lines_of(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def wait_for_events(folder, count):
    """Counting events rather than seconds spreads the kills over the work on any machine."""
    wanted, deadline = len(lines_of(folder / "acknowledged")) + count, time.monotonic() + 60
    while len(lines_of(folder / "acknowledged")) < wanted and time.monotonic() < deadline:
        time.sleep(0.002)


def check_acknowledged(log, folder):
    stored = {f"{e.session_id} {e.position} {e.id}" for session in log.sessions(limit=10**6).items for e in session}
    acknowledged = lines_of(folder / "acknowledged")
    assert set(acknowledged) <= stored, "an acknowledged event was lost"
    assert log.sql("select session_id from events group by session_id, position having count(*) > 1").empty
    return len(acknowledged)


def campaign(kills, folder, seed=0):
    rng = random.Random(seed)
    with StandIn() as api, workers(__name__, folder, api.env) as start_worker:
        api.respond, api.keep_requests = respond, False

        def start(more_jobs):
            job = len(lines_of(folder / "done"))
            return start_worker(job, job + more_jobs)

        for _ in range(kills):
            with start(1000):
                wait_for_events(folder, rng.randrange(16))
                time.sleep(rng.expovariate(1 / 0.02))
        with start(1) as worker:
            worker.wait_for("finished")
        assert api.refused == []
    return check(folder)


def check(folder):
    log = nb.Log(folder / "log.duckdb")
    acknowledged = check_acknowledged(log, folder)
    assert max(Counter(lines_of(folder / "acted")).values()) == 1, "a call with side effects ran twice"
    finished = set()
    for what, call_id in map(str.split, lines_of(folder / "timeline")):
        assert call_id not in finished, "a finished call ran again"
        finished |= {call_id} if what == "finished" else set()
    runs = log.sql("select status, text from runs where prompt = 'top'")
    assert set(runs.status) == {"completed"}
    assert {text.strip() for text in runs.text} == {"2 2"}, "the sandbox's state did not follow the log"
    for session in log.sessions(limit=10**6).items:
        acts = [e.body.tool_call_id for e in session if e.kind == "tool_completed" and e.body.name == "act"]
        assert session.state.get("acted", []) == acts, "the session's state did not follow the log"
    assert_all_closed(log)
    return {"acknowledged events": acknowledged, "runs": len(runs)}
