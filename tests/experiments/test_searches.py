"""`bisect` and `ablate`: the searches on known rates, and then whole experiments. The benchmark has many more seeds."""

import re
import statistics
import threading

import numpy as np
import pytest

import agentnb as nb
from benchmarks.experiments import arrives, simulated_ablate, simulated_bisect, walk, walker
from tests.helpers import agent, blocks, echo, interrupt_when, of_kind, results, text
from tests.standin import call, http_error, think
from tests.views.helpers import words

scripted = nb.ScriptedModel.call


def test_the_search_finds_a_planted_fall_and_no_other():
    found = [simulated_bisect([0.8] * (step + 1) + [0.1] * (29 - step), step) for step in range(29)]
    assert sum(finding.place == step for step, (finding, _) in enumerate(found)) >= 27
    assert statistics.median(made for _, made in found) <= 45
    for rates, verdict in (
        ([0.05] * 30, "from_start"),
        ([0.95] * 30, "not_reproduced"),
        (np.linspace(1, 0, 30), "undecided"),
    ):
        assert [simulated_bisect(rates, seed)[0].verdict for seed in range(3)] == [verdict] * 3


@pytest.mark.parametrize(("harmful", "needed"), [({17}, set()), ({3, 60}, set()), ({40}, {2})])
def test_the_search_finds_the_items_that_must_go(harmful, needed):
    found = [simulated_ablate(64, harmful, needed, 0.05, 0.95, seed)[0] for seed in range(8)]
    assert sum(set(finding.items) == harmful for finding in found) >= 7


@pytest.fixture
def lost(api, session):
    """A run of five steps whose third went wrong, as no other will."""
    unlucky = [2]

    def respond(body):
        step = len(results(body))
        is_wrong = step in unlucky and unlucky.pop()
        return call("walk", right=not is_wrong) if step < 4 else "done"

    api.respond = respond
    session.run("Walk.", agent(walk), state={"path": []})
    return of_kind(session, "step_started")[2].position


def test_bisect_names_the_step_leaves_no_trace_and_replays(api, log, session, lost, capsys):
    before = session[:]
    blame = session.bisect(agent(walk), score=arrives)
    assert (blame.verdict, blame.position) == ("step", lost) and blame.confidence > 0.95
    assert list(blame.trials.success) == list(blame.trials.position <= lost)
    assert f"at most 100 continuations, or ${100 * session.last_run.cost:.2f}" in capsys.readouterr().out
    for shown in repr(blame), words(blame._repr_html_()):
        assert f"Step 3, at position {lost}, lost the run" in shown and "right=False" in shown
    assert session[:] == before and [each.id for each in log.sessions().items] == [session.id]
    assert log.sql("from sessions where name is not null").shape[0] == 1
    assert log.sql("from scores").shape[0] == len(blame.trials) and log[blame.trials.session[0]].last_run.scores

    asked = len(api.requests)
    again = session.bisect(agent(walk), score=lambda run: arrives(run) * 10, threshold=10, concurrency=1)
    assert again.trials.replayed.all() and list(again.trials.run_id) == list(blame.trials.run_id)
    assert len(api.requests) == asked and capsys.readouterr().out == ""
    log.forget("main", confirm=True)
    assert log.sql("from events").empty


def test_bisect_goes_on_after_each_kind_of_stop(api, log, session, lost):
    def bisect(**options):
        return session.bisect(agent(walk, retries=0), score=arrives, progress=False, **options)

    assert bisect(budget=0).trials.empty
    poor = bisect(budget=session.last_run.cost, concurrency=1)
    assert poor.verdict == "undecided" and "its budget" in repr(poor) and poor.cost < 2 * session.last_run.cost
    few = bisect(max_runs=6)
    assert (few.verdict, few.position, len(few.trials)) == ("undecided", None, 6) and "max_runs=6" in repr(few)

    working, api.respond = api.respond, lambda body: http_error(500)
    down = bisect()
    assert down.verdict == "undecided" and "with no outcome" in repr(down) and len(down.trials) <= 16

    stuck = threading.Event()
    api.respond = lambda body: (stuck.set(), http_error(429, headers={"retry-after": "20"}))[1]
    interrupt_when(stuck.is_set)
    with pytest.raises(KeyboardInterrupt):
        session.bisect(agent(walk), score=arrives, progress=False)
    api.respond = working
    whole = bisect()
    assert whole.position == lost and list(whole.trials.replayed[:6]) == [True] * 6


def test_bisect_on_a_noisy_agent_and_an_earlier_run(session):
    noisy = walker(6, 3, 0.8, 0.1, seed=1)
    while arrives(run := session.run("Walk.", noisy, state={"path": []}, fresh=True)):
        pass
    session.run("Hello.", agent(model=nb.ScriptedModel(["Hi."])))
    blame = session.bisect(noisy, score=arrives, run=run, concurrency=1, progress=False)
    assert blame.position == of_kind(run.events, "step_started")[3].position


def test_a_trial_that_its_own_tool_breaks_is_a_failure_and_is_not_made_again(session):
    @nb.tool(effects=False)
    def divide() -> float:
        return 1 / 0

    broken = agent(divide, model=nb.ScriptedModel([scripted("divide"), "Done."]))
    with pytest.raises(ZeroDivisionError):
        session.run("Divide.", broken)
    first, again = (session.bisect(broken, score=lambda run: 1, progress=False) for _ in range(2))
    assert first.verdict == "from_start" and not first.trials.success.any() and again.trials.replayed.all()


def test_a_trial_has_only_the_steps_that_the_run_had_left(session):
    slow = agent(walk, model=nb.ScriptedModel([scripted("walk", right=True)] * 3 + ["Done."]), max_steps=3)
    session.run("Walk.", slow, state={"path": []})
    limited = session.bisect(slow, score=arrives, progress=False)
    assert limited.verdict == "from_start" and not limited.trials.success.any()
    assert session.bisect(slow.replace(max_steps=4), score=arrives, progress=False).verdict == "not_reproduced"


def test_experiments_refuse_what_they_cannot_do_before_they_spend(api, log, session, lost):
    helper = agent(echo, name="helper")
    refused = [
        (agent(walk, echo), "effects: echo\\."),
        (agent(walk, helper), "echo \\(in helper\\)"),
        (agent(walk, nb.ToolSearch([echo])), "echo"),
        (agent(walk, sandbox="unconfined"), "unconfined"),
        (agent(walk, nb.Network("localhost"), sandbox=True), "the sandbox's"),
        (agent(walk, {"type": "web_search_20250305", "name": "web_search"}), "web_search"),
    ]
    asked = len(api.requests)
    for experiment in session.bisect, session.ablate:
        for unsafe, says in refused:
            with pytest.raises(nb.UsageError, match=says):
                experiment(unsafe, score=arrives)
        for score, says in (
            (lambda run: 1 / 0, "ZeroDivision"),
            (lambda run, task: 1, "no item"),
            (lambda run: {"a": 1, "b": 1}, "one score"),
        ):
            with pytest.raises(nb.UsageError, match=says):
                experiment(agent(walk), score=score)
    with pytest.raises(nb.UsageError, match="The run succeeded"):
        session.bisect(agent(walk), score=lambda run: True)
    with pytest.raises(nb.UsageError, match="Steps start at"):
        session.ablate(agent(walk), score=arrives, at=0)
    with pytest.raises(nb.UsageError, match="no run"):
        log.session("empty").bisect(agent(walk), score=arrives)
    assert len(api.requests) == asked
    assert len(session.bisect(agent(walk, echo), score=arrives, all_tools=True, max_runs=1).trials) == 1


def test_trials_cannot_write_notes_or_run_an_unlisted_agent_with_effects(log, session):
    sent = []
    sender = agent(nb.tool(lambda: sent.append(1), name="send"), model=nb.ScriptedModel([scripted("send"), "Sent."]))
    delegate = nb.tool(lambda: sender.run("Send.").text, name="delegate", effects=False)
    turns = [
        lambda request: scripted("memory", action="write", title="t", text=str(len(sent))),
        scripted("delegate"),
        "Done.",
    ]
    assistant = agent(nb.Memory(), delegate, model=nb.ScriptedModel(turns))
    session.run("Go.", assistant)
    with pytest.raises(nb.UsageError, match="effects: send"):
        session.bisect(assistant, score=lambda run: False, concurrency=1)
    assert sent == [1]
    session.bisect(assistant, score=lambda run: False, all_tools=True, max_runs=2)
    assert len(sent) > 1 and log.notes().items == [("t", "0")]
    assert len(log.sessions().items) == 2  # the session and its own child


@pytest.fixture
def misled(api, session):
    """A run that reads six notes, and answers wrongly if it sees, or can recall, a false one."""

    def respond(body):
        seen = results(body)
        if len(seen) < 6:
            return [think("On."), call("echo", text=f"note {len(seen)}")]
        if len(seen) == 6:
            return call("recall", query="<b>false")
        return "wrong" if "<b>false" in text(seen[:6]) or "result of" in seen[6] else "right"

    api.respond = respond
    reader = agent(
        nb.tool(lambda text: "<b>false" if text in ("note 1", "note 4") else text, name="echo", effects=False)
    )
    session.run("Read.", reader)
    return reader


def test_ablate_finds_both_culprits_and_hides_them_from_recall(api, session, misled):
    before, asked, at = session[:], len(api.requests), of_kind(session, "step_started")[-2].position
    cause = session.ablate(misled, score=lambda run: run.text == "right", at=at, progress=False)
    assert cause.positions == [e.position for e in of_kind(session, "tool_completed") if e.body.output == "<b>false"]
    assert cause.verdict == "found" and session[:] == before and () in set(cause.trials.dropped)
    assert blocks(api.requests[asked - 1]["messages"], "thinking")
    assert not any(blocks(body["messages"], "thinking") for body in api.requests[asked:])
    assert "<b>false" in repr(cause) and "<b>false" not in cause._repr_html_()
    assert re.search(r"with everything +0 of", repr(cause))


def test_ablate_says_when_nothing_turns_it_and_finds_what_a_success_needs(session):
    def answer(request):
        return "42" if "It is 42." in text(request.messages) else "Unknown."

    for told in "Hello.", "It is 42.", "Nice day.":
        session.run(told, agent(model=nb.ScriptedModel(["So."])))
    knower = agent(model=nb.ScriptedModel([answer]))
    session.run("What is it?", knower)
    assert session.ablate(knower, score=lambda run: run.text == "42", progress=False).positions == [4]
    hopeless = session.ablate(knower, score=lambda run: False, progress=False)
    assert (hopeless.verdict, hopeless.positions) == ("none", [])
    lucky = session.ablate(knower, score=lambda run: run.continues_run_id is not None, progress=False)
    assert (lucky.verdict, lucky.positions) == ("not_reproduced", [])


def test_a_judged_experiment_says_so(session):
    judge = nb.ScriptedModel([lambda request: "FAIL"])
    session.run("Hello.", talker := agent(model=nb.ScriptedModel(["Hi."])))
    blame = session.bisect(talker, score="It is in French.", judge=judge, progress=False)
    assert blame.verdict == "from_start" and set(blame.trials.judged_by) == {"scripted"} and len(session) == 4
    assert all("judged by a model" in shown for shown in blame._repr_mimebundle_().values())
