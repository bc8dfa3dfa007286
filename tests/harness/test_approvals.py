import pytest

import agentnb as nb
from tests.helpers import add, agent, asked, assert_all_closed, play, results
from tests.standin import call


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @nb.tool(approve=True)
    def send(to: str) -> str:
        sent.append(to)
        return f"sent to {to}"

    return send


def waiting(run):
    return [request["tool_call_id"] for request in run.approvals]


def test_free_calls_run_and_the_gated_one_runs_once_when_approved(api, log, session, send, sent):
    api.script([call("add", a=1, b=1), call("add", a=2, b=2), call("send", to="ops")], "ok")
    run = session.run("go", agent(add, send))
    assert (run.reason, sent) == ("approval", [])
    assert [(r["name"], r["input"]) for r in run.approvals] == [("send", {"to": "ops"})]
    assert list(log.sql("select status from tool_calls order by name").status) == ["completed", "completed", "waiting"]

    length = len(session)
    assert session.wake(agent(add, nb.tool(send.function))).reason == "approval"
    assert len(session) == length

    assert session.approve(waiting(run)[0], agent(add, send)).text == "ok"
    assert (sent, results(api.requests[1])) == (["ops"], ["2", "4", "sent to ops"])
    with pytest.raises(nb.UsageError, match="Waiting: none"):
        session.approve(waiting(run)[0], agent(add, send))
    assert_all_closed(log)


def test_each_branch_has_its_own_decision(api, log, session, send, sent):
    api.respond = lambda body: results(body)[0] if results(body) else call("send", to="ops")
    [call_id] = waiting(session.run("go", agent(send)))
    before = len(session)
    assert session.approve(call_id, agent(send)).text == "sent to ops"

    assert session.fork(before).deny(call_id, "too late", agent(send)).text == "The user denied this call: too late"
    after_the_decision = session.fork(before + 1)
    assert after_the_decision.wake(agent(send)).reason == "approval"
    assert sent == ["ops"]


def test_a_decision_is_for_one_call(api, session, send, sent):
    api.script([call("send", to="a"), call("send", to="a")], call("send", to="a"), "ok")
    first, second = waiting(session.run("go", agent(send)))
    assert waiting(session.approve(second, agent(send))) == [first]
    [third] = waiting(session.deny(first, agent=agent(send)))
    assert third not in (first, second) and sent == ["a"]


@pytest.mark.parametrize(
    "rule",
    [
        lambda dollars: dollars > 9,
        lambda args: args["dollars"] > 9,
        lambda **a: a["dollars"] > 9,
        lambda *a: a[0]["dollars"] > 9,
    ],
)
def test_a_predicate_sees_the_validated_arguments(api, session, rule):
    @nb.tool(approve=rule)
    def pay(to: str, dollars: int = 100) -> str:
        return "paid"

    api.script([call("pay", to="a", dollars=1), call("pay", to="b", dollars="50"), call("pay", to="c")])
    assert [request["input"]["to"] for request in session.run("go", agent(pay)).approvals] == ["b", "c"]


def test_a_call_that_waits_is_closed_by_a_new_prompt(api, session, send, sent):
    api.script(call("send", to="ops"), "ok")
    [call_id] = waiting(session.run("go", agent(send)))
    session.run("no, wait", agent(send))
    with pytest.raises(nb.UsageError):
        session.approve(call_id, agent(send))
    assert "not run" in results(api.requests[1])[0] and sent == []


def test_approvals_inside_children_are_decided_from_the_top(api, log, session, send, sent):
    top = [[call("worker", prompt="x"), call("worker", prompt="y")], "done"]
    play(api, top=top, x=[call("send", to="x"), "did"], y=[call("send", to="y"), "did not"])
    boss = agent(agent(send, name="worker"))
    ids = {request["input"]["to"]: request["tool_call_id"] for request in session.run("top", boss).approvals}
    assert waiting(session.approve(ids["x"], boss)) == [ids["y"]]
    assert session.deny(ids["y"], agent=boss).text == "done"
    assert (sent, asked(api, "x"), asked(api, "y")) == (["x"], 2, 2)
    assert_all_closed(log)


def test_approving_every_call_reaches_into_children(api, session):
    play(api, top=[call("worker", prompt="job"), "done"], job=[call("add", a=1, b=1), "did"])
    boss = agent(agent(add, name="worker"), approve=True)
    run = session.approve(waiting(session.run("top", boss))[0], boss)
    assert [request["name"] for request in run.approvals] == ["add"]


def test_sandbox_calls_keep_their_order_whatever_the_order_of_approval(api, session):
    api.script([call("python", code="x = 1"), call("python", code="x + 1")], "ok")
    careful = nb.Agent(approve=True)
    first, second = waiting(session.run("go", careful))
    assert waiting(session.approve(second, careful)) == [first]
    session.approve(first, careful)
    assert results(api.requests[1])[1] == "2\n"


@pytest.mark.parametrize("from_the_start", [True, False])
def test_the_gate_holds_for_the_rest_of_the_run_whoever_resumes_it(api, session, from_the_start):
    api.respond = lambda body: call("add", a=1, b=1)
    session.run("go", agent(add, approve=from_the_start), steps=0)
    run = session.wake(agent(add, approve=not from_the_start))
    assert session.approve(waiting(run)[0], agent(add)).reason == "approval"


def test_a_predicate_that_names_no_parameter_of_the_tool_is_refused(api, session, send):
    with pytest.raises(nb.UsageError, match=r"takes `whom`.*\(to\)"):
        session.run("go", agent(nb.tool(send, approve=lambda whom: whom == "everyone")))
    assert api.requests == []


def test_a_new_prompt_tells_the_model_that_a_waiting_child_was_left(api, session, send):
    api.script(call("worker", prompt="job"), call("send", to="ops"), "ok")
    boss = agent(agent(send, name="worker"))
    for prompt in ("top", "no, wait"):
        session.run(prompt, boss)
    assert "the user moved on" in results(api.requests[-1])[0]
