import os
import subprocess
import sys
import textwrap

import pytest

import agentnb as nb
from tests.store.cluster import Cluster, programs

PRELUDE = """
import os, signal, sys, time
import agentnb as nb
from agentnb import events as ev
def note(session_id, position, **payload):
    return ev.new_event(session_id, position, None, ev.Emitted(payload), "note")
def die():
    os.kill(os.getpid(), signal.SIGKILL)
def say(*words):
    print(*words, flush=True)
location = sys.argv[1]
"""


@pytest.fixture(scope="session")
def cluster():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's server is not installed")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def url(cluster):
    return cluster.empty_database()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.duckdb"


@pytest.fixture(params=["duckdb", "postgresql"])
def location(request):
    return str(request.getfixturevalue("path" if request.param == "duckdb" else "url"))


@pytest.fixture
def log(location):
    with nb.Log(location) as log:
        yield log


@pytest.fixture
def store(log):
    return log._store


@pytest.fixture
def spawn(tmp_path):
    """Starts Python on some code, with the log's `location` and a few helpers ready. Its output is a pipe."""
    processes = []

    def start(code, location, *arguments):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(location), *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
