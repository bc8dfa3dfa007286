import hashlib
import itertools
import linecache
import textwrap

import pytest

_cell_numbers = itertools.count()


class MemoryBlobs(dict):
    def put(self, data):
        digest = hashlib.sha256(data).hexdigest()
        self[digest] = bytes(data)
        return digest

    def join(self, digests):
        return b"".join(self[digest] for digest in digests)


@pytest.fixture
def blobs():
    return MemoryBlobs()


@pytest.fixture
def notebook():
    """Runs cells as IPython does, in a new namespace, and returns the namespace."""

    def run(*cells):
        namespace = {"__name__": "__main__"}
        for cell in map(textwrap.dedent, cells):
            name = f"<cell {next(_cell_numbers)}>"
            linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
            exec(compile(cell, name, "exec"), namespace)
        return namespace

    return run


@pytest.fixture
def key(monkeypatch):
    dummy = "sk-ant-dummy-for-the-sharing-tests"
    monkeypatch.setenv("ANTHROPIC_API_KEY", dummy)
    return dummy
