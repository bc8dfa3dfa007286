"""Processes to kill. Each is forked from one server, so that a kill costs no start-up."""

import functools
import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager

from tests.helpers import ROOT


def tell(*news):
    """From a worker to the campaign, in one write, which a kill cannot cut."""
    os.write(1, f"{json.dumps(news)}\n".encode())


def watched(phase, function):
    """The function, telling when it begins and ends."""

    @functools.wraps(function)
    def watch(*arguments, **options):
        tell("began", phase, time.monotonic())
        result = function(*arguments, **options)
        tell("ended", phase, time.monotonic())
        return result

    return watch


def serve(name):
    part = importlib.import_module(name)
    part.load()
    for line in sys.stdin:
        if not (pid := os.fork()):
            tell(os.getpid())
            try:
                part.work(*json.loads(line))
                tell("finished")
            except BaseException:
                tell("failed", traceback.format_exc())
            while True:  # it never gets to tidy up, and its id is never another process's
                signal.pause()
        tell("gone", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


class Worker:
    """Lives for a `with` block, and is then killed. `news` is all that it told."""

    def __init__(self, server, *arguments):
        print(json.dumps(arguments, default=str), file=server.stdin, flush=True)
        self._server, self.news = server, []
        [self._pid] = json.loads(server.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if ["gone"] not in (news[:1] for news in self.news):
            os.kill(self._pid, signal.SIGKILL)
            while self._listen()[0] != "gone":
                pass
        for kind, *details in self.news:
            assert kind != "failed", details[0]
        assert self.news[-1] == ["gone", -signal.SIGKILL], "the worker died by itself"

    @property
    def finished(self):
        return ["finished"] in self.news

    def wait_for(self, *wanted):
        """Or for the end of its work."""
        while (news := self._listen())[0] not in ("finished", "failed", "gone") and news[:2] != [*wanted]:
            pass

    def _listen(self):
        self.news.append(json.loads(self._server.stdout.readline()))
        return self.news[-1]


@contextmanager
def workers(part, folder, env=None):
    """Gives a function that starts a `Worker` on the module `part`'s `work`."""
    command = [sys.executable, "-c", f"from {__name__} import serve; serve({part!r})"]
    env = os.environ | (env or {}) | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield functools.partial(Worker, server)
