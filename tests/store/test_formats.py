import pytest

import agentnb as nb
from agentnb.store import schema
from tests.store.helpers import output_of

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
