"""Python, SQL, the views, the exports, telemetry and `map` give the same facts about any history."""

import contextlib
import json
import os
import random
from collections import defaultdict

import pandas as pd
import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentnb as nb
from agentnb.state.run_state import Spending
from agentnb.views.formatting import spent
from tests.standin import call, cut_stream, http_error, turn
from tests.views.helpers import words

SEEDS = int(os.environ.get("HISTORY_SEEDS", 4))
TOKENS = list(nb.Usage.__slots__)
RUN_FACTS = ["status", "reason", "error", "failure", "ms", "cost", "parent_run_id"]


def rows(log, query):
    frame = log.sql(query).astype(object)
    return list(frame.where(frame.notna(), None).itertuples(index=False))


def total(costs):
    return None if None in costs else pytest.approx(sum(costs))


def assert_python_agrees_with_sql(log):
    listed, calls, steps = rows(log, "from runs"), rows(log, "from tool_calls"), rows(log, "from steps")
    scores = rows(log, "from scores")

    def family(run_id):
        return [run_id, *(member for row in listed if row.parent_run_id == run_id for member in family(row.run_id))]

    for row in listed:
        run, members = log.run(row.run_id), family(row.run_id)
        assert [getattr(run, fact) for fact in RUN_FACTS] == pytest.approx([getattr(row, f) for f in RUN_FACTS])
        assert (run.text, run.trace().steps) == (row.text or "", row.steps)
        for usage, ids in (run.usage, [run.id]), (run.total_usage, members):
            assert usage == nb.Usage(*(sum(getattr(s, n) or 0 for s in steps if s.run_id in ids) for n in TOKENS))
        assert run.total_cost == total([other.cost for other in listed if other.run_id in members])
        own = {found.tool_call_id: found.status for found in calls if found.run_id == run.id}
        assert own == {id: span.status for id, span in run.trace().calls.items()}
        waiting = {request["tool_call_id"] for request in run.approvals}
        assert waiting & own.keys() == {id for id, status in own.items() if status == "waiting"}
        assert run.scores == {score.name: score.value for score in scores if score.run_id == run.id}
        assert run.reason != "superseded" or not waiting


def assert_views_agree(run, shown):
    assert spent(Spending(run.usage, run.cost)) in shown
    assert not run.children or f": {spent(Spending(run.total_usage, run.total_cost))}" in shown
    assert run.status in shown
    assert all(span.status in shown for span in run.trace().calls.values() if span.status != "completed")


def assert_state_agrees_with_sql(log, session):
    """It holds exactly the calls of the session's history that completed, in order."""
    history = rows(log, f"from history('{session.id}') where kind = 'tool_completed'")
    inputs = {found.tool_call_id: found.input for found in rows(log, "from tool_calls where name = 'work'")}
    ids = [json.loads(event.payload)["tool_call_id"] for event in history]
    worked = [json.loads(inputs[id])["how"] for id in ids if id in inputs]
    assert session.state.get("worked", []) == worked
    assert not session.last_run or session.last_run.state == session.state


def random_agent(rng, log, depth=0):
    def work(how: str) -> str:
        """End in the way that is asked."""
        nb.current_call().state.setdefault("worked", []).append(how)
        if how == "look":
            assert_python_agrees_with_sql(log) if not depth and is_alone(log) else None
        elif how == "refuse":
            raise nb.ToolError("The user denied this call.")  # only words
        elif how == "crash":
            raise ZeroDivisionError
        elif how == "interrupt":
            raise KeyboardInterrupt
        return "Done."

    tools = [nb.tool(work, parallel=False), nb.tool(lambda: "Paid.", name="pay", approve=True)]
    tools += [random_agent(rng, log, depth + 1)] if depth < 2 else []
    model = rng.choice(["claude-sonnet-5-6"] * 6 + ["unpriced"])
    return nb.Agent(model, name="helper", tools=tools, sandbox=False, retries=0, max_steps=rng.choice([3, 50]))


def is_alone(log):
    """Whether this call is the only work that is going on, so that the log stands still."""
    return log.sql("from tool_calls where status = 'running'").shape[0] == 1 and not any(
        "helper" in str(event.payload.get("content")) for event in nb.current_call().events[-8:]
    )


def random_reply(rng, body):
    names = [tool["name"] for tool in body.get("tools", ())]
    ways = ["fine", "look", "look", "refuse", "crash", "interrupt"]
    calls = [call("work", how=rng.choice(ways)), call("pay"), *[call("helper", prompt="Help.")] * ("helper" in names)]
    roll = rng.random()
    if roll < 0.55 and "work" in names:
        return turn(*rng.choices(calls, k=rng.choice([1, 1, 2, 3])))
    if roll < 0.7:
        return rng.choice([cut_stream(), http_error(429), turn("No.", stop_reason="refusal")])
    return "Answered."


def import_a_list(rng, log, path):
    usage = rng.choice([None, {"prompt_tokens": 90, "completion_tokens": 7}, {"output_tokens": 3}])
    asked = [{"id": "a", "function": {"name": "work", "arguments": "{}"}}]
    messages = [
        {"role": "user", "content": f"Question {rng.random()}."},
        {"role": "assistant", "content": "", "tool_calls": asked, "usage": usage, "model": "gpt-5.4"},
        *rng.choice([[], [{"role": "user", "content": "Never mind."}]]),
        *rng.choice([[], [{"role": "assistant", "content": "So.", "usage": usage, "model": "gpt-5.4"}]]),
    ]
    path.write_text(json.dumps(messages))
    return log.import_(path)[0]


@pytest.mark.parametrize(
    ("seed", "location"), [(n, "duckdb" if n % 4 else "postgresql") for n in range(SEEDS)], indirect=["location"]
)
def test_every_way_of_looking_gives_the_same_facts(api, log, seed, tmp_path):
    rng = random.Random(seed)
    api.respond = lambda body: random_reply(rng, body)
    log.subscribe(telemetry := nb.OpenTelemetry(exporter := InMemorySpanExporter()))
    sessions, agent = [log.session("main")], random_agent(rng, log)

    def somewhere():
        return rng.randint(0, len(session))

    def decide():
        for request in session.last_run.approvals[:1] if session.last_run else ():
            rng.choice([session.approve, session.approve, session.deny])(request["tool_call_id"], agent=agent)

    def bring_in():
        sessions.append(imported := import_a_list(rng, log, tmp_path / f"{len(sessions)}.json"))
        for event in imported:
            telemetry(event)

    actions = [
        *[lambda: session.run("Go.", agent, steps=rng.choice([None, None, 1]))] * 4,
        *[lambda: session.wake(agent), decide, decide] * 2,
        lambda: sessions.append(session.fork(somewhere())),
        lambda: session.rewind(max(somewhere(), somewhere())),
        lambda: session.retry(somewhere(), agent),
        lambda: session.compact(agent),
        lambda: session.compact(agent),
        bring_in,
    ]
    for _ in range(35):
        session = rng.choice(sessions[-2:])
        with contextlib.suppress(nb.UsageError, nb.ModelError, ZeroDivisionError, KeyboardInterrupt):
            rng.choice(actions)()

    api.respond = lambda body: call("helper", prompt="Help.") if "Row" in str(body["messages"][-1]) else "Answered."
    # The second time they replay, with a compaction since, and are scored anew.
    for compacted, score in enumerate([lambda run: {"score": 0, "old": 1}, lambda run: len(run.text)]):
        table = log.map(["Row 1.", "Row 2."], agent, score=score, progress=False).astype(object)
        for row in table.where(table.notna(), None).itertuples():
            assert (row.status, row.cost) == pytest.approx((log.run(row.run_id).status, log.run(row.run_id).total_cost))
            assert log.run(row.run_id).scores["score"] == row.score
        log[table.session[compacted]].compact(agent)

    assert_python_agrees_with_sql(log)
    for session in sessions:
        assert_state_agrees_with_sql(log, session)
    runs = [log.run(row.run_id) for row in rows(log, "from runs")]
    page = words(log.export(tmp_path / "all.html").path.read_text())
    for run in runs:
        bundle = run._repr_mimebundle_()
        for shown in bundle["text/plain"], words(bundle["text/html"]), page:
            assert_views_agree(run, shown)
        assert ("%agent approve" in bundle["text/plain"]) == bool(run.approvals)

    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_(log.export(tmp_path / "all.duckdb"))
        for query in (
            "from runs order by run_id",
            "from steps order by all",
            "from tool_calls order by all",
            "from scores order by all",
        ):
            assert rows(other, query) == rows(log, query)
    events = pd.read_parquet(log.export(tmp_path / "all.parquet").path)
    for run in runs:
        own = events[events.run_id == run.id]
        assert nb.Usage(*own[TOKENS].sum()) == run.usage and (run.cost is None or own.cost.sum() == total([run.cost]))
    failed = events[events.kind == "tool_failed"]
    statuses = {row.tool_call_id: row.status for row in rows(log, "from tool_calls")}
    assert dict(zip(failed.tool_call_id, failed.outcome, strict=True)).items() <= statuses.items()

    telemetry.flush()
    spans = defaultdict(list)
    for span in exporter.get_finished_spans():
        spans[span.attributes["agentnb.run.id"]].append(span.attributes)
    for run in runs:
        said = spans[run.id]
        assert sum(about.get("gen_ai.usage.output_tokens", 0) for about in said) == run.usage.output_tokens
        assert run.cost is None or sum(about.get("agentnb.cost", 0) for about in said) == total([run.cost])
        if run.reason != "died":
            assert [about["agentnb.run.status"] for about in said if "agentnb.run.status" in about][-1] == run.status
        ended = {
            about["gen_ai.tool.call.id"]: about["agentnb.tool.status"]
            for about in said
            if "agentnb.tool.status" in about
        }
        assert ended == {id: span.status for id, span in run.trace().calls.items() if span.closing}
