"""Each program runs in one live sandbox, and again with a restore after every call. RESTORE_SEEDS=50 runs longer."""

import os

import pytest

from agentnb.tools.box_pool import BoxPool
from tests.sandbox.programs import program
from tests.store.helpers import call, scripted

SEEDS = int(os.environ.get("RESTORE_SEEDS", 0))
CALLS = 16 if SEEDS else 6


def results_of(session, calls, *, restoring):
    results = []

    def after(event):
        if event.kind in ("tool_completed", "tool_failed"):
            results.append(event.payload)
            if restoring:
                BoxPool.get().stop(session.id)

    steps = [call("python", code=each.source) for each in calls]
    session.run("Work.", scripted(*steps, "Done.", sandbox=True), on_event=after)
    BoxPool.get().stop(session.id)
    return results


@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_each_result_is_the_same_or_a_notice_came_first(log, seed):
    calls = program(seed, CALLS)
    live = results_of(log.session("live"), calls, restoring=False)
    restored = results_of(log.session("restored"), calls, restoring=True)
    assert "error" not in live[0], live[0]["error"]
    for each, expected, found in zip(calls, live, restored, strict=True):
        notice = found["sandbox"].get("notice", "").partition("\n")[0]
        if each.needs:  # a notice excuses only what it names
            assert notice.startswith("[The sandbox was restored, but without") and each.needs in notice
        else:
            assert "was restored" not in notice or "setting TimeZone" in notice  # DuckDB's outlasts a change of TZ
            for part in "error", "output", "images", "tables":
                assert found.get(part) == expected.get(part), each.source
