import gzip
from pathlib import Path

import pytest

import agentnb as nb
from agentnb.store import schema
from tests.store.helpers import output_of, with_a_child

NEXT_FORMAT = """
    from agentnb.store import schema
    schema.MIGRATIONS.append(schema.Migration("CREATE TABLE log.later (n INTEGER); DELETE FROM log.names"))
"""
FAULTS = {
    "fails": """
    schema.MIGRATIONS[-1] = schema.Migration(schema.MIGRATIONS[-1].everywhere + "; SELECT nonsense")
    """,
    "is killed": """
    migrate = schema.migrate
    def until_commit(execute, *arguments, **options):
        return migrate(lambda statement: die() if statement == "COMMIT" else execute(statement), *arguments, **options)
    schema.migrate = until_commit
    """,
}
OPEN = """
    try:
        say(nb.Log(location)._store.db.rows(schema.FORMAT)[0][0])
    except nb.LogError:
        say("refused")
"""


def test_a_migration_happens_wholly_or_not_at_all_and_a_newer_log_is_refused(log, store, location, spawn):
    event = log.session("main").emit("note")
    for fault, said in zip(FAULTS.values(), ("refused\n", ""), strict=True):
        assert spawn(NEXT_FORMAT + fault + OPEN, location).communicate()[0] == said
        assert log["main"][:] == [event]
        assert store.db.rows(schema.FORMAT) == [(len(schema.MIGRATIONS),)]
    assert output_of(spawn(NEXT_FORMAT + OPEN, location)) == f"{len(schema.MIGRATIONS) + 1}\n"
    with pytest.raises(nb.LogError, match=r"has log format \d+, and this agentnb reads up to \d+. Upgrade"):
        nb.Log(location)


def test_a_format_1_log_opens_and_goes_on(path):
    path.write_bytes(gzip.decompress(Path(__file__).with_name("format-1.duckdb.gz").read_bytes()))
    log = nb.Log(path)
    assert sorted(log.sql("from sessions").name.dropna()) == ["fork", "main", "main~1", "paused"]
    main, [run] = log["main"], log["main"].runs
    assert (run.text, [child.text for child in run.children]) == ("It says four.", ["Four."])
    assert main[-1].payload == {"large": "é" * 5000, "odd": "\0\ud800"}
    assert log["main~1"][-1].payload == {"text": "Left behind."}
    assert main.context()[0]["content"][-1]["text"] == "Ask the helper, please."
    assert main.request(1)["messages"][0]["content"][-1]["text"] == "Ask the helper."
    assert (log["fork"][:5], log["fork"].last_run.continues_run_id) == (main[:5], run.id)
    assert log.sql("from runs").status.value_counts().to_dict() == {"completed": 4, "paused": 1}
    assert log["paused"].wake(with_a_child()).text == "It says four."
