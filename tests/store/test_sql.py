import time

import pandas as pd
import pytest

import agentnb as nb
from tests.helpers import interrupt_when
from tests.store.helpers import call, scripted, with_a_child

COLUMNS = {
    "sessions": "session_id name parent_session_id forked_at",
    "events": "session_id position kind run_id created_at payload",
    "runs": "run_id session_id parent_run_id parent_tool_call_id continues_run_id status prompt text ms cost",
    "steps": "session_id position run_id step model status input_tokens output_tokens cache_read_tokens"
    " first_token_ms ms cost",
    "tool_calls": "session_id position tool_call_id run_id step name input output error status ms",
}


def test_the_views_follow_runs_children_and_forks(log):
    for view, columns in COLUMNS.items():
        assert set(columns.split()) <= set(log.sql(f"from {view}").columns)
    session, agent = log.session("main"), with_a_child()
    run = session.run("Ask the helper.", agent)
    assert len(log.sql("from steps")) == 4
    fork = session.fork(5, name="fork")
    continued = fork.wake(agent)

    runs = log.sql("from runs").set_index("run_id")
    assert list(runs.status) == ["completed"] * 3
    assert runs.parent_run_id[run.children[0].id] == runs.continues_run_id[continued.id] == run.id
    assert log.sql("select name, output from tool_calls order by name").values.tolist() == [
        ["double", "4"],
        ["helper", "Four."],
    ]
    assert len(log.sql("from steps")) == 5  # what the fork shares counts once
    assert list(log.sql("from history('fork')").kind) == [event.kind for event in fork]
    assert log.sql("select forked_at from sessions where parent_session_id = ?", [session.id]).forked_at[0] == 5


def test_a_tool_can_query_its_own_run(log):
    def look() -> str:
        """Look."""
        return log.sql("select status from runs union all select status from tool_calls").status.str.cat(sep=" ")

    log.session("main").run("Look.", scripted(call("look"), "Seen.", tools=[look]))
    assert log.sql("from tool_calls").output[0] == "running running"


def test_sql_cannot_write(log, tmp_path):
    log.session("main").emit("note")
    for query in (
        "delete from log.events",
        "commit; insert into log.names values (9, 'x', 'y', 0)",
        "select 1; drop table log.events",
        "with gone as (delete from log.events returning *) from gone",
        "create view events as select 1",
        "detach log",
        f"copy events to '{tmp_path}/out.csv'",
        "from query('delete from log.events')",
        "",
    ):
        with pytest.raises(nb.UsageError):
            log.sql(query)
    assert len(log.sql("from events")) == len(log["main"]) == 1
    assert not (tmp_path / "out.csv").exists()
    with pytest.raises(nb.UsageError, match="The views are sessions, events"):
        log.sql("from nothing")
    assert (
        log.sql(
            "select score from sessions join mine using (name)", mine=pd.DataFrame({"name": ["main"], "score": [3]})
        ).score[0]
        == 3
    )


@pytest.mark.parametrize("location", ["duckdb"], indirect=True)
def test_mistakes_are_named_and_an_interrupt_stays_one(log):
    with pytest.raises(nb.UsageError, match="runs is one of the log's views"):
        log.sql("from runs", runs=pd.DataFrame({"a": [1]}))
    with pytest.raises(nb.UsageError, match="ON model IN"):
        log.sql("pivot steps on model using sum(cost)")
    assert "a" in log.sql("pivot (select model, cost from steps) on model in ('a') using sum(cost)")
    began = time.process_time()
    interrupt_when(lambda: time.process_time() > began + 0.1)
    with pytest.raises(KeyboardInterrupt):
        log.sql("select count(*) from range(1e10::bigint) where range % 7 = 3")
    assert log.sql("from events").empty
