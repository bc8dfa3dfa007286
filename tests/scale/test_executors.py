import multiprocessing
import os
import pickle
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import pytest

import agentnb as nb
from tests.scale.crashes import dask_client, job_with_crashes
from tests.store.cluster import PASSWORD
from tests.store.helpers import call, scripted


class Twice(Executor):
    """Delivers each task twice, as a queue may, and keeps what it carried."""

    def __init__(self):
        self.carried = b""

    def submit(self, *task):
        self.carried += (packed := pickle.dumps(task))
        for _ in range(2):
            work, *arguments = pickle.loads(packed)
            future = Future()
            future.set_result(work(*arguments))
        return future


def test_a_task_carries_no_secret_and_runs_once_however_often_it_is_delivered(url, api):
    api.respond = lambda body: "Fine."
    log, queue, key = nb.Log(url), Twice(), api.env["ANTHROPIC_API_KEY"]
    agent = nb.Agent(nb.Claude("claude-sonnet-5-6"), sandbox=False)
    assert list(log.map(["a", f"b {key}"], agent, executor=queue).text) == ["Fine."] * 2
    for prompt in ("c", "d"):
        assert log.submit(queue, prompt, agent, session="main").result().prompt == prompt
    assert (len(api.requests), len(log["main"].runs)) == (4, 2)
    assert key.encode() not in queue.carried and PASSWORD.encode() not in queue.carried


def test_an_agent_that_cannot_or_must_not_travel_is_refused(log, api):
    for held, message in ((threading.Lock(), "cannot be sent"), (api.env["ANTHROPIC_API_KEY"], "holds a key")):

        def tool(held=held) -> str:
            """Use it."""
            return str(held)

        with pytest.raises(nb.UsageError, match=message):
            log.submit(Twice(), "Go.", scripted("Done.", middleware=[lambda request, call_next: tool()]))


def test_a_run_handed_to_a_process_from_a_tool_keeps_its_parent(log):
    def where() -> int:
        """The process."""
        return os.getpid()

    child = scripted(call("where"), "7", tools=[where], output=int)

    def delegate() -> int:
        """Hand work over."""
        return log.submit(pool, "One.", child).result().output + log.map(["Two."], child, executor=pool).output[0]

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = log.session("main").run("Go.", scripted(call("delegate"), "Done.", tools=[delegate]))
    calls = log.sql("from tool_calls").set_index("name")
    assert calls.output["delegate"] == "14"
    assert str(os.getpid()) not in list(calls.output["where"])
    parent_call = calls.tool_call_id["delegate"]
    assert [(c.prompt, c.parent_tool_call_id) for c in run.children] == [("One.", parent_call), ("Two.", parent_call)]


def test_every_run_completes_once_though_workers_and_the_database_crash(cluster, url, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with dask_client(threads=4) as client:
        assert job_with_crashes(cluster, url, client, tmp_path, runs=40, rounds=1) <= 4
