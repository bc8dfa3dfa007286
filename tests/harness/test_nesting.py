import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentnb as nb
from tests.helpers import (
    add,
    agent,
    asked,
    assert_all_closed,
    interrupt_when,
    of_kind,
    play,
    prompt_of,
    results,
    script,
    wait_until,
)
from tests.standin import call, cut_stream, hang_up, http_error, stream_error, turn


def test_a_child_records_its_parent_and_costs_roll_up(api, log, session):
    play(api, top=[call("critic", prompt="mid"), "A"], mid=[call("clerk", prompt="low"), "B"], low=["C"])
    run = session.run("top", agent(agent(agent(name="clerk"), name="critic")))

    [child] = run.children
    [grandchild] = child.children
    assert (child.parent_run_id, grandchild.parent_run_id) == (run.id, child.id)
    assert child.parent_tool_call_id == of_kind(session, "tool_started")[0].payload["tool_call_id"]
    assert results(api.requests[-1]) == ["B"]
    assert run.total_cost == pytest.approx(run.cost + child.cost + grandchild.cost)
    assert run.total_usage.output_tokens == sum(usage["output_tokens"] for usage in api.usages)
    assert len({run.session_id, child.session_id, grandchild.session_id}) == 3


def test_parallel_children_run_at_once_and_keep_their_own_ids(api, log, session):
    together = threading.Barrier(8, timeout=30)

    def respond(body):
        if prompt_of(body) == "top":
            return "done" if results(body) else [call("worker", prompt=f"job {n}") for n in range(8)]
        together.wait()
        return f"did {prompt_of(body)}"

    api.respond = respond
    session.run("top", agent(agent(name="worker")))
    pairs = log.sql(
        "select input ->> 'prompt' a, prompt b from tool_calls join runs on parent_tool_call_id = tool_call_id"
    )
    assert len(pairs) == 8 and (pairs.a == pairs.b).all()
    assert results(api.requests[-1]) == [f"did job {n}" for n in range(8)]


@pytest.mark.parametrize("way", ["agent.run", "session.run", "threads", "tasks", "blocking in async"])
def test_agents_run_from_a_hand_written_tool_know_their_call(api, log, session, way):
    async def twice(a: int) -> int:
        return 2 * a

    helper = agent(twice, name="helper")

    def plain(job: str, this: nb.ToolCall) -> str:
        assert nb.current_call() is this
        if way == "threads":
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda _: this.run(helper, job), range(2)))
        for n in range(2 if way != "threads" else 0):
            helper.run(job) if way != "session.run" else log.session(f"{job}{n}").run(job, helper)
        return this.id

    async def in_tasks(job: str, this: nb.ToolCall) -> str:
        if way == "blocking in async":
            return plain(job, this)
        await asyncio.gather(*(log.session(f"{job}{n}").arun(job, helper) for n in range(2)))
        return nb.current_call().id

    child = [call("twice", a=2), "4"]
    play(api, top=[[call("work", job="x"), call("work", job="y")], "done"], x=child, y=child)
    run = session.run("top", agent(nb.tool(in_tasks if way in ("tasks", "blocking in async") else plain, name="work")))
    x, y = results(api.requests[-1])
    assert sorted((c.prompt, c.parent_tool_call_id) for c in run.children) == [("x", x)] * 2 + [("y", y)] * 2
    api.script("alone")
    assert log.session("later").run("go", agent()).parent_run_id is None


def test_depth_is_limited(api, session):
    deep = agent(name="deep", max_steps=None)
    deep.tools.append(deep)
    api.respond = lambda body: results(body)[0] if results(body) else call("deep", prompt="down")
    assert "depth of at most 10" in session.run("go", deep, key="k").text


def test_a_limit_counts_children_and_resuming_goes_on_inside_the_child(api, log, session):
    play(api, top=[call("worker", prompt="job"), "done"], job=[*[call("add", a=1, b=1)] * 4, "did"])
    boss = agent(agent(add, name="worker"), max_steps=4)
    run = session.run("top", boss)
    assert (run.reason, run.children[0].reason, len(api.requests)) == ("max_steps", "max_steps", 4)
    done = session.wake(boss)
    assert (done.text, len(done.children), asked(api, "job"), asked(api, "top")) == ("done", 1, 5, 2)
    assert_all_closed(log)


def test_what_children_spent_before_a_pause_still_counts(api, session):
    play(api, top=[call("worker", prompt="job")] * 9, job=[call("add", a=1, b=1), "did"])
    boss = agent(agent(add, name="worker"), max_steps=4)
    session.run("top", boss, steps=1)
    assert (session.wake(boss).reason, len(api.requests)) == ("max_steps", 4)


def test_a_kill_inside_a_child_resumes_inside_it(api, log, session, tmp_path):
    play(api, top=[call("worker", prompt="job"), "done"], job=[call("add", a=1, b=1), turn("did", delay=100)])
    process = script(
        """
        worker = nb.Agent(name="worker", tools=[nb.tool(lambda a, b: a + b, name="add")], sandbox=False)
        log.session("main").run("top", nb.Agent(tools=[worker], sandbox=False))
        """,
        tmp_path,
    )
    wait_until(lambda: asked(api, "job") == 2)
    process.kill()
    process.wait()
    api.script("did")
    run = session.wake(agent(agent(add, name="worker")))
    assert (run.text, len(run.children), asked(api, "job")) == ("done", 1, 3)
    assert len(log.sql("from tool_calls where name = 'add'")) == 1
    assert_all_closed(log)


def test_an_interrupt_inside_parallel_children_resumes_inside_them(api, log, session):
    slow = [call("add", a=1, b=1), turn("late", delay=100)]
    play(api, top=[[call("worker", prompt="x"), call("worker", prompt="y")], "done"], x=slow, y=slow)
    boss = agent(agent(add, name="worker"))
    interrupt_when(lambda: len(api.requests) == 5)
    with pytest.raises(KeyboardInterrupt):
        session.run("top", boss)
    wait_until(lambda: [child.reason for child in session.last_run.children] == ["interrupt"] * 2)
    wait_until(lambda: not log._store.claims.live())
    api.script("did", "did")
    assert session.wake(boss).text == "done"
    assert len(log.sql("from tool_calls where name = 'add'")) == 2
    assert_all_closed(log)


def test_a_fork_forks_its_open_child(api, log, session):
    play(api, top=[call("worker", prompt="job"), "done"], job=[call("add", a=1, b=1), call("add", a=2, b=2), "did"])
    paused = session.run("top", agent(agent(add, name="worker"), max_steps=2))
    fork = session.fork(name="fork")
    boss = agent(agent(add, name="worker"))
    session.wake(boss)
    forked = fork.wake(boss)

    assert (forked.text, forked.continues_run_id) == ("done", paused.id)
    assert forked.children[0].continues_run_id == paused.children[0].id
    assert asked(api, "job") == 1 + 2 + 2
    assert_all_closed(log)


FAULTS = {
    "overloaded": http_error(529),
    "connection": hang_up(),
    "refused": http_error(400),
    "stream error": stream_error(),
    "cut stream": cut_stream(),
    "refusal": turn("no", stop_reason="refusal"),
    "tool error": call("fail", how="softly"),
    "tool fault": call("fail", how="hard"),
    "interrupt": call("fail", how="by interrupt"),
    "wrong arguments": call("fail"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_each_place_of_a_nested_run_leaves_everything_closed_once(api, log, fault):
    raised = []

    def fail(how: str) -> str:
        if raised:
            return "fixed"
        raised.append(how)
        raise {"softly": nb.ToolError, "hard": RuntimeError, "by interrupt": KeyboardInterrupt}[how](how)

    def respond(body):
        nonlocal countdown
        countdown -= 1
        below = {"top": "mid", "mid": "low"}.get(prompt_of(body))
        if countdown == 0:
            return FAULTS[fault]
        return [call(below, prompt=below), call("add", a=1, b=1)] if below and not results(body) else "done"

    api.respond = respond
    top = agent(add, fail, agent(add, fail, agent(fail, name="low", retries=0), name="mid", retries=0), retries=0)
    for place in range(1, 6):
        countdown, session = place, log.session(f"at {place}")
        raised.clear()
        try:
            run = session.run("top", top)
        except (nb.ModelError, RuntimeError, KeyboardInterrupt):
            assert len(of_kind(session, "run_failed")) == (fault != "interrupt")
            run = session.wake(top)
        assert run.status == "completed" and countdown <= 0
    assert_all_closed(log)


def test_a_child_that_was_fixed_is_asked_again(api, session):
    child = agent(name="child", system="Words.")
    boss = agent(nb.tool(lambda: int(child.run("count").text), name="count"))
    api.script(call("count"), "seven", "7", "done")
    with pytest.raises(ValueError, match="seven"):
        session.run("go", boss)
    child.system = "Digits."
    assert session.wake(boss).text == "done" and results(api.requests[-1]) == ["7"]
