import secrets

import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.sandbox.snapshots import Entry, State
from agentnb.store.addresses import is_address
from agentnb.tools import boxes
from tests.store.helpers import call, scripted, with_a_child


@pytest.fixture
def bytes_on_disk(request, log, location):
    """Of the log's folder, or of the database's tables and indexes. PostgreSQL's write-ahead log is the server's."""

    def read():
        log.close()
        if not is_address(location):
            return b"".join(file.read_bytes() for file in log.path.parent.rglob("*") if file.is_file())
        cluster = request.getfixturevalue("cluster")
        cluster.execute("CHECKPOINT")
        [(oid,)] = cluster.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
        return b"".join(file.read_bytes() for file in (cluster.data / "base" / str(oid)).iterdir())

    return read


def test_forget_leaves_no_trace_and_touches_nothing_else(log, store, bytes_on_disk):
    secret, common = secrets.token_hex(12), secrets.token_hex(4000)
    kept = log.session("kept")
    kept.run("Ask the helper.", with_a_child())
    kept.emit("note", {"text": common})
    before = kept[:]
    doomed = log.session(f"name-{secret}")
    doomed.run(f"Prompt {secret}", with_a_child(f"Child {secret}"), key="cell", variables={"shared": secret})
    doomed.emit("note", {"common": common, "large": secret + secrets.token_hex(4000)})
    doomed.fork(name="fork").emit("note", {"text": secret})
    doomed.rewind(1)
    ids = [member.session_id for member in log.forget(doomed.name)]
    assert sorted(member.relation for member in log.forget(doomed.name)) == ["branch", "branch", "child", "itself"]
    assert secret.encode() in bytes_on_disk()
    assert len(log.sql("from sessions")) == 6

    log.forget(doomed.name, confirm=True)
    remains = bytes_on_disk()
    assert [trace for trace in (secret, *ids) if trace.encode() in remains] == []
    assert kept[:] == before
    assert len(log.sql("from sessions")) == 2
    assert list(store.sessions.names()) == ["kept"]
    assert kept.emit("note").position == len(before)


def test_gc_frees_only_what_is_given_up_and_snapshots_come_from_the_log(log, store):
    session = log.session("main")
    steps = [call("python", code=f"import os; n = {n}; noise = os.urandom(50_000)") for n in (1, 2)]
    session.run("Count.", scripted(*steps, "Done.", sandbox=True))
    events = session[:]
    store.blobs.put(b"an orphan")
    assert log.gc(dry_run=True) == log.gc() == len(b"an orphan")
    assert 50_000 < log.gc(history=True) < 100_000
    boxes.close(session.id)
    assert session.pull("n") == 2
    assert log.gc("main") > 50_000
    assert (log.gc("main"), session[:]) == (0, events)


def test_gc_finishes_what_a_killed_one_left(log, store):
    snapshot = State([Entry(kind="file", names=["a"], runs=[[store.blobs.put(b"a chunk")]])]).store(store.blobs)
    closing = ev.ToolCompleted("call_1", 1, 0, "python", "", 1.0, sandbox={"snapshot": snapshot})
    store.append([ev.new_event(log.session("main").id, 0, None, closing)])
    assert log.gc() == 0
    store.blobs.keep_only({snapshot})
    assert log.gc() > 0
    assert not store.blobs.has(snapshot)


def test_neither_runs_while_a_session_is_at_work(log, store):
    log.session("other")
    with store.claims.claim(log.session("main").id):
        for attempt in (log.gc, lambda: log.forget("other", confirm=True)):
            with pytest.raises(nb.SessionBusy):
                attempt()
    assert "other" in log
