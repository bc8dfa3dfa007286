"""Time to first token, lazy against a sandbox provisioned up front: `python -m benchmarks.first_token`.

Both share a 100 MB frame and grant a repository. The eager one starts its sandbox, clones and loads the frame before
it asks the model, as a harness does that lives in its sandbox.
"""

import argparse
import os
import platform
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
from tests.standin import StandIn, turn
from tests.vault.helpers import GIT_SECRET, isolated, keep, payloads
from tests.vault.servers import Forge, git

FILES, FILE_BYTES = 1000, 20_000


def first_token_ms(log, agent, frame, eager):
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
        variables={"frame": frame},
        on_event=lambda event: heard_at.setdefault(event.kind, time.perf_counter()),
    )
    [step] = payloads(session, "step_completed")
    return (heard_at["step_started"] - start) * 1000 + step["first_token_ms"]


def main(folder, rounds, latency):
    os.environ.update(isolated(folder))
    keep("forge", GIT_SECRET, "--host", "127.0.0.1")
    rng = np.random.default_rng(0)
    with StandIn() as api, Forge(folder / "forge", GIT_SECRET) as forge, nb.Log(folder / "log.duckdb") as log:
        os.environ.update(api.env)
        api.respond = lambda body: turn("Hello.", delay=latency)
        url = forge.create(
            "project", {f"{n}.txt": random.randbytes(FILE_BYTES // 2).hex().encode() for n in range(FILES)}
        )
        git(forge.root / "project", "repack", "-ad")  # as a real forge has it, or each clone would pack it anew
        agent = nb.Agent(resources=[nb.Git(url, credential="forge")])
        # A new frame each time, since one that the log already holds costs less to share. The first round warms up.
        times = [
            [first_token_ms(log, agent, pd.DataFrame(rng.random((1_250_000, 10))), eager) for eager in (False, True)]
            for _ in range(rounds + 1)
        ][1:]
    print(f"{rounds} interleaved rounds, with a model whose first token takes {latency * 1000:.0f} ms")
    for percentile in 50, 95:
        lazy, eager = np.percentile(times, percentile, axis=0)
        own = 1 - (lazy - latency * 1000) / (eager - latency * 1000)
        print(f"  p{percentile}  lazy {lazy:5.0f} ms  up front {eager:5.0f} ms", end="")
        print(f"  {1 - lazy / eager:.0%} lower; {own:.0%} without the model's time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--latency", type=float, default=0.5, help="the model's own seconds to its first token")
    options = parser.parse_args()
    print(f"{platform.platform()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.rounds, options.latency)
