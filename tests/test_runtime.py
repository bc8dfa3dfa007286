import asyncio
import re
import threading

import psutil

import agentnb as nb
from tests.helpers import ROOT, results, script, wait_until
from tests.standin import call


def test_closing_stops_all_that_the_process_started_and_work_goes_on(api, session):
    async def nap() -> str:
        await asyncio.sleep(0)
        return "Rested."

    nb.close()
    threads = set(threading.enumerate())
    processes, agent = set(psutil.Process().children(recursive=True)), nb.Agent(tools=[nap])
    api.script(
        [call("python", code="x = 41"), call("nap")], "Done.", [call("python", code="x + 1"), call("nap")], "Done."
    )
    session.run("Go.", agent)
    assert set(psutil.Process().children(recursive=True)) > processes
    nb.close()
    assert set(psutil.Process().children(recursive=True)) <= processes
    wait_until(lambda: {t for t in threading.enumerate() if t.name.startswith("agentnb")} <= threads, 10)
    session.run("Go on.", agent)
    assert results(api.requests[-1])[-2:] == ["42\n", "Rested."]


def test_a_forked_process_closes_nothing_of_its_parents(api, tmp_path):
    api.script(
        call("python", code="import socket; kept = (n for n in [42])"),
        "Done.",
        call("python", code="next(kept)"),
        "Done.",
    )
    code = """
        session = log.session("main")
        session.run("Go.")
        if not os.fork():
            nb.close()
            os._exit(0)
        os.wait()
        session.run("Go on.")
    """
    assert script(code, tmp_path).wait() == 0
    assert results(api.requests[-1])[-1] == "42\n"


def test_only_the_store_touches_the_database_and_only_the_runtime_has_hooks():
    def users(pattern):
        files = (ROOT / "agentnb").rglob("*.py")
        found = (file for file in files if re.search(pattern, file.read_text()) and "worker" not in file.parts)
        return {file.relative_to(ROOT / "agentnb").as_posix() for file in found}

    assert {name.split("/")[0] for name in users(r"\bstore\.(db|select)\b|\b(FROM|INTO) log\.")} == {"store"}
    assert users(r"atexit|register_at_fork") == {"support/runtime.py"}
