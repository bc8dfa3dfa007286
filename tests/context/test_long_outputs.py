import json

import pytest

import agentnb as nb
from agentnb.context import long_outputs
from agentnb.errors import LogError

call = nb.ScriptedModel.call
KEY = "dummy-key-in-the-middle"
TEXT = "".join(f"line {number} é\n" for number in range(40_000))


@pytest.fixture(autouse=True)
def lower_limit(monkeypatch):
    monkeypatch.setattr(long_outputs, "LONG", 200_000)


def dump() -> str:
    """Give a lot of text."""
    return TEXT.replace("line 20000 ", f"needle {KEY} ")


WHOLE = dump().replace(KEY, "[key removed]")


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def dumped(log, name="main", *more, **options):
    agent = nb.Agent(nb.ScriptedModel([call("dump"), *more, "Done."]), tools=[dump], sandbox=False, **options)
    log.session(name).run("Go.", agent)
    return log.session(name), agent


@pytest.mark.parametrize("limit", [1000, 30_000, 70_001])
def test_the_model_sees_what_it_would_of_an_output_kept_whole(log, monkeypatch, limit):
    apart, _ = dumped(log, "apart", max_result_chars=limit)
    monkeypatch.setattr(long_outputs, "LONG", 10**9)
    together, _ = dumped(log, "together", max_result_chars=limit)
    assert apart[4].body.bulk and len(apart[4].body.output) < 71_000 and not together[4].body.bulk
    assert apart.output(4) == together.output(4) == WHOLE
    first, second = (session.request(5)["messages"][-1]["content"][0]["content"] for session in (apart, together))
    assert first == second


def test_recall_pages_and_searches_the_middle(log):
    recalls = call("recall", position=4, offset=250_000), call("recall", query="needle")
    session, agent = dumped(log, "main", *recalls, call("recall", position=3, stop=5, offset=250_000))
    assert session.output(8).startswith(WHOLE[250_000:262_000]) and f"{len(WHOLE)} characters" in session.output(8)
    assert f"from offset {WHOLE.index('needle') - 200}" in session.output(12)
    assert session.output(16)[:1000] in WHOLE[249_000:252_000]
    assert session.check(agent, all_tools=True).same == 1
    with pytest.raises(nb.UsageError, match="No call ends at position 0"):
        session.output(0)


def test_gc_keeps_it_and_forget_erases_it(log):
    session, _ = dumped(log)
    dumped(log, "twin")
    digest = session[4].body.bulk["blob"]
    log.gc("main", history=True)
    log.forget("twin", confirm=True)
    assert session.output(4) == WHOLE
    log.forget("main", confirm=True)
    assert not log._store.blobs.has(digest)


def test_exports_and_copies_of_the_log_carry_it(log, tmp_path):
    dumped(log)
    log.export(tmp_path / "out.json")
    assert json.dumps(WHOLE) in json.dumps(json.loads((tmp_path / "out.json").read_text()))
    log.export(tmp_path / "out.duckdb")
    nb.close()
    for number, source in enumerate([tmp_path / "out.duckdb", tmp_path / "log.duckdb"]):
        with nb.Log(tmp_path / f"other{number}.duckdb") as other:
            assert other.import_(source)[0].output(4) == WHOLE


def test_a_lost_blob_is_said_to_be_lost(log):
    session, agent = dumped(log)
    log._store.blobs.keep_only(set())
    with pytest.raises(LogError, match="missing"):
        session.output(4)
    session.run("Again.", agent.replace(model=nb.ScriptedModel([call("recall", position=4, offset=19_000), "No."])))
    assert "characters are lost" in session.output(len(session) - 4)
