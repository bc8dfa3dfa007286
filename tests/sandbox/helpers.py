import os
import pickle
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.support.blobs import put_chunks

CHECKOUT = Path(__file__).resolve().parents[2]

# Code for a box to write on its own pipe, in place of the worker.
ON_THE_PIPE = """
import inspect, os
worker = next(caller.frame.f_locals["self"] for caller in inspect.stack(0) if caller.function == "serve")
wire = worker._wire
"""

needs_pandas_3 = pytest.mark.skipif(version("pandas") < "3", reason="it needs copy-on-write, or the str dtype")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def run(box, source, language="python"):
    execution = box.execute(language, dedent(source))
    assert execution.error is None, f"{execution.output}{execution.error}"
    return execution.output.strip()


def share(blobs, name, parcel):
    kind = "variable" if parcel.pickle else "path"
    return {"kind": kind, "name": name, "summary": "", "fingerprint": None, "parcel": parcel.store(blobs)}


def variable(blobs, name, value):
    buffers = []
    stream = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return share(
        blobs, name, ShareManifest(put_chunks(blobs, stream), [put_chunks(blobs, part.raw()) for part in buffers])
    )


def family(box):
    """The supervisor and everything under it."""
    supervisor = psutil.Process(box._process.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
