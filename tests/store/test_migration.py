"""A format-1 log gains the facts that its events held as words, wherever it lies."""

import json
import tarfile
from pathlib import Path

import duckdb
import psycopg
import pytest

import agentnb as nb
from agentnb.store import payloads, schema
from tests.helpers import of_kind, results
from tests.store.make_format_1_facts import BOSS

KILLED = """
    from agentnb.store import schema
    migrate, left = schema.migrate, int(sys.argv[2])
    def counted(execute, *arguments, **options):
        def run(statement, *parameters):
            global left
            result = execute(statement, *parameters)
            left -= not statement.lstrip().startswith("SELECT")
            return result if left else die()
        return migrate(run, *arguments, **options)
    schema.migrate = counted
    nb.Log(location)
    say("opened")
"""


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1-facts.tar.gz")) as archive:
        archive.extractall(folder := tmp_path / "old", filter="data")
    return folder


def placed(old, location):
    """Put the old log at `location`, still in format 1."""
    if not location.startswith("postgresql"):
        Path(location).write_bytes((old / "log.duckdb").read_bytes())
        return location
    with (
        psycopg.connect(location, autocommit=True) as server,
        duckdb.connect(old / "log.duckdb", read_only=True) as file,
    ):
        server.execute("CREATE SCHEMA log;" + schema.MIGRATIONS[0].everywhere + schema.MIGRATIONS[0].postgresql)
        for (table,) in file.sql("SHOW TABLES").fetchall():
            with server.cursor().copy(f"COPY log.{table} FROM STDIN") as copy:
                for row in file.table(table).fetchall():
                    copy.write_row(row)
    return location


def assert_migrated(log, old):
    def by_session(query):
        return dict(log.sql(query).itertuples(index=False))

    assert by_session(
        "select sessions.name, status from tool_calls join sessions using (session_id) where sessions.name > ''"
    ) == {
        "denied": "denied",
        "skipped": "skipped",
        "child withdrawn": "interrupted",
        "waiting": "waiting",
        "mimic": "failed",
        "crash": "failed",
        "interrupted": "interrupted",
        "short results": "completed",
        "unknown": "unknown",
    }
    failures = {kind: kind for kind in ("rate_limited", "unavailable", "stream", "refusal")}
    for view, more in ("steps", {}), ("runs", {"crash": "tool"}):
        assert (
            by_session(f"select name, failure from {view} join sessions using (session_id) where failure > ''")
            == failures | more
        )
    for name in "skipped", "child withdrawn":
        assert (log[name].runs[0].reason, log[name].runs[0].approvals) == ("superseded", [])
    assert log["compacted"][-1].payload["summary_session_id"] == log["compacted"].last_run.children[0].session_id
    assert log["compacted"][-1].payload["names_first_gap"]
    for session_id, position, request in json.loads((old / "requests.json").read_text()):
        assert json.dumps(log.session(session_id).request(position)) == json.dumps(request)


def test_an_old_log_has_its_facts_and_goes_on(api, old, location):
    log = nb.Log(placed(old, location))
    assert_migrated(log, old)
    api.script("Paid it.", "Read it.")
    assert log["waiting"].approve(log["waiting"].last_run.approvals[0]["tool_call_id"], BOSS).text == "Paid it."
    log["short results"].wake()
    assert "7910 characters left out" in results(api.requests[-1])[0]


def test_an_old_export_has_them_too_and_adds_nothing_to_its_own_log(old, log):
    log.import_(old / "export.duckdb")
    assert_migrated(log, old)
    assert nb.Log(old / "log.duckdb").import_(old / "export.duckdb").added == 0


def test_each_old_compaction_finds_its_own_summary_among_equal_ones(old, location):
    with duckdb.connect(old / "log.duckdb") as file:
        [(compacted,)] = file.sql("SELECT session_id FROM names WHERE name = 'compacted'").fetchall()
        [(summary,)] = file.sql("""SELECT session_id FROM events WHERE contains(payload, '"summariser"')""").fetchall()
        # The same again an hour later, in sessions whose ids come first.
        ids = f"WHERE session_id IN ('{compacted}', '{summary}')"
        twin = "replace(session_id, 'ses_', 'ses_!') AS session_id"
        file.sql(f"INSERT INTO sessions SELECT * REPLACE ({twin}, serial + 100 AS serial) FROM sessions {ids}")
        later = "created_at + 3600 AS created_at, run_id || '!' AS run_id, parent_run_id || '!' AS parent_run_id"
        file.sql(f"INSERT INTO events SELECT * REPLACE ({twin}, {later}) FROM events {ids}")
    log = nb.Log(placed(old, location))
    for prefix in "ses_", "ses_!":
        assert log[prefix + compacted[4:]][-1].payload["summary_session_id"] == prefix + summary[4:]


def test_an_old_event_stays_whole_when_its_new_field_makes_it_large(old, location):
    with duckdb.connect(old / "log.duckdb") as file:
        denial = "kind = 'tool_failed' AND contains(payload, 'this call: No.')"
        [(payload,)] = file.sql(f"SELECT payload FROM events WHERE {denial}").fetchall()
        fields = json.loads(payload) | {"input": {"setup": "Quick."}}  # that name is stored apart in a large payload
        fields["error"] += "!" * (payloads.LARGE - len(payloads.dumps(fields)))
        file.execute(f"UPDATE events SET payload = ? WHERE {denial}", [payloads.dumps(fields)])
    log = nb.Log(placed(old, location))
    assert [event.body.input for event in of_kind(log["denied"], "tool_failed")] == [fields["input"]]
    assert log.sql("select error from tool_calls where status = 'denied'").error.tolist() == [fields["error"]]


def test_an_event_of_the_users_stays_theirs_when_its_kind_becomes_ours(old, location):
    with duckdb.connect(old / "log.duckdb") as file:
        mine = """position + 1 AS position, 'run_scored' AS kind, '{"value":"high"}' AS payload"""
        last = "WHERE session_id = (SELECT session_id FROM names WHERE name = 'denied') ORDER BY position DESC LIMIT 1"
        file.sql(f"INSERT INTO events SELECT * REPLACE ({mine}) FROM (FROM events {last})")
    log = nb.Log(placed(old, location))
    assert (log["denied"][-1].kind, log["denied"][-1].payload) == ("emitted_run_scored", {"value": "high"})
    assert log.sql("select * from scores").empty


@pytest.mark.parametrize("statements", range(1, 6))
def test_a_kill_after_any_write_leaves_one_format_or_the_other(old, location, spawn, statements):
    """The writes are the beginning, the new columns, the events, the version and the commit."""
    assert spawn(KILLED, placed(old, location), statements).communicate()[0] == ""
    connect = psycopg.connect if location.startswith("postgresql") else duckdb.connect
    schema_name = "log" if location.startswith("postgresql") else "main"
    with connect(location) as database:
        [(version,)] = database.execute(f"SELECT max(format) FROM {schema_name}.agentnb").fetchall()
        events = database.execute(f"SELECT * FROM {schema_name}.events").fetchall()
    assert (version, len(events[0]), "outcome" in str(events)) == ((2, 24, True) if statements == 5 else (1, 21, False))
    assert_migrated(nb.Log(location), old)
