"""Tables and pictures that tools return."""

import threading

import duckdb
import matplotlib.pyplot as plt
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from PIL import Image

import agentnb as nb
from agentnb.state.progress import Progress
from agentnb.tools.box_pool import BoxPool
from tests.helpers import of_kind
from tests.store.helpers import call, scripted

FRAME = pd.DataFrame({"k": list("abab"), "x": [1, 2, 3, 4], "y": [4, 3, 2, 1]})


def numbers(rows: int):
    return pd.DataFrame({"n": range(rows)})


def outputs(run):
    return [event.body.output.strip() for event in of_kind(run.events, "tool_completed")]


@pytest.fixture
def returned(session):
    def returned(value, **options):
        tool = nb.tool(lambda: value() if callable(value) else value, name="give")
        run = session.run("go", scripted(call("give"), "ok", tools=[tool], **options))
        return of_kind(run.events, "tool_completed")[0].body

    return returned


def test_each_kind_of_table_is_a_variable_of_its_type_also_after_a_restore(session):
    data = {"n": [1, 2, 3]}
    tables = [pd.DataFrame(data), pd.Series(data["n"], name="n"), pl.DataFrame(data), pl.Series("n", data["n"])]
    tables += [pl.LazyFrame(data), pa.table(data), pa.record_batch(data), duckdb.connect().sql("FROM range(1, 4) t(n)")]
    streams = [pa.table(data).to_reader(), duckdb.connect().execute("FROM range(1, 4) t(n)")]
    kinds = [type(table) for table in tables] + [pa.Table] * len(streams)
    tool = nb.tool(lambda number: [*tables, *streams][number], name="9-lives")
    names = [f"_9_lives_result_{number + 1}" for number in range(len(kinds))]
    look = f"""import polars as pl
for t in {", ".join(names)}:
    rows = t.collect() if isinstance(t, pl.LazyFrame) else t
    print(type(t), (rows if "Series" in str(type(t)) else pl.DataFrame(rows)["n"]).sum())"""
    steps = [[call("9-lives", number=number) for number in range(len(kinds))], call("python", code=look), "ok"]
    run = session.run("go", scripted(*steps, tools=[tool], sandbox=True))
    assert [event.body.error for event in of_kind(run.events, "tool_failed")] == []
    for event in of_kind(run.events, "tool_completed")[:-1]:
        heading, *lines = event.body.output.splitlines()
        assert f"`{names[event.body.slot]}`" in heading and [line[-1] for line in lines] == list("n123")
    assert outputs(run)[-1].splitlines() == [f"{kind} 6" for kind in kinds]
    BoxPool.get().close()
    again = session.run("again", scripted(call("python", code=look), "ok", sandbox=True))
    assert outputs(again) == outputs(run)[-1:]


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_large_table_costs_the_same_whatever_its_size(returned, sandbox):
    small, large = (returned(numbers(rows), sandbox=sandbox) for rows in (10_000, 1_000_000))
    assert len(large.output) - len(small.output) == len("1,000,000") - len("10,000")
    assert "1,000,000 × 1" in large.output and "summary" in large.output and len(large.output) < 400
    assert ("You have no sandbox" in large.output) != sandbox and large.shares[0]["name"] == "give_result_2"


def test_a_table_is_whole_or_a_summary_and_never_clipped(returned):
    shown = [returned(numbers(rows), sandbox=True, max_result_chars=400).output for rows in range(50, 62)]
    assert all(len(output) <= 400 for output in shown)
    assert {"summary" in output for output in shown} == {True, False}
    assert all("summary" in out or out.endswith(numbers(rows).to_csv()) for rows, out in enumerate(shown, 50))


def test_tables_inside_a_result_are_taken_out(returned):
    large = numbers(100_000)
    result = returned(
        {"all": large, "again": [large], "few": pl.DataFrame({"a": [[1, 2]]}), "s": large.n}, sandbox=True
    )
    assert [share["name"] for share in result.shares] == ["give_result_1", "give_result_1_2", "give_result_1_3"]
    assert len(result.output) < 2000 and "[1, 2]" in result.output


def test_a_table_that_cannot_be_copied_is_still_shown(returned, monkeypatch):
    assert "in no variable" in returned(pd.DataFrame({"a": [threading.Lock()]}), sandbox=True).output
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := "sk-ant-dummy-in-a-table")
    result = returned(pd.DataFrame({"a": [key, "b"]}), sandbox=True)
    assert not result.shares and result.output.endswith("0,[key removed]\n1,b\n")


def test_a_query_that_fails_inside_a_result_is_the_tools_failure(returned):
    with pytest.raises(duckdb.ConversionException):
        returned({"rows": duckdb.connect().sql("SELECT ('x' || range)::INT FROM range(3)")})


def test_a_steps_tables_outlast_its_snapshot_a_gc_and_an_export(log, session, tmp_path):
    step = [call("numbers", rows=50_000), call("python", code="'numbers_result_1' in dir()")]
    agent = scripted(step, "ok", tools=[nb.tool(numbers, effects=False)], sandbox=True)
    assert "False" in outputs(session.run("go", agent))
    log.gc(history=True)
    log.export(tmp_path / "export.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_(tmp_path / "export.duckdb")
        pd.testing.assert_frame_equal(other.session("main").pull("numbers_result_1"), numbers(50_000))
    [share] = Progress.of(session).shares
    log.forget("main", confirm=True)
    assert not log._store.blobs.has(share["parcel"])


def test_a_check_sees_a_change_that_the_summary_does_not_show(session):
    frame = numbers(50_000)
    agent = scripted(call("give"), call("give"), "ok", tools=[nb.tool(lambda: frame, name="give", effects=False)])
    session.run("go", agent)
    assert session.check(agent).same == 2
    frame.loc[40_000, "n"] = -1
    assert "fingerprint" in repr(session.check(agent)) and not session.check(agent)


def test_a_sub_agents_table_goes_to_its_own_sandbox(session):
    helper = scripted(call("numbers", rows=50_000), "Done.", tools=[numbers], name="helper", sandbox=True)
    [child] = session.run("go", scripted(call("helper", prompt="Go."), "ok", tools=[helper])).children
    assert [share["name"] for share in Progress.of(child.events).shares] == ["numbers_result_1"]
    assert Progress.of(session).shares == []


@pytest.mark.parametrize(
    ("draw", "count", "output"),
    [
        (lambda: FRAME.plot(), 1, ""),
        (lambda: FRAME.hist(), 1, ""),
        (lambda: Figure().subplots().bar([1], [1]), 1, ""),
        (lambda: plt.subplots(1, 2), 1, '["[Picture 1]",["[Picture 1]","[Picture 1]"]]'),
        (lambda: FRAME.groupby("k").plot(), 2, '{"a":"[Picture 1]","b":"[Picture 2]"}'),
        (lambda: {"n": 1, "image": Image.new("RGB", (2, 2))}, 1, '{"n":1,"image":"[Picture 1]"}'),
    ],
)
def test_pictures_are_shown_wherever_they_are(returned, draw, count, output):
    plt.switch_backend("agg")
    plt.close("all")
    result = returned(draw)
    assert (len(result.images), result.output, plt.get_fignums()) == (count, output, [])
