"""The store's and `log.map`'s figures: python -m benchmarks.scale [file [--write]] [map] [postgresql] [crashes]"""

import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

import agentnb as nb
from agentnb import events as ev
from agentnb.store.sessions import NewSession, Point, new_id
from benchmarks.peers.tables import figure, publish, table
from tests.scale.crashes import dask_client, job_with_crashes
from tests.standin import StandIn, call, turn
from tests.store.cluster import PASSWORD, Cluster

SPAWN = multiprocessing.get_context("spawn")
USAGE = {"input_tokens": 10, "output_tokens": 20, "cache_read_tokens": 3000, "cache_write_tokens": 300}


def timed(label, work, times=1, per=1):
    """A row with medians. On a busy machine, processor time says more than the clock."""
    took = []
    for _ in range(times):
        began, computed = time.perf_counter(), time.process_time()
        work()
        took.append((time.perf_counter() - began, time.process_time() - computed))
    return [label, *(figure(statistics.median(seconds) * 1000 / per) for seconds in zip(*took, strict=True))]


def steps(session_id, start, count):
    """Four events each, with a tool's result of 1 kB."""
    bodies = []
    for step in range(count):
        asked = {"type": "tool_use", "id": new_id("toolu"), "name": "look", "input": {"n": step}}
        head = (new_id("call"), step, 0, "look")
        bodies += [
            ev.StepStarted(step, "claude-sonnet-5-6", 32000, 3000),
            ev.StepCompleted(step, start + 4 * step, [asked], "tool_use", USAGE, 0.001, 1.5, 2.5),
            ev.ToolStarted(*head, {"n": step}),
            ev.ToolCompleted(*head, os.urandom(500).hex(), 0.1),
        ]
    run_id = new_id("run")
    return [ev.new_event(session_id, position, run_id, body) for position, body in enumerate(bodies, start)]


def append_in_pairs(store, session_id, events):
    with store.claims.claim(session_id) as epoch:
        for start in range(0, len(events), 2):
            store.append(events[start : start + 2], epoch)


def file(folder):
    publish("file", table(["A DuckDB log", "ms", "ms of CPU"], file_rows(folder)))


def file_rows(folder):
    log = nb.Log(folder / "file.duckdb")
    store, long = log._store, log.session("long")
    with open(folder / "plain", "wb", buffering=0) as plain:
        yield timed("for scale: a bare write and `fsync`", lambda: (plain.write(b"x" * 1000), os.fsync(plain)), 500)
    events, label = steps(long.id, 0, 2500), "an append of two events, with its share of the move into the table"
    yield timed(label, lambda: (append_in_pairs(store, long.id, events), log.close()), per=5000)

    sessions = [NewSession(new_id("ses")) for _ in range(2000)]
    events = [event for session in sessions for event in steps(session.session_id, 0, 25)]
    megabytes = sum(len(json.dumps(ev.fields_of(event.body))) for event in events) / 1e6
    label = "a bulk append, as in an import, for each MB"
    yield timed(label, lambda: (store.sessions.create_many(sessions), store.append_many(events)), per=megabytes)

    deep = store.sessions.create()
    for depth in range(50):
        store.append_many(steps(deep, depth * 200, 50))
        deep = store.sessions.create(Point(deep, (depth + 1) * 200))
    for label, work in {
        "among 220,000 events: attach, and let go": store.open,
        "attach, `emit` an event, and let go": lambda: log.session("short").emit("note"),
        "attach, read 10,000 events, and let go": lambda: store.history(long.id),
        "the same, 50 forks deep": lambda: store.history(deep),
    }.items():
        store.close()
        yield timed(label, lambda work=work: (work(), store.close()), 9)


def serve(pipe):
    with StandIn() as api:
        api.keep_requests = False
        api.respond = lambda body: turn(call("look", n=1) if len(body["messages"]) < 5 else "Done.", delay=0.5)
        pipe.send(api.env)
        pipe.recv()


def look(n: int) -> str:
    """Look something up."""
    return "x" * 1000


def map_(folder, runs=1000, concurrency=64):
    ours, theirs = SPAWN.Pipe()
    SPAWN.Process(target=serve, args=[theirs], daemon=True).start()
    os.environ.update(ours.recv())
    log, agent, process = nb.Log(folder / "map.duckdb"), nb.Agent(tools=[look], sandbox=False), psutil.Process()
    log.map(["Load the libraries."], agent, name="first", progress=False)
    prompts, memory = [f"Task {n}" for n in range(runs)], []
    log.subscribe(lambda event: memory.append(process.memory_info().rss >> 20), "run_completed")
    began, computed = time.perf_counter(), time.process_time()
    table = log.map(prompts, agent, concurrency=concurrency, progress=False)
    seconds, ideal = time.perf_counter() - began, runs * 3 * 0.5 / concurrency
    assert set(table.text) == {"Done."}
    print(f"{runs} runs: {seconds:.1f} s, {seconds / ideal:.2f} times the ideal {ideal:.1f} s")
    print(f"  processor time: {(time.process_time() - computed) / runs * 1000:.1f} ms a run")
    print(f"  resident MB after each fifth: {memory[runs // 5 - 1 :: runs // 5]}")
    print("  {}: {} ms".format(*timed("again, all replayed", lambda: log.map(prompts, agent, progress=False))))
    ours.send("stop")


def write(url, count, together):
    store = nb.Log(url)._store
    events = steps(session_id := store.sessions.create(), 0, count // 2)
    together.wait()
    append_in_pairs(store, session_id, events)
    together.wait()


def postgresql(folder, appends=3200):
    with Cluster() as server:
        for writers in (1, 8, 32):
            url, together = server.empty_database(), SPAWN.Barrier(writers + 1)
            processes = [SPAWN.Process(target=write, args=[url, appends // writers, together]) for _ in range(writers)]
            for process in processes:
                process.start()
            together.wait()
            began, computed = time.perf_counter(), server_seconds(server)
            together.wait()
            seconds = time.perf_counter() - began
            cost = (server_seconds(server) - computed) / appends * 1000
            for process in processes:
                process.join()
            [(size,)] = server.execute("SELECT pg_total_relation_size('log.events')")
            print(f"{writers} writers: {appends / seconds:,.0f} appends a second;", end=" ")
            print(f"each took {cost:.2f} ms of the server's processor time and {size / appends:,.0f} bytes")


def server_seconds(server):
    first = psutil.Process(int((server.data / "postmaster.pid").read_text().split()[0]))
    return sum(sum(process.cpu_times()[:4]) for process in (first, *first.children()))


def crashes(folder, runs=500, rounds=4):
    os.environ["PGPASSWORD"] = PASSWORD
    with Cluster() as server, dask_client(threads=8) as client:
        began = time.perf_counter()
        cut_short = job_with_crashes(server, server.empty_database(), client, folder, runs, rounds)
    print(f"{runs} runs, {rounds} workers killed, {rounds} server crashes: {time.perf_counter() - began:.0f} s")
    print(f"  each run completed once, no call was made twice, and {cut_short} calls were reported as cut short")


if __name__ == "__main__":
    parts = {"file": file, "map": map_, "postgresql": postgresql, "crashes": crashes}
    with tempfile.TemporaryDirectory() as folder:
        for name in [word for word in sys.argv[1:] if word != "--write"] or parts:
            parts[name](Path(folder))
