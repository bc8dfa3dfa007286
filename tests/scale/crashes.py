"""A job on a Dask cluster and a PostgreSQL log, while workers are killed and the server crashes."""

import os
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

import agentnb as nb
from tests.helpers import wait_until


@contextmanager
def dask_client(threads):
    import dask
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 100}}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # how long it asks a dead worker for a result
        LocalCluster(n_workers=2, threads_per_worker=threads, silence_logs=50, memory_limit=0, **options) as workers,
        Client(workers) as client,
    ):
        yield client


def marking_agent(marks):
    """Three steps. Each call leaves a line in the file `marks`."""

    def mark(text: str) -> str:
        """Leave a mark."""
        import time

        with open(marks, "a") as file:
            file.write(f"{text}\n")
        time.sleep(0.05)
        return text

    def prompt_of(request):
        return request.messages[0]["content"][-1]["text"]

    turns = [
        lambda request: nb.ScriptedModel.call("mark", text=f"{prompt_of(request)} first"),
        lambda request: nb.ScriptedModel.call("mark", text=f"{prompt_of(request)} second"),
        lambda request: f"Did {prompt_of(request)}",
    ]
    return nb.Agent(nb.ScriptedModel(turns), tools=[mark], sandbox=False)


def check_each_run_completed_once(log, table, prompts, marks):
    """Returns how many calls a kill cut short."""
    assert list(table.text) == [f"Did {prompt}" for prompt in prompts], table.error.dropna().tolist()
    counts = dict(log.sql("select kind, count(*) from events group by kind").values)
    assert counts["run_started"] == counts["run_completed"] == len(prompts)
    made = Counter(marks.read_text().splitlines())
    calls = log.sql("from tool_calls")
    assert set(made.values()) == {1}
    assert set(calls.output[calls.status == "completed"]) <= set(made)
    assert len(calls) == 2 * len(prompts)
    return int((calls.status != "completed").sum())


def job_with_crashes(server, url, client, folder, runs, rounds):
    """Each round kills a worker and crashes the server. Returns how many calls that cut short."""
    marks, prompts, struck = folder / "marks", [f"task {n}" for n in range(runs)], []
    marks.touch()

    def strike():
        for round in range(1, rounds + 1):
            wait_until(lambda: len(marks.read_text().splitlines()) >= runs * round / rounds)  # noqa: B023
            with suppress(psutil.NoSuchProcess):
                psutil.Process(min(client.run(os.getpid).values())).kill()
            server.crash()
            server.start()
            struck.append(round)

    striker = threading.Thread(target=strike)
    striker.start()
    try:
        log = nb.Log(url)
        table = log.map(prompts, marking_agent(str(marks)), executor=client.get_executor(), progress=False)
    finally:
        striker.join()
    assert len(struck) == rounds
    return check_each_run_completed_once(log, table, prompts, marks)
