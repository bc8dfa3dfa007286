import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars
import pytest

import agentnb as nb
from tests.helpers import ROOT, wait_until
from tests.scale.crashes import check_each_run_completed_once, marking_agent
from tests.standin import http_error
from tests.store.helpers import call, scripted


class Echo(nb.ScriptedModel):
    """Answers with its prompt, for a dollar. With `steps`, it calls `recall` first."""

    def __init__(self, name="echo", steps=1, before=lambda prompt: None):
        super().__init__(["unused"])
        self.name, self.steps, self.before, self.asked = name, steps, before, []

    def complete(self, request, on_delta):
        prompt = [b["text"] for m in request.messages if m["role"] == "user" for b in m["content"] if "text" in b][-1]
        self.asked.append(prompt)
        self.before(prompt)
        if len(request.messages) < 2 * self.steps - 1:
            return nb.Reply([call("recall") | {"id": f"toolu_{len(request.messages)}"}], "tool_use", cost=1.0)
        return nb.Reply([{"type": "text", "text": prompt}], cost=1.0)


def agent(model, **options):
    return nb.Agent(model, sandbox=False, **options)


def test_rows_keep_their_order_and_no_more_than_so_many_work_at_once(log, capsys):
    three, working, most = threading.Barrier(3), set(), []

    def meet(prompt):
        working.add(prompt)
        three.wait(30)
        most.append(len(working))
        time.sleep(0.25)
        working.remove(prompt)

    prompts = [f"{{prompt}} {n}" for n in range(9)]
    table = log.map(prompts, agent(Echo(before=meet)), name="job", concurrency=3)
    assert (list(table.text), set(table.status), max(most)) == (prompts, {"completed"}, 3)
    assert list(table.session) == [f"job/{n}" for n in range(9)]
    assert log[table.session[4]].last_run.id == table.run_id[4]
    assert "$9.00" in capsys.readouterr().err


def test_in_a_notebook_the_bar_is_saved_as_it_ends_and_the_table_joins_the_views(start_kernel):
    kernel = start_kernel()
    kernel.run("import time; slow = nb.ScriptedModel([lambda request: time.sleep(0.6) or 'Done.'])")
    [bar] = kernel.run("mine = runs = nb.Log().map(['a'], nb.Agent(slow, sandbox=False))").outputs
    assert all("1 of 1 runs · $0.00" in bar[form] for form in ("text/plain", "text/html"))
    assert "Done." in kernel.run("%agent sql select mine.text, steps from runs join mine using (run_id)").text


def test_a_frame_fills_a_template_and_keeps_its_index(log):
    frame = pd.DataFrame({"n": [3, 4], "weight kg": [0.5, 1.0]}, index=["x", "y"])
    table = log.map(frame, agent(Echo(), output=list[float]), template="[{n}, {weight kg}]")
    assert table.output.to_dict() == {"x": [3, 0.5], "y": [4, 1]}
    assert table.prompt["x"] == "[3, 0.5]"
    assert log.map([], agent(Echo())).empty
    indexed = frame.set_index(["n", "weight kg"]).assign(prompt=["a", "b"])
    assert list(indexed.join(log.map(indexed, agent(Echo()), n=2).text).text) == list("aabb")
    assert list(log.map(polars.DataFrame({"n": [3, 4]}), agent(Echo()), template="{n}").text) == ["3", "4"]


def test_each_row_can_have_files_and_variables_of_its_own(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).write_text(f"in {name}")
    model = Echo()

    def read():
        return log.map(["a", "b"], agent(model), template="Read {}", files=lambda name: name, variables={"k": 1})

    assert [share["name"] for share in log[read().session[1]][0].payload["shares"]] == ["k", "b"]
    (tmp_path / "b").write_text("changed")
    assert list(read().replayed) == [True, False]


def test_gc_keeps_what_is_shared_with_a_run_that_waits_for_a_worker(log):
    class Collecting(ThreadPoolExecutor):
        def submit(self, *work):
            freed.append(log.gc())
            return super().submit(*work)

    freed = []
    with Collecting() as pool:
        log.map(["a"], agent(Echo()), variables={"x": 1}, executor=pool)
        log.submit(pool, "b", agent(Echo()), session="submitted", variables={"x": 2}).result()
    assert freed == [0, 0]
    assert log.gc("map/0") and log.gc("submitted")


def test_again_it_does_only_what_is_new_or_changed(log):
    model = Echo()
    first = log.map(["a", "b", "b"], agent(model))
    events = len(log.sql("from events"))
    again = log.map(["a", "b", "b"], agent(model))
    assert again.drop(columns="replayed").equals(first.drop(columns="replayed"))
    assert (sorted(model.asked), len(log.sql("from events"))) == (["a", "b", "b"], events)
    assert list(log.map(["new", "b", "a"], agent(model)).replayed) == [False, True, True]
    assert not log.map(["a"], agent(model, system="Other.")).replayed[0]
    assert not log.map(["a"], agent(model), name="another").replayed[0]
    log.forget("map/0", confirm=True)
    assert list(log.map(["a", "b"], agent(model)).replayed) == [False, True]


def test_a_failure_stops_no_other_row_and_resumes_with_the_fixed_tool(log):
    def invert(n: int) -> float:
        """One over n."""
        return 1 / n

    turns = [lambda request: call("invert", n=int(request.messages[0]["content"][-1]["text"])), "Done."]
    failed = log.map(["0", "1"], scripted(*turns, tools=[invert]))
    assert list(failed.status) == ["failed", "completed"]
    assert "ZeroDivisionError" in failed.error[0]

    def invert(n: int) -> float:
        """One over n."""
        return 1 / (n or 1)

    fixed = log.map(["0", "1"], scripted(*turns, tools=[invert]))
    assert list(fixed.status) == ["completed"] * 2
    assert list(fixed.run_id == failed.run_id) == [True, False]  # a finished run is not replayed over changed code
    assert log.map(["0", "1"], scripted(*turns, tools=[invert])).replayed.all()


@pytest.mark.parametrize("through_log", [False, True])
def test_the_budget_is_for_all_rows_and_all_attempts(log, through_log):
    model, prompts = Echo(steps=2), list("abcd")
    with ThreadPoolExecutor(1) as pool:
        options = {"concurrency": 1, "executor": pool if through_log else None}
        for _ in range(2):
            table = log.map(prompts, agent(model), budget=3, **options)
            assert list(table.status) == ["completed", "paused", "pending", "pending"]
            assert (table.error[1], table.cost.sum()) == ("budget", 3)
        assert set(log.map(prompts, agent(model), budget=8, **options).status) == {"completed"}
    assert len(model.asked) == 8


def test_the_budget_stops_sub_agents_too(log):
    helper = agent(Echo(steps=4), name="helper")
    parent = scripted(call("helper", prompt="Work."), "Done.", tools=[helper])
    stopped = log.map(["Go."], parent, budget=2)
    assert (stopped.error[0], stopped.cost[0]) == ("budget", 2)
    assert log.map(["Go."], parent, budget=5)[["text", "cost"]].values.tolist() == [["Done.", 4]]


@pytest.mark.parametrize("through_log", [False, True])
def test_one_429_holds_back_every_row(log, api, through_log):
    sent, refused = {}, threading.Event()

    def respond(body):
        prompt = body["messages"][0]["content"][-1]["text"]
        is_first = prompt not in sent
        sent[prompt] = time.time()
        if prompt == "refused" and is_first:
            sent["the refusal"] = time.time()
            return http_error(429, headers={"retry-after": "0.8"})
        if prompt == "under way":
            refused.wait(30)
        return "Fine."

    api.respond = respond
    log.subscribe(lambda event: refused.set(), "step_failed")
    with ThreadPoolExecutor(2) as pool:
        prompts, executor = ["refused", "under way", "later"], pool if through_log else None
        table = log.map(prompts, nb.Agent(sandbox=False), concurrency=2, executor=executor)
    assert set(table.status) == {"completed"}
    assert sent["later"] >= sent["the refusal"] + 0.8


def test_forks_from_one_position_compare_models(log):
    session = log.session("main")
    session.run("Question", agent(Echo(steps=2)))
    before, agents = session[:], [agent(Echo("one")), agent(Echo("two"))]
    continued = log.map(agent=agents, fork=session, at=5, n=2)
    assert (list(continued.model), set(continued.text)) == (["one", "one", "two", "two"], {"Question"})
    assert all(log[name][:5] == before[:5] for name in continued.session)
    assert {log.run(id).continues_run_id for id in continued.run_id} == {session.last_run.id}
    assert log.map(agent=agents, fork="main", at=5, n=3).replayed.sum() == 4
    followed = log.map(["And then?"], agents[0], fork=session)
    assert [run.prompt for run in log[followed.session[0]].runs] == ["Question", "And then?"]
    assert session[:] == before


def test_an_interrupt_pauses_the_runs_and_the_next_call_goes_on(log):
    stuck = [True]

    def interrupt(prompt):
        if prompt == "c" and stuck:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            wait_until(lambda: not stuck)

    model = Echo(before=interrupt)
    with pytest.raises(KeyboardInterrupt):
        log.map(list("abcd"), agent(model), concurrency=1)
    wait_until(lambda: log["map/2"].last_run.reason == "interrupt")
    stuck.clear()
    assert list(log.map(list("abcd"), agent(model), concurrency=1).text) == list("abcd")
    assert model.asked == list("abccd")


def test_a_killed_job_goes_on_in_another_process(log, spawn, tmp_path):
    marks, prompts = tmp_path / "marks", [f"task {n}" for n in range(16)]
    code = f"""
        sys.path.insert(0, {str(ROOT)!r})
        from tests.scale.crashes import marking_agent
        log, ends = nb.Log(location), []
        log.subscribe(lambda event: ends.append(event) or (len(ends) == 5 and die()), "run_completed")
        log.map({prompts}, marking_agent({str(marks)!r}), concurrency=4)
    """
    assert spawn(code, log.path).wait() == -signal.SIGKILL
    table = log.map(prompts, marking_agent(str(marks)))
    assert 5 <= table.replayed.sum() < 16
    check_each_run_completed_once(log, table, prompts, marks)


def test_inside_a_tool_the_rows_are_its_children(log):
    def fan_out() -> str:
        """Ask two."""
        return log.map(["a", "b"], agent(Echo())).text.str.cat()

    run = log.session("main").run("Go.", scripted(call("fan_out"), "Done.", tools=[nb.tool(fan_out)]))
    assert (sorted(child.text for child in run.children), run.total_cost) == (["a", "b"], 2)


def test_a_rows_cost_includes_children_that_worked_elsewhere(log):
    def delegate() -> str:
        """Hand work over."""
        with ThreadPoolExecutor(1) as pool:
            return nb.Log(location).submit(pool, "Part.", agent(Echo())).result().text

    location = str(log.path)
    assert log.map(["Go."], scripted(call("delegate"), "Done.", tools=[delegate])).cost[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": pd.DataFrame({"a": [1]})}, "Give a template"),
        ({"prompts": pd.DataFrame({"a": [1]}), "template": "{b}"}, r"It can use \{a\}"),
        ({"prompts": ["fine", " "]}, "Row 1 has no prompt"),
        ({"prompts": 3}, "list of prompts"),
        ({}, "needs prompts"),
        ({"fork": "main"}, "No run is under way"),
        ({"prompts": ["a"], "concurrency": 0}, "concurrency is"),
        ({"prompts": ["a"], "budget": -1}, "budget is"),
        ({"prompts": ["a"], "executor": "dask"}, "executor= takes"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(log, session, arguments, message):
    with pytest.raises(nb.UsageError, match=message):
        log.map(agent=agent(Echo()), **arguments)
    assert len(log.sessions().items) == 1


def test_a_missing_key_is_raised_once(log):
    with pytest.raises(nb.MissingKey):
        log.map(["a", "b"])
