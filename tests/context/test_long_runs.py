import os
import re

import pytest
from PIL import Image

import agentnb as nb
from tests.helpers import agent, echo, of_kind, results, text
from tests.standin import call, think

STEPS = int(os.environ.get("RUN_STEPS", 500))


def page(number: int) -> str:
    return "The vault's code is 7-4-1." if number == 3 else f"Page {number} is dull. " * 60


def cache_share(usages):
    read = sum(usage["cache_read_input_tokens"] for usage in usages)
    return read / (read + sum(usage["input_tokens"] + usage["cache_creation_input_tokens"] for usage in usages))


@pytest.mark.timeout(400)
def test_a_run_of_several_windows_finds_a_fact_from_step_3(api, session):
    api.window, api.keep_requests = 100 * STEPS, False
    steps = iter(range(1, 9999))

    def respond(body):
        step = next(steps)
        if step < STEPS - 1:
            return [think("Next."), call("page", number=step)]
        if step == STEPS - 1:
            assert "7-4-1" not in text(body)
            return call("recall", query="code VAULT")
        return re.search(r"\d-\d-\d", results(body)[-1])[0]

    api.respond = respond
    model = nb.Claude(context_window=api.window, max_tokens=1000)
    run = session.run("Read on, then tell me the code.", agent(page, model=model, max_steps=None, budget=None))

    assert run.text == "7-4-1"
    assert not of_kind(run.events, "step_failed")
    assert 3 <= len(of_kind(run.events, "context_edited")) <= 20
    assert cache_share(api.usages) > 0.9 and cache_share(api.usages[:100]) > 0.9
    assert "Read on" in text(session.context()[0])


def test_a_window_smaller_than_the_model_says_is_met_by_trimming(api, session):
    api.window = 6000
    api.script(*(call("page", number=n) for n in range(40)), "done")
    assert session.run("Read.", agent(page)).text == "done"
    assert of_kind(session, "step_failed")


def test_a_pinned_result_is_never_trimmed(api, session):
    reader = agent(page, model=nb.Claude(context_window=8000, max_tokens=1000), max_steps=None)
    api.script(call("page", number=3), *(call("page", number=9) for _ in range(150)), "done")
    session.run("Read.", reader, steps=1)
    session.pin(4)
    session.wake(reader)
    assert "7-4-1" in results(api.requests[-1])[0] and "are left out here" in text(api.requests[-1])


def test_a_result_larger_than_the_window_is_bounded_whole_and_droppable(api, log, session):
    huge = "".join(f"line {n}\n" for n in range(300_000))
    api.window = 200_000
    api.script(
        call("dump"), call("recall", position=4, offset=len(huge) // 2), call("recall", query="line 123456"), "ok"
    )
    session.run("go", agent(nb.tool(lambda: huge, name="dump")))

    bounded, middle, found = results(api.requests[-1])
    assert len(bounded) < 31_000 and bounded.startswith("line 0\n") and bounded.endswith("line 299999\n")
    assert huge[len(huge) // 2 :][:1000] in middle and "line 123456" in found
    stored = {
        session[4].payload["output"],
        log.sql("select output from tool_calls where name = 'dump'").output[0],
        huge,
    }
    assert len(stored) == 1  # comparing the texts would take pytest minutes to explain
    session.drop(4)
    assert "line 299999" not in text(session.context())


def test_recall_reads_a_gap_and_only_its_own_session(api, log, session):
    api.script("other", call("echo", text="needle"), "done")
    log.session("elsewhere").run("haystack", agent())
    session.run("go", agent(echo))
    session.slice("0")
    asks = [{"position": 1, "stop": 7}, {"query": "haystack"}, {"position": 99}, {}]
    api.script([call("recall", **ask) for ask in asks], "ok")
    session.run("look", agent(echo))
    gap, nothing, out_of_range, neither = results(api.requests[-1])
    assert "[4] result of echo: needle" in gap and "Nothing" in nothing
    assert "Positions run from 0" in out_of_range and "Give a position" in neither


def test_a_repeated_image_and_its_forks_are_stored_once(api, log, session):
    noise = Image.frombytes("L", (300, 300), os.urandom(90_000))
    api.keep_requests = False
    api.script(*[call("look")] * 60, "done")
    looker = agent(nb.tool(lambda: noise, name="look"), max_steps=None, model=nb.Claude(context_window=30_000))
    session.run("go", looker)
    for _ in range(20):
        session.fork()
    log.close()
    assert log.path.stat().st_size < 12 * 90_000
