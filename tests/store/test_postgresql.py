"""What only a shared database has to get right."""

import pickle
import sys
import threading
import traceback

import psycopg
import pytest

import agentnb as nb
from agentnb.store.addresses import address_of, secrets_for
from agentnb.store.postgresql import database
from tests.store.cluster import PASSWORD, USER
from tests.store.helpers import call, note, output_of, scripted, with_a_child


@pytest.fixture
def location(url):
    return url


def test_the_password_is_never_stored_or_shown(log, url, cluster):
    session = log.session("main")
    session.run(f"Connect to {url}", scripted("No."))
    wrong = url.replace(PASSWORD, "dummy-wrong-password").replace("agentnb_", "another_")
    with pytest.raises(nb.LogError, match="password authentication failed") as refusal:
        nb.Log(wrong)
    shown = [log, log.path, pickle.dumps((log, session)), cluster.execute("SELECT payload FROM log.events")]
    assert "dummy-" not in repr(shown) + str(refusal.value) + "".join(
        traceback.format_exception(refusal.value, limit=0)
    )


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("postgres://me:p%40ss@127.0.0.1:1/a", "postgresql://me@127.0.0.1:1/a"),
        ("postgresql://127.0.0.1:1/b?password=p%40ss&sslmode=require", "postgresql://127.0.0.1:1/b?sslmode=require"),
    ],
)
def test_an_address_is_a_url_less_its_password(given, address):
    assert (address_of(given), secrets_for(address)) == (address, {"password": "p@ss"})


def test_a_url_that_cannot_be_read_is_not_repeated():
    for url in ("postgresql://me:du@mmy@127.0.0.1:1/a", "postgresql://me:du/mmy@127.0.0.1:1/a", "mysql://me:dummy@x"):
        with pytest.raises(nb.UsageError) as refusal:
            nb.Log(url)
        assert "mmy" not in str(refusal.value)


def test_a_missing_extra_is_one_line(monkeypatch):
    monkeypatch.delitem(sys.modules, "agentnb.store.postgresql.database")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(nb.UsageError, match=r"^A PostgreSQL log needs psycopg: pip install .*$"):
        nb.Log("postgresql://127.0.0.1:1/unused")


def test_a_run_outlasts_a_crash_of_the_server_and_keeps_its_claim(log, url, cluster):
    made, restart = [], threading.Timer(0.1, cluster.start)

    def crash() -> str:
        """Stop the server."""
        made.append("crash")
        cluster.crash()
        with pytest.raises(nb.LogError, match="Cannot reach"):
            nb.Log(url)
        restart.start()
        return "Down."

    def locks() -> int:
        """Count the server's locks."""
        return cluster.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")[0][0]

    run = log.session("main").run("Go.", scripted(call("crash"), call("locks"), "Done.", tools=[crash, locks]))
    restart.join()
    assert (run.status, made) == ("completed", ["crash"])
    assert list(log.sql("from tool_calls order by position").output) == ["Down.", "1"]


def test_an_append_whose_answer_is_lost_is_not_doubled(store, cluster, monkeypatch):
    id, write = store.sessions.create(), store.db.write_events

    def write_and_lose_the_answer(*arguments):
        write(*arguments)
        cluster.drop_connections()
        store.db.rows("SELECT 1")

    monkeypatch.setattr(store.db, "write_events", write_and_lose_the_answer)
    events = [note(id, 0), note(id, 1, text="x" * 5000)]
    with store.claims.claim(id) as epoch:
        store.append(events, epoch)
    assert store.history(id) == events


def test_a_harness_that_was_cut_off_and_replaced_cannot_append(log, store, url, cluster, spawn):
    id = log.session("main").id
    code = """
        session = nb.Log(location)["main"]
        with session._store.claims.claim(session.id):
            pass
    """
    with store.claims.claim(id) as epoch:
        cluster.drop_connections()
        output_of(spawn(code, url))
        with pytest.raises(nb.Conflict, match="taken this session over"):
            store.append([note(id, 0)], epoch)
    assert store.history(id) == []


def test_whoever_holds_the_log_stops_no_reader_and_no_running_session(url, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.2)
    log = nb.Log(url)
    store, id = log._store, log.session("main").id
    with store.claims.claim(id) as epoch, psycopg.connect(url) as holder:
        holder.execute(f"SELECT pg_advisory_lock({database.LOG_LOCK}, 0)")
        store.append([note(id, 0)], epoch)
        assert len(store.history(id)) == len(log.sql("from events")) == 1
        with pytest.raises(nb.LogError, match="suspended"):
            log.session("new")


def test_a_damaged_blob(store, cluster):
    digest = store.blobs.put(b"a snapshot")
    cluster.execute("UPDATE log.blobs SET data = 'a snapshoT'")
    with pytest.raises(nb.LogError, match="is damaged"):
        store.blobs.get(digest)


def test_a_session_copies_from_a_file_and_back(log, tmp_path):
    source, back = nb.Log(tmp_path / "source.duckdb"), nb.Log(tmp_path / "back.duckdb")
    source.session("main").run("Ask the helper.", with_a_child())
    for origin, target, name in ((source, log, "there.duckdb"), (log, back, "again.duckdb")):
        origin.export(tmp_path / name, "main")
        [copy] = target.import_(tmp_path / name)
        assert (copy[0].id, copy[1:]) == (source["main"][0].id, source["main"][1:])
        assert [child.text for child in copy.last_run.children] == ["Four."]


def test_a_role_that_may_only_select_can_read(log, url, cluster):
    event = log.session("main").emit("note")
    cluster.execute(f"""CREATE ROLE student LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA log TO student; GRANT SELECT ON ALL TABLES IN SCHEMA log TO student""")
    theirs = nb.Log(url.replace(USER, "student"))
    assert (theirs["main"][:], len(theirs.sql("from events"))) == ([event], 1)
    with pytest.raises(nb.LogError, match="permission denied"):
        theirs["main"].emit("note")
