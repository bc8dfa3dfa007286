import asyncio
import time

import pytest

import agentnb as nb
from tests.helpers import (
    add,
    agent,
    assert_all_closed,
    blocks,
    interrupt_when,
    kinds,
    of_kind,
    results,
    script,
    text,
    wait_until,
)
from tests.standin import StandIn, call, cut_stream, hang_up, http_error, stream_error, think, turn

AT_ONCE = {"retry-after-ms": "1"}
CHAIN = ["claude-opus-5-6", "claude-sonnet-5-6"]


def test_what_the_model_can_work_around_goes_back_to_it(api, log, session):
    def lookup(city: str) -> str:
        raise nb.ToolError(f"No such city: {city}")

    api.script([call("lookup", city="Oz"), call("add", a="x"), call("nothing"), call("add", a=1, b=2, c=3)], "ok")
    assert session.run("go", agent(lookup, add)).status == "completed"
    wrong_city, wrong_type, wrong_tool, extra = results(api.requests[1])
    assert wrong_city == "No such city: Oz"
    assert "a: Input should be a valid integer" in wrong_type and "b: Field required" in wrong_type
    assert "recall, lookup, add" in wrong_tool
    assert "c: Extra inputs" in extra
    assert all(block["is_error"] for block in blocks(api.requests[1]["messages"], "tool_result"))
    assert list(log.sql("select status from tool_calls").status) == ["failed"] * 4


def test_a_fault_in_a_tool_fails_the_run_and_the_fixed_tool_is_called_again(api, log, session):
    calls = []

    def count() -> int:
        calls.append(1)
        return len(calls)

    def divide(by: int) -> float:
        return 1 / by

    api.script([call("count"), call("divide", by=0)], "ok")
    with pytest.raises(ZeroDivisionError) as raised:
        session.run("go", agent(count, divide))
    assert raised.traceback[-1].name == "divide"
    failed = session.last_run
    assert (failed.status, failed.error) == ("failed", "ZeroDivisionError: division by zero")
    assert "return 1 / by" in of_kind(session, "tool_failed")[0].payload["error"]

    fixed = session.wake(agent(count, nb.tool(lambda by: "infinity", name="divide")))
    assert (fixed.id, fixed.status, calls) == (failed.id, "completed", [1])
    assert results(api.requests[1]) == ["1", "infinity"]
    assert_all_closed(log)


def test_a_new_prompt_after_a_fault_shows_the_model_the_error(api, log, session):
    api.script([call("boom"), call("boom")], "ok")
    broken = agent(nb.tool(lambda: [][0], name="boom", parallel=False))
    with pytest.raises(IndexError):
        session.run("go", broken)
    session.run("never mind", broken)
    first, second = results(api.requests[1])
    assert "IndexError" in first and "not run" in second
    assert list(log.sql("select status from runs").status) == ["failed", "completed"]


@pytest.mark.parametrize("fault", [*(http_error(s, headers=AT_ONCE) for s in (402, 408, 429, 500, 529)), hang_up()])
def test_a_passing_fault_is_retried_or_failed_over(api, log, session, fault):
    api.script(fault, "ok")
    assert session.run("go", agent(model=CHAIN)).text == "ok"
    assert len(of_kind(session, "step_failed")) == 1 and not of_kind(session, "run_failed")
    assert_all_closed(log)


def test_failover_goes_on_from_the_failed_step_under_one_run(api, log, session):
    calls = []
    api.script([think("t"), call("mark")], *[http_error(529, headers=AT_ONCE)] * 3, call("mark"), "ok")
    run = session.run("go", agent(nb.tool(lambda: calls.append(1), name="mark"), model=CHAIN))
    assert (run.text, len(calls)) == ("ok", 2)
    assert [request["model"] for request in api.requests] == [CHAIN[0]] * 4 + [CHAIN[1]] * 2
    assert {event.run_id for event in session} == {run.id}
    assert [event.payload["to_model"] for event in of_kind(session, "failed_over")] == [CHAIN[1]]
    assert list(log.sql("select step from steps order by position").step) == [1, 2, 2, 2, 2, 3]


def test_a_spent_chain_fails_the_run_once(api, session):
    api.respond = lambda body: http_error(503, headers=AT_ONCE)
    with pytest.raises(nb.ModelUnavailable):
        session.run("go", agent(model=CHAIN, retries=1))
    assert [kind for kind in kinds(session) if "fail" in kind] == [
        *["step_failed", "step_failed", "failed_over", "step_failed", "step_failed", "run_failed"]
    ]
    api.script("back")
    assert session.wake(agent(model=CHAIN)).text == "back"


def test_a_long_wait_is_not_sat_out_when_there_is_another_model(api, session):
    api.script(http_error(429, headers={"retry-after": "86400"}), "ok")
    assert session.run("go", agent(model=CHAIN)).text == "ok"
    assert [request["model"] for request in api.requests] == CHAIN


@pytest.mark.parametrize("chain", [["claude-sonnet-5-6", "openai:gpt-5.4"], ["openai:gpt-5.4", "claude-sonnet-5-6"]])
def test_a_conversation_moves_between_providers_and_back(api, session, chain):
    api.script([think("t"), call("add", a=1, b=2)], http_error(500), [think("u"), call("add", a=3, b=4)], "ok", "back")
    assert session.run("go", agent(add, model=chain, retries=0)).text == "ok"
    assert session.run("more", agent(add, model=chain)).text == "back"
    assert ["input" in request for request in api.requests] == [
        name.startswith("openai") for name in (chain[0], chain[0], chain[1], chain[1], chain[0])
    ]


def test_a_refused_request_is_neither_retried_nor_failed_over(api, session):
    api.script(http_error(401, "bad key"))
    with pytest.raises(nb.ModelError, match="bad key"):
        session.run("go", agent(model=CHAIN))
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    "fault", [stream_error(), cut_stream(), cut_stream(broken=True), cut_stream(call("add", a=1, b=234))]
)
def test_a_broken_stream_is_no_answer_and_no_failover(api, log, session, fault):
    api.script(fault, "whole")
    with pytest.raises(nb.StreamError):
        session.run("go", agent(add, model=CHAIN))
    assert kinds(session) == ["run_started", "step_started", "step_failed", "run_failed"]
    assert session.last_run.text == ""
    assert session.wake(agent(add, model=CHAIN)).text == "whole"
    assert api.requests[0] == api.requests[1]


def test_thinking_that_the_provider_rejects_is_dropped(api, session):
    rejected = http_error(400, "messages.1.content.0: thinking block is bound to a different conversation")
    api.script([think("t"), call("add", a=1, b=1)], rejected, "ok")
    assert session.run("go", agent(add)).text == "ok"
    assert [len(blocks(request["messages"], "thinking")) for request in api.requests] == [0, 1, 0]


class TestInterrupt:
    @pytest.mark.parametrize("calls", [1, 3])
    @pytest.mark.parametrize("how", ["spin", "sleep", "await"])
    def test_in_tools(self, api, log, session, calls, how):
        entered = []

        async def waiting() -> None:
            entered.append(1)
            await asyncio.sleep(100)

        def stuck() -> None:
            entered.append(1)
            while how == "spin":
                pass
            time.sleep(100)

        stuck = nb.tool(waiting if how == "await" else stuck, name="stuck")

        api.script([call("stuck")] * calls, "ok")
        interrupt_when(lambda: len(entered) == calls)
        with pytest.raises(KeyboardInterrupt):
            session.run("go", agent(stuck))
        assert session.last_run.reason == "interrupt"
        assert_all_closed(log)
        assert session.wake(agent(stuck)).text == "ok"
        assert len(entered) == calls and all("interrupted" in result for result in results(api.requests[-1]))

    @pytest.mark.parametrize("slow", [turn("late", delay=100), http_error(429, headers={"retry-after": "100"})])
    def test_in_a_model_call_or_a_retry_wait(self, api, log, session, slow):
        api.script(slow, "ok")
        interrupt_when(lambda: api.requests and (hasattr(slow, "delay") or of_kind(session, "step_failed")))
        with pytest.raises(KeyboardInterrupt):
            session.run("go", agent())
        assert kinds(session)[-2:] == ["step_failed", "run_paused"]
        assert (session[-2].payload["retry_in"] or 0) <= 30
        assert session.wake(agent()).text == "ok"
        assert_all_closed(log)


class TestKilled:
    def test_in_a_model_call_the_step_is_sent_again(self, api, log, session, tmp_path):
        api.script(turn("late", delay=100), "ok")
        process = script("log.session('main').run('go', nb.Agent(sandbox=False))", tmp_path)
        wait_until(lambda: api.requests)
        assert session.last_run.status == log.sql("select status from runs").status[0] == "running"
        process.kill()
        process.wait()
        assert session.last_run.status == log.sql("select status from runs").status[0] == "paused"
        assert session.wake().text == "ok"
        assert api.requests[0] == api.requests[1]
        assert_all_closed(log)

    def test_among_three_calls_only_the_safe_open_one_runs_again(self, api, log, session, tmp_path):
        api.script([call("quick"), call("safe"), call("unsafe")], "ok")
        process = script(
            """
            def tool(name, seconds, **options):
                return nb.tool(lambda: time.sleep(seconds) or "first time", name=name, **options)
            tools = [tool("quick", 0), tool("safe", 100, idempotent=True), tool("unsafe", 100)]
            log.session("main").run("go", nb.Agent(tools=tools, sandbox=False))
            """,
            tmp_path,
        )
        wait_until(lambda: len(session) == 7)
        tools = [nb.tool(lambda: "again", name=name, idempotent=name == "safe") for name in ("quick", "safe", "unsafe")]

        for intrusion in (session.wake, lambda agent: session.run("other", agent), lambda agent: session.rewind(0)):
            with pytest.raises(nb.SessionBusy):
                intrusion(agent(*tools))
        assert (len(session), len(api.requests)) == (7, 1)

        process.kill()
        process.wait()
        assert session.wake(agent(*tools)).text == "ok"
        quick, safe, unsafe = results(api.requests[1])
        assert (quick, safe) == ("first time", "again") and "unknown" in unsafe
        assert_all_closed(log)

    def test_and_followed_by_a_new_prompt(self, api, log, session, tmp_path):
        api.script(call("die"), "ok")
        die = "nb.tool(lambda: os.kill(os.getpid(), signal.SIGKILL), name='die')"
        script(f"log.session('main').run('go', nb.Agent(tools=[{die}], sandbox=False))", tmp_path).wait()
        assert session.run("other", agent()).text == "ok"
        assert "unknown" in text(api.requests[1])
        assert [run.reason for run in session.runs] == ["superseded", None]
        assert_all_closed(log)


def test_a_proxy_that_is_set_after_the_first_request_is_used(api, session, monkeypatch):
    api.script("Direct.")
    keeps_its_model = agent(model=nb.Claude())
    assert session.run("One.", keeps_its_model).text == "Direct."
    with StandIn() as proxy:
        proxy.script("Through the proxy.")
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert session.run("Two.", keeps_its_model).text == "Through the proxy."
