import json

import pandas as pd
import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentnb as nb
from agentnb.views.diff import diff_view
from agentnb.views.formatting import dollars
from tests.helpers import agent, play, results
from tests.standin import call, cut_stream, http_error, turn

pay = nb.tool(lambda: "Paid.", name="pay", approve=True)


def statuses(log):
    return list(log.sql("select name, status from tool_calls order by started_at").itertuples(index=False, name=None))


def test_a_denied_call_is_denied_and_one_that_only_says_so_has_failed(api, log, session):
    def mimic() -> str:
        raise nb.ToolError("The user denied this call.")

    api.script(call("pay"), call("mimic"), "Done.")
    paused = session.run("Go.", payer := agent(pay, mimic))
    assert statuses(log) == [("pay", "waiting")]
    run = session.deny(paused.approvals[0]["tool_call_id"], "No.", payer)
    assert statuses(log) == [("pay", "denied"), ("mimic", "failed")]
    assert [
        line.split("(")[-1].split()[0].rstrip(")") for line in text_of(run) if " pay " in line or " mimic " in line
    ] == [
        "denied",
        "failed",
    ]
    assert log.summary().failures.place.tolist() == ["tool mimic"]


def text_of(run):
    return [line for line in run._repr_mimebundle_()["text/plain"].splitlines() if "Step" not in line]


def test_a_new_prompt_withdraws_an_approval_also_a_childs(api, log, session):
    play(api, Go=[turn(call("pay"), call("clerk", prompt="Pay")), "Done."], Pay=[call("pay"), "Paid."])
    boss = agent(pay, agent(pay, name="clerk"))
    paused = session.run("Go", boss)
    pause, asked = len(session), [request["tool_call_id"] for request in paused.approvals]
    assert len(asked) == 2
    session.run("Never mind.", boss)

    first = log.run(paused.id)
    assert [(run.reason, run.approvals) for run in (first, *first.children)] == [("superseded", [])] * 2
    assert sorted(statuses(log)) == [("clerk", "interrupted"), ("pay", "skipped"), ("pay", "skipped")]
    assert log.sql("select reason from runs where status = 'paused'").reason.tolist() == ["superseded"] * 2
    assert "%agent approve" not in "".join(text_of(first))

    session.rewind(pause)  # there they still wait
    session.approve(asked[0], boss)
    assert session.approve(asked[1], boss).text == "Done."
    assert results(api.requests[-1]) == ["Paid.", "Paid."]


@pytest.mark.parametrize(
    ("reply", "step", "run"),
    [
        (http_error(429), "rate_limited", "rate_limited"),
        (http_error(500, "rate limit"), "unavailable", "unavailable"),
        (http_error(400), "model", "model"),
        (cut_stream(), "stream", "stream"),
        (turn("No.", stop_reason="refusal"), "refusal", "refusal"),
        (call("crash"), None, "tool"),
    ],
)
@pytest.mark.parametrize("location", ["duckdb"], indirect=True)
def test_a_failure_has_its_kind(api, log, session, reply, step, run):
    api.script(reply)
    with pytest.raises((nb.ModelError, ZeroDivisionError)):
        session.run("Go.", agent(nb.tool(lambda: 1 / 0, name="crash"), retries=0))
    [found] = log.sql(
        "select coalesce(steps.failure, '') step, runs.* from steps join runs using (run_id)"
    ).itertuples()
    assert (found.step or None, found.failure, session.last_run.failure) == (step, run, run)
    assert found.error == session.last_run.error


def test_a_field_that_this_version_does_not_know_is_kept(api, log, session, tmp_path):
    api.script("Hello.", "Again.")
    cost, store = session.run("Hi.", agent()).cost, log._store
    with store.exclusive():
        store.db.rows("""UPDATE log.events SET payload = replace(payload, '"usage":{', '"usage":{"video":[1],')""")
        store.db.rows("""UPDATE log.events SET payload = '{"mood":{"calm":true},' || substr(payload, 2)""")
    nb.close()
    assert [event.payload["mood"] for event in session] == [{"calm": True}] * 4
    assert session.last_run.cost == cost and "completed" in session.last_run._repr_mimebundle_()["text/plain"]

    table = pd.read_parquet(log.export(tmp_path / "export.parquet").path)
    assert [json.loads(payload)["mood"] for payload in table.payload] == [{"calm": True}] * 4
    with nb.Log(tmp_path / "other.duckdb") as other:
        [copy] = other.import_(log.export(tmp_path / "export.duckdb"))
        assert [event.payload["mood"] for event in copy] == [{"calm": True}] * 4
        assert copy[2].payload["usage"]["video"] == [1]
        assert copy.run("Go on.", agent()).text == "Again."


def test_a_run_that_is_resumed_from_the_log_has_its_agents_settings(api, session):
    api.script(call("recall", position=0), *[http_error(500, headers={"retry-after-ms": "1"})] * 4, "Done.")
    session.run("Long. " * 100, nb.Agent(sandbox=False, retries=4, max_result_chars=90), steps=1)
    assert session.wake().text == "Done."
    assert "510 characters left out" in results(api.requests[-1])[0]


def test_a_compaction_costs_the_same_everywhere_and_goes_with_its_branch(api, log, session, tmp_path):
    api.respond = lambda body: "Words. " * 500
    session.run("Go.", agent())
    before = session.fork(name="before")
    session.compact(agent())
    run, cost = session.last_run, log.sql("select sum(cost) from runs").iloc[0, 0]
    assert run.total_cost == pytest.approx(cost) and run.cost < cost
    assert f"· {dollars(cost)} · positions" in text_of(run)[-1]
    sides = diff_view(log._store, ("before", before._head), ("main", session._head))["text/plain"]
    assert "before: 0 steps · 0 calls · $0.00" in sides and dollars(cost - run.cost) in sides

    for name, expected in ("main", cost), ("before", run.cost):
        with nb.Log(tmp_path / f"{name}.duckdb") as other:
            [copy] = other.import_(log.export(tmp_path / f"{name}-export.duckdb", name))
            assert copy.last_run.total_cost == pytest.approx(expected)
    before.compact(agent())
    assert [member.relation for member in log.forget("before", confirm=True)] == ["itself", "child"]
    assert session.last_run.total_cost == pytest.approx(cost)


def test_telemetry_leaves_out_what_an_import_did_not_record(session, tmp_path):
    reply = {"role": "assistant", "content": "Hello.", "usage": {"completion_tokens": 2}}
    (file := tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "Hi."}, reply]))
    listener = nb.OpenTelemetry(exporter := InMemorySpanExporter())
    for event in nb.Log(tmp_path / "imports.duckdb").import_(file)[0]:
        listener(event)
    listener.flush()
    figures = {name: value for name, value in exporter.get_finished_spans()[0].attributes.items() if "usage" in name}
    assert figures == {"gen_ai.usage.output_tokens": 2}
