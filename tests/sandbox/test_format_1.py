"""Snapshots that an earlier agentnb wrote."""

import sys
import tarfile
from pathlib import Path

import pytest

import agentnb as nb
from agentnb.tools.box_pool import BoxPool
from tests.helpers import of_kind
from tests.sandbox.helpers import needs_pandas_3
from tests.store.helpers import call, scripted

QUESTION = "same is frame, frame.s[1], frame.x.sum(), helper.RATE, os.environ['MODE'], os.listdir(), random.random()"
ANSWER = "(True, 'b', np.float64(0.0), 2, 'fast', ['helper.py'], 0.13436424411240122)"


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    yield tmp_path / "old"
    BoxPool.get().close()


def result_of(session, source):
    session.run("Look.", scripted(call("python", code=source), "Done.", sandbox=True))
    BoxPool.get().stop(session.id)
    return of_kind(session, "tool_completed")[-1].payload


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="its functions are Python 3.11's")
@needs_pandas_3
def test_it_outlives_gc_restores_and_goes_on_in_the_new_format(folder):
    with nb.Log(folder / "log.duckdb") as log:
        assert log.gc() == 0
        first = result_of(log["main"], f"print(({QUESTION}), Point().far)")
        assert first["output"].strip() == f"{ANSWER} 42"
        assert "numbers" in first["sandbox"]["notice"] and "libraries' settings" in first["sandbox"]["notice"]
        later = result_of(log["main"], "scaled(2), same is frame")
        assert later["output"].strip() == "(84, True)" and "notice" not in later["sandbox"]


@needs_pandas_3
def test_it_exports_as_it_did(folder, log, tmp_path):
    with nb.Log(folder / "log.duckdb") as old:
        exported = old.export(tmp_path / "new.duckdb")
        results = [event.payload for event in of_kind(old["main"], "tool_completed")]
    assert (exported.snapshots, exported.left_out) == (1, [])
    for path in folder / "export.duckdb", exported.path:  # the second would be refused if it named another snapshot
        log.import_(path)
    assert [event.payload for event in of_kind(log["main"], "tool_completed")] == results
    assert log["main"].pull("frame").shape == (10_000, 2)
