"""Time to first token, lazy against a sandbox provisioned up front: `python -m benchmarks.first_token`.

Each run is granted a repository. The eager one starts its sandbox, clones and loads the frame before
it asks the model, as a harness does that lives in its sandbox.
"""

import argparse
import hashlib
import os
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import agentnb as nb
from agentnb.state.progress import Progress
from agentnb.tools.code import open_box
from benchmarks.peers.tables import figure, publish, table
from tests.standin import StandIn, turn
from tests.vault.helpers import GIT_SECRET, isolated, keep, payloads
from tests.vault.servers import Forge, git

FILES, FILE_BYTES = 1000, 20_000


def first_token_ms(log, agent, variables, eager=False):
    session, heard_at = log.session(os.urandom(8).hex()), {}

    def provision_first(request, call_next):
        running = open_box(log._store, agent.sandbox_recipe, Progress.of(session[:]), None)
        with closing(running.box), running.box.online(session.id, lambda use: None) as uncloned:
            assert not running.missing and not uncloned
            return call_next(request)

    start = time.perf_counter()
    session.run(
        "Say hello.",
        agent=agent.replace(middleware=[provision_first] if eager else []),
        variables=variables,
        on_event=lambda event: heard_at.setdefault(event.kind, time.perf_counter()),
    )
    [step] = payloads(session, "step_completed")
    return (heard_at["step_started"] - start) * 1000 + step["first_token_ms"]


def storing_ms(folder, frame):
    data, start = frame.to_numpy().ravel(order="K").data, time.perf_counter()
    # The file is kept, as a share is: writing into memory that a deleted file has just freed can be far quicker.
    with open(folder / hashlib.sha256(data).hexdigest(), "wb") as file:
        file.write(data)
        os.fsync(file)
    return (time.perf_counter() - start) * 1000


def main(folder, rounds):
    os.environ.update(isolated(folder))
    keep("forge", GIT_SECRET, "--host", "127.0.0.1")
    rng = np.random.default_rng(0)
    with StandIn() as api, Forge(folder / "forge", GIT_SECRET) as forge, nb.Log(folder / "log.duckdb") as log:
        os.environ.update(api.env)
        api.respond = lambda body: turn("Hello.")
        url = forge.create(
            "project", {f"{n}.txt": random.randbytes(FILE_BYTES // 2).hex().encode() for n in range(FILES)}
        )
        git(forge.root / "project", "repack", "-ad")  # as a real forge has it, or each clone would pack it anew
        agent = nb.Agent(resources=[nb.Git(url, credential="forge")])

        def frame():  # a new one each time, since one that the log already holds costs less to share
            return pd.DataFrame(rng.random((1_250_000, 10)))

        ways = {
            "nothing shared": lambda: first_token_ms(log, agent, {}),
            "100 MB shared": lambda: first_token_ms(log, agent, {"frame": frame()}),
            "100 MB shared, and the sandbox set up first": lambda: first_token_ms(log, agent, {"frame": frame()}, True),
        }
        floor = {"for scale: SHA-256, write and sync of 100 MB, in plain Python": lambda: storing_ms(folder, frame())}
        times = {label: [] for label in ways | floor}
        for _ in range(rounds + 1):  # the first warms up
            for label, way in random.sample([*(ways | floor).items()], len(times)):
                times[label].append(way())
    rows = [[label, *(figure(pick(ms[1:])) for pick in (min, np.median, max))] for label, ms in times.items()]
    publish("first-token", table(["ms to the first token, less the model's", "Fastest", "Median", "Slowest"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.rounds)
