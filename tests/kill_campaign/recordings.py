"""Records a loop on the bare SDK. After each kill it starts again from its prompt, and replays what the log has."""

import io
import random
import time
from contextlib import redirect_stderr

import agentnb as nb
from agentnb.recording import recorder
from tests.helpers import assert_all_closed, prompt_of
from tests.kill_campaign.runs import check_acknowledged, lines_of, note, wait_for_events
from tests.kill_campaign.workers import workers
from tests.standin import StandIn, call, turn

STEPS = 10
TOOLS = [{"name": "page", "input_schema": {"type": "object"}}]


def page(number):
    return f"Page {number}. " * 100 * number  # the later ones are stored apart


def load():
    import anthropic

    import agentnb.api.log  # noqa: F401

    anthropic.Anthropic().close()
    nb.Claude.warm_up()


def work(last_job):
    import anthropic

    def acknowledge(event):
        note("acknowledged", f"{event.session_id} {event.position} {event.id}")
        if event.kind == "step_completed":
            note("timeline", f"stored {event.body.content[0]['text']}")

    recorder.REST_SECONDS = 0.005  # so that many of the kills fall in a commit
    client, log = anthropic.Anthropic(), nb.Log("log.duckdb")
    log.subscribe(acknowledge)
    for job in range(len(lines_of("done")), last_job):
        messages = [{"role": "user", "content": [{"type": "text", "text": f"job{job}"}]}]
        with redirect_stderr(io.StringIO()), log.record(f"job{job}", replay=True):  # it reports at its end
            for number in range(STEPS + 1):
                reply = client.messages.create(model="claude-sonnet-5-6", max_tokens=99, tools=TOOLS, messages=messages)
                results = [
                    {"type": "tool_result", "tool_use_id": block.id, "content": page(number + 1)}
                    for block in reply.content[1:]
                ]
                content = [block.to_dict() for block in reply.content]
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        note("done", job)


def campaign(kills, folder, seed=0):
    def respond(body):
        step = len(body["messages"]) // 2
        note(folder / "timeline", f"asked {(text := f'{prompt_of(body)}/{step}')}")
        return turn(text, *([call("page")] if step < STEPS else []), delay=0.005)

    chance = random.Random(seed)
    with StandIn() as api, workers(__name__, folder, api.env) as start_worker:
        api.respond, api.keep_requests = respond, False
        for _ in range(kills):
            with start_worker(10**6):
                wait_for_events(folder, chance.randint(1, 24))
                time.sleep(chance.expovariate(1 / 0.02))
        with start_worker(len(lines_of(folder / "done")) + 1) as worker:
            worker.wait_for("finished")
        assert api.refused == []
    return check(folder)


def check(folder):
    log = nb.Log(folder / "log.duckdb")
    acknowledged, stored, asked = check_acknowledged(log, folder), set(), 0
    for what, reply in map(str.split, lines_of(folder / "timeline")):
        assert reply not in stored, "a reply that the log had was paid for again, or stored twice"
        stored |= {reply} if what == "stored" else set()
        asked += what == "asked"
    sessions = log.sessions(limit=10**6).items
    assert [session.name for session in sessions] == [f"job{job}" for job in range(len(lines_of(folder / "done")))]
    for session in sessions:
        replies = [event.body.content[0]["text"] for event in session if event.kind == "step_completed"]
        assert replies == [f"{session.name}/{step}" for step in range(STEPS + 1)], "a step is missing or doubled"
        outputs = [event.body.output for event in session if event.kind == "tool_completed"]
        assert outputs == [page(number + 1) for number in range(STEPS)], "a result is missing or doubled"
        assert session.last_run.status == "completed"
    assert_all_closed(log)
    return {"acknowledged events": acknowledged, "requests made again": asked - len(sessions) * (STEPS + 1)}
