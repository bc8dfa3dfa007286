import atexit
import os
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import agentnb as nb
from tests.helpers import text
from tests.kernels import Result
from tests.store.conftest import cluster, url

__all__ = ["cluster", "url"]


class Shell:
    """IPython in this process, for the many cases that need no kernel of their own."""

    def __init__(self):
        self.start()

    def start(self, batch=False):
        InteractiveShell.clear_instance()
        self.ipython = InteractiveShell.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
        getattr(self.ipython.history_manager, "outputs", {}).clear()  # all shells share it
        atexit.unregister(self.ipython.atexit_operations)  # hundreds of these would take minutes
        self.batch = batch
        self.run("%load_ext agentnb\nimport agentnb as nb")

    def attempt(self, code, cell=None, page=None):
        request = {"header": {"msg_id": os.urandom(8).hex()}, "content": {"allow_stdin": not self.batch}}
        self.ipython.parent_header = request | {"metadata": {} if page is None else {"agentnb": page}}
        with capture_output() as captured:
            done = self.ipython.run_cell(code, store_history=True, cell_id=None if self.batch else cell)
        result = Result([{"text/plain": captured.stdout}, *(output.data for output in captured.outputs)])
        result.error = done.error_in_exec or done.error_before_exec
        return result

    def run(self, code, cell=None):
        result = self.attempt(code, cell)
        if result.error:
            raise result.error
        return result

    def __getitem__(self, name):
        return self.ipython.user_ns[name]


@pytest.fixture
def shell(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    yield Shell()
    InteractiveShell.clear_instance()


@pytest.fixture
def notebook_log(tmp_path):
    return nb.Log(tmp_path / ".agentnb" / "log.duckdb")


@pytest.fixture
def numbered(api):
    """Every answer is new, so a replayed one can be told from a fresh one."""
    api.respond = lambda body: f"answer-{len(api.requests)}."
    return lambda: text(api.requests[-1]["messages"])
