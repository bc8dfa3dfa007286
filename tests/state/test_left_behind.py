"""A run says that it waits for a decision exactly when one can still be given."""

import tarfile

import pytest

import agentnb as nb
from agentnb.views.tree import Runs
from tests.helpers import ROOT, agent, play
from tests.standin import call, turn
from tests.state.test_agreement import assert_python_agrees_with_sql

pytestmark = pytest.mark.parametrize("location", ["duckdb"], indirect=True)
pay = nb.tool(lambda: "Paid.", name="pay", approve=True)


@pytest.mark.parametrize("reason", ["superseded", "continued"])
def test_a_run_that_a_fork_moved_on_from_waits_only_in_its_own_session(api, log, session, reason):
    play(api, Go=[call("clerk", prompt="Pay"), "Done.", "So."], Pay=[call("pay"), "Paid."], Stop=["", "So."])
    boss = agent(agent(pay, name="clerk"))
    [asked] = session.run("Go", boss).approvals
    fork = session.fork(name="fork")
    fork.run("Stop", boss) if reason == "superseded" else fork.approve(asked["tool_call_id"], boss)

    inherited = fork.runs[0]
    assert (inherited.status, inherited.reason, inherited.approvals) == ("paused", reason, [])
    assert not any(command in inherited._repr_mimebundle_()["text/plain"] for command in ("approve", "resume"))
    assert [node.report.reason for node in Runs.of(log._store, fork._head, "fork").nodes[:2]] == [reason] * 2
    assert session.runs[0].approvals == [asked] and session.approve(asked["tool_call_id"], boss).text == "Done."


def test_in_a_migrated_log_a_child_of_a_superseded_run_does_not_wait(location, tmp_path):
    with tarfile.open(ROOT / "tests" / "store" / "format-1-facts.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    with nb.Log(tmp_path / "old" / "log.duckdb") as log:
        [child] = log["child withdrawn"].runs[0].children
        assert (child.reason, child.approvals) == ("superseded", [])
        assert log.sql("select status from tool_calls where run_id = ?", [child.id]).status.tolist() == ["skipped"]
        assert log["waiting"].last_run.reason == "approval"
        assert_python_agrees_with_sql(log)


@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt])
def test_a_childs_request_outlives_a_siblings_fault(api, log, session, fault):
    faults = [fault, fault]

    def crash() -> str:
        """Fail twice, each time once the child has paused."""
        while log.sql("from runs where reason = 'approval' and parent_run_id > ''").empty:
            pass
        if faults:
            raise faults.pop()
        return "Fine."

    play(api, Go=[turn(call("clerk", prompt="Pay"), call("crash")), "Done."], Pay=[call("pay"), "Paid."])
    boss = agent(agent(pay, name="clerk"), crash)
    with pytest.raises(fault):
        session.run("Go", boss)
    [asked] = session.last_run.approvals
    assert session.last_run.children[0].approvals == [asked]
    if fault is ZeroDivisionError:  # its call is made again
        with pytest.raises(fault):
            session.wake(boss)
        assert session.last_run.approvals == [asked]
    assert session.approve(asked["tool_call_id"], boss).text == "Done."


def test_showing_a_run_does_not_fix_its_children(api, session):
    api.respond = lambda body: "Words."
    run = session.run("Go.", agent())
    assert "nested" not in run._repr_mimebundle_()["text/plain"] and run.children == []
    session.compact(agent())
    assert len(run.children) == 1 and run.total_cost == session.last_run.total_cost > run.cost
