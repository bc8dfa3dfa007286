"""The sandbox's start-up and snapshot costs: `python -m benchmarks.sandbox`. Needs Linux and bubblewrap."""

import compileall
import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from jupyter_client import BlockingKernelClient, write_connection_file

from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.local.confinement import bubblewrap
from agentnb.sandbox.local.confinement.policy import WORKER, Policy, readable_paths
from agentnb.store.duckdb.blob_folder import BlobFolder
from tests.sandbox.growth import COLUMNS, WORK, Meter, numbered

STARTS, CALLS, FORKS, EVERYDAY_CALLS = 15, 50, 20, 100

FRAMES = {
    "floats": "pd.DataFrame(rng.random((1_250_000, 10)))",
    "floats, dates and text": """pd.DataFrame({
        "x": rng.random(n := 2_500_000), "y": rng.random(n), "at": pd.date_range("2020", periods=n, freq="s"),
        "name": rng.integers(10**7, 10**8, n).astype(str)})""",
    "Python objects": "pd.DataFrame(rng.integers(10**7, 10**8, 1_550_000).astype(str), dtype=object)",
}


def run(box, source):
    execution = box.execute("python", source)
    assert execution.error is None, execution.error
    return execution.output.strip()


def milliseconds_since(start):
    return (time.perf_counter() - start) * 1000


def first_statement(confinement):
    start = time.perf_counter()
    with closing(LocalSandbox(confinement).provision(None)) as box:
        assert run(box, "1 + 1") == "2"
        return milliseconds_since(start)


def first_statement_in_ipykernel():
    """Under the same mounts and namespaces, but with no system-call filter, since a kernel needs sockets."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        policy = Policy(Path(folder), readable_paths([]))
        policy.workspace.mkdir()
        policy.scratch.mkdir()
        launch = bubblewrap.prepare(policy)
        os.close(*launch.descriptors)
        _, connection = write_connection_file(str(policy.scratch / "k.json"), transport="ipc", ip="/tmp/k")
        command = [*launch.prefix[: launch.prefix.index("--seccomp")], sys.executable, "-m", "ipykernel_launcher"]
        command += ["-f", "/tmp/k.json", "--HistoryManager.enabled=False"]
        with subprocess.Popen(
            command, env={"HOME": "/tmp"}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as kernel:
            while not (policy.scratch / f"k-{connection['shell_port']}").exists():  # or ZeroMQ waits 100 ms to retry
                assert kernel.poll() is None, kernel.stderr.read()
                time.sleep(0.002)
            client = BlockingKernelClient()
            client.load_connection_info({**connection, "ip": str(policy.scratch / "k")})
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            assert client.execute("1 + 1", reply=True, timeout=60)["content"]["status"] == "ok"
            elapsed = milliseconds_since(start)
            client.stop_channels()
            kernel.kill()
    return elapsed


def report_starts():
    compileall.compile_dir(WORKER, quiet=1)  # as pip does for every package but an editable one
    rounds = [
        (first_statement_in_ipykernel(), first_statement("bubblewrap"), first_statement("landlock"))
        for _ in range(STARTS)
    ]
    ipykernel, *ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"First statement, median of {STARTS} interleaved starts, self-test included")
    print(f"  confined ipykernel  {ipykernel:5.0f} ms")
    for name, median in zip(["bubblewrap", "landlock"], ours, strict=True):
        print(f"  {name:18}  {median:5.0f} ms  {median / ipykernel:.2f} of ipykernel's")


def stored(blobs):
    blobs.sync()
    return sum(path.stat().st_size for path in blobs.folder.iterdir())


def call_and_snapshot(box, number):
    start = time.perf_counter()
    run(box, f"counter = {number}")
    digest = box.snapshot().digest
    return milliseconds_since(start), digest


def report_snapshots(label, frame):
    with tempfile.TemporaryDirectory() as folder:
        blobs = BlobFolder(Path(folder))
        with closing(LocalSandbox().provision(blobs)) as box:
            run(box, "import numpy as np, pandas as pd; rng = np.random.default_rng(0)")
            without = statistics.median(call_and_snapshot(box, number)[0] for number in range(CALLS))
            size = int(run(box, f"frame = {frame}\nint(frame.memory_usage(deep=True).sum())"))
            first, _ = call_and_snapshot(box, -1)
            once = stored(blobs)
            times, digests = zip(*(call_and_snapshot(box, CALLS + number) for number in range(CALLS)), strict=True)
            a_call = (stored(blobs) - once) / CALLS
        restores = []
        for number, digest in enumerate(digests[:FORKS]):
            start = time.perf_counter()
            with closing(LocalSandbox().provision(blobs, digest)) as fork:
                restores.append(milliseconds_since(start))
                call_and_snapshot(fork, -2 - number)
        print(f"A {size / 1e6:.0f} MB frame of {label}")
        print(f"  first snapshot      {first:5.0f} ms  {once / 1e6:.1f} MB stored")
        print(
            f"  each later call     {statistics.median(times) - without:5.1f} ms more than the {without:.1f} without it"
        )
        print(f"  each later call     {a_call / 1e3:5.1f} kB stored")
        print(f"  restore             {statistics.median(restores):5.0f} ms")
        print(f"  after {CALLS} calls and {FORKS} forks, {stored(blobs) / 1e6:.1f} MB stored")


def report_growth(library, work, rows):
    rng, computed = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        blobs = BlobFolder(Path(folder))
        with closing(LocalSandbox().provision(blobs)) as box:
            meter = Meter(box, blobs)
            table, added = meter.added_by(f"ROWS = {rows}{COLUMNS}{work.table}"), 0
            for number in range(EVERYDAY_CALLS):
                if number % 5 == 0:
                    added += meter.added_by(numbered(rng.choice(work.computing), number + 2))
                    computed += 8 * rows
                else:
                    added += meter.added_by(numbered(rng.choice(work.free), number % 3 + 2))
    sizes = f"table {table / 1e6:.0f} MB, new columns {computed / 1e6:.0f} MB, stored after it {added / 1e6:.0f} MB"
    print(f"  {library:7} {sizes}: {added / computed:.2f} of the new, {1 + added / table:.1f} of the table in all")


if __name__ == "__main__":
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    report_starts()
    for label, frame in FRAMES.items():
        report_snapshots(label, frame)
    print(f"{EVERYDAY_CALLS} everyday calls, of which every fifth computes a column")
    for library, work in WORK.items():
        report_growth(library, work, 2_000_000)
