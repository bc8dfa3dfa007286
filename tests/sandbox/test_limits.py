"""Limits, deaths and interrupts."""

import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentnb.errors import SandboxError
from agentnb.sandbox.local import LocalSandbox
from tests.sandbox.helpers import eventually, family, run, running


@pytest.mark.parametrize(
    ("limit", "language", "source", "message"),
    [
        ({"timeout": 0.3}, "bash", "trap '' INT TERM; sleep 99", "time limit of 0.3 s"),
        ({"max_memory": 150e6}, "python", "x = b'x' * 200_000_000; import time; time.sleep(99)", "limit of 150 MB"),
        ({"max_processes": 10}, "bash", "for i in {1..20}; do (setsid sleep 99 &); done; sleep 99", "10 processes"),
        ({"max_workspace": 10**6}, "bash", "head -c 600000 /dev/zero | tee a > $TMPDIR/b; sleep 99", "limit of 1 MB"),
    ],
)
def test_passing_a_limit_ends_the_box(start, backend, limit, language, source, message):
    box = start(backend, **limit)
    error = box.execute(language, source).error
    assert message in error and f"LocalSandbox({next(iter(limit))}=" in error
    eventually(lambda: not box.alive)


def test_output_keeps_its_start_and_end(start):
    output = run(start(max_output=1000), "echo first; head -c 3000000 /dev/zero; echo last", "bash")
    assert output.startswith("first") and output.endswith("last") and len(output) < 1100
    assert "3 MB left out" in output


def test_a_full_workspace_gets_no_snapshot(start):
    box = start(max_workspace=1000)
    box.execute("bash", "head -c 2000 /dev/zero > big")
    with pytest.raises(SandboxError, match=r"workspace limit of 1 kB|has ended"):
        box.snapshot()
    eventually(lambda: not box.alive)


def test_a_crash_keeps_what_was_printed(start, backend):
    box = start(backend)
    execution = box.execute("python", "print('so far'); import ctypes; ctypes.string_at(0)")
    assert execution.output == "so far\n" and "SIGSEGV" in execution.error
    with pytest.raises(SandboxError, match="has ended"):
        box.snapshot()


def test_an_interrupt_sent_to_a_thread_ends_the_box(start, backend):
    box = start(backend)
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_ident).result()
        call = pool.submit(box.execute, "python", "open('started', 'w')\nwhile True: pass")
        eventually((box._process.folder / "workspace/started").exists)
        processes = family(box)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
        assert isinstance(call.exception(30), KeyboardInterrupt)
    assert not box.alive
    eventually(lambda: not running(processes))


def test_a_box_outlives_the_thread_that_started_it(start, backend):
    with ThreadPoolExecutor(1) as pool:
        box = pool.submit(start, backend).result()
    assert run(box, "sleep 0.3; echo here", "bash") == "here"


def test_a_forgotten_box_ends(blobs):
    box = LocalSandbox().provision(blobs)
    processes = family(box)
    del box
    gc.collect()
    eventually(lambda: not running(processes))
