import json
import pickle
import secrets
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.sandbox.local.snapshots import Entry, State
from agentnb.store.addresses import is_address
from agentnb.tools.box_pool import BoxPool
from tests.helpers import of_kind
from tests.store.helpers import call, output_of, scripted, with_a_child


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
    BoxPool.get().stop(session.id)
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


class Journaling:
    """A sandbox of the user's own. Its state is the list of what it was told, a blob each, under a manifest."""

    isolated = alive = True
    confinement = "own"

    def __init__(self, pack, unpack, prefix="", blobs=None, lines=()):
        self.format, self.blobs, self.lines, self.unrestored = (pack, unpack, prefix), blobs, list(lines), {}

    def provision(self, blobs, snapshot):
        _, unpack, prefix = self.format
        digests = unpack(blobs.get(snapshot.removeprefix(prefix))) if snapshot else []
        return Journaling(*self.format, blobs, [blobs.get(digest).decode() for digest in digests])

    def execute(self, language, source):
        self.lines.append(source)
        return nb.Execution(" ".join(self.lines))

    def snapshot(self):
        pack, _, prefix = self.format
        return nb.Snapshot(prefix + self.blobs.put(pack([self.blobs.put(line.encode()) for line in self.lines])))

    def close(self):
        pass


def tell(session, sandbox, *lines):
    session.run("Go.", scripted(*(call("python", code=line) for line in lines), "Done.", sandbox=sandbox), fresh=True)
    BoxPool.get().stop(session.id)
    return of_kind(session, "tool_completed")[-1].payload["output"]


@pytest.mark.parametrize(
    "sandbox",
    [
        Journaling(lambda digests: json.dumps(digests).encode(), json.loads),
        Journaling(pickle.dumps, pickle.loads, "v1:"),
    ],
    ids=["json", "pickle"],
)
def test_both_work_with_a_sandbox_of_ones_own(log, sandbox, bytes_on_disk):
    secret = secrets.token_hex(12)
    tell(kept := log.session("kept"), sandbox, "a", "b")
    tell(log.session("doomed"), sandbox, "a", secret)
    assert log.gc() == 0
    log.forget("doomed", confirm=True)
    assert secret.encode() not in bytes_on_disk()
    assert log.gc(history=True) > 0
    assert tell(kept, sandbox, "c") == "a b c"


def test_what_an_unreadable_snapshot_may_need_is_kept_and_that_is_said(log, store):
    sandbox = Journaling(
        lambda digests: zlib.compress(pickle.dumps(digests)), lambda z: pickle.loads(zlib.decompress(z))
    )
    tell(kept := log.session("kept"), sandbox, "a")
    tell(log.session("doomed"), sandbox, "b")
    assert log.gc() == 0
    with pytest.warns(UserWarning, match="Kept 2 blobs of unknown origin"):
        log.forget("doomed", confirm=True)
    assert tell(kept, sandbox, "c") == "a c"
    log.forget("kept", confirm=True)
    assert store.blobs.digests() == set()


def test_a_sandbox_that_says_which_blobs_it_needs_keeps_exactly_those(log, store):
    class Listing(Journaling):
        def provision(self, blobs, snapshot):
            return Listing(*self.format, blobs, super().provision(blobs, snapshot).lines)

        def snapshot(self):
            return nb.Snapshot(super().snapshot().digest, blobs=[self.blobs.put(line.encode()) for line in self.lines])

    sandbox = Listing(lambda digests: zlib.compress(pickle.dumps(digests)), lambda z: pickle.loads(zlib.decompress(z)))
    tell(kept := log.session("kept"), sandbox, "a")
    before = store.blobs.digests()
    tell(log.session("doomed"), sandbox, "a", "b")
    log.forget("doomed", confirm=True)
    assert store.blobs.digests() == before
    assert tell(kept, sandbox, "c") == "a c"


@pytest.mark.parametrize("location", ["duckdb"], indirect=True)
def test_a_damaged_blob_of_another_session_stops_neither(log, store, bytes_on_disk):
    secret = secrets.token_hex(12)
    for name, value in [("kept", "plain"), ("doomed", secret)]:
        log.session(name).run("Look.", scripted("Done."), variables={"value": value})
    (store.blobs.folder / log["kept"][0].payload["shares"][0]["parcel"]).write_bytes(b"damaged")
    assert log.gc() == 0
    with pytest.warns(UserWarning, match="Kept 1 blob "):
        log.forget("doomed", confirm=True)
    assert secret.encode() not in bytes_on_disk()


def test_a_note_that_a_forgotten_session_deleted_stays_deleted(log):
    def note(name, *calls):
        calls = [call("memory", action=action, title=title, text=f"by {name}") for action, title in calls]
        log.session(name).run("Note.", scripted(*calls, "Done.", tools=[nb.Memory()]))

    note("first", *[("write", title) for title in ("deleted", "replaced", "edited", "revived", "untouched")])
    note("doomed", ("delete", "deleted"), ("delete", "replaced"), ("write", "replaced"), ("write", "edited"))
    note("doomed too", ("delete", "revived"))
    note("last", ("write", "revived"))
    for name in ("doomed", "doomed too"):
        log.forget(name, confirm=True)
    assert log.notes().items == [("edited", "by first"), ("untouched", "by first"), ("revived", "by last")]


TRY_GC = """
    log = nb.Log(location)
    for _ in sys.stdin:
        try:
            say(log.gc())
        except nb.SessionBusy:
            say("busy")
"""


def test_another_process_frees_nothing_that_is_being_shared(log, store, location, spawn, monkeypatch):
    collector, answers, put = spawn(TRY_GC, location), [], store.blobs.put

    def collect():
        print(file=collector.stdin, flush=True)
        return collector.stdout.readline().strip()

    def put_and_collect(data):
        digest = put(data)
        answers.append(collect())
        return digest

    monkeypatch.setattr(store.blobs, "put", put_and_collect)
    log.session("main").run("Look.", scripted("Done."), variables={"x": 1})
    log.map(["Look."], scripted("Done."), variables={"x": 2}, progress=False)
    with ThreadPoolExecutor() as pool:
        log.submit(pool, "Look.", scripted("Done."), variables={"x": 3}).result()
    with pytest.raises(nb.UsageError):
        log.session("main").run("Look.", scripted("Done."), variables={"x": (n for n in [1])})
    assert (set(answers), collect(), len(store.blobs.digests())) == ({"busy"}, "0", 6)


def test_a_blob_that_another_process_freed_is_stored_again(store, location, spawn):
    digest = store.blobs.put(b"of a refused share")
    assert output_of(spawn("say(nb.Log(location).gc())", location)) == "18\n"
    assert not store.blobs.has(digest)
    assert store.blobs.get(store.blobs.put(b"of a refused share")) == b"of a refused share"


@pytest.mark.parametrize("location", ["duckdb"], indirect=True)
def test_a_missing_folder_is_not_blamed_on_gc(log, tmp_path):
    log.session("main").run("Look.", scripted("Done."), variables={"x": 1})
    log.close()
    copy = nb.Log(shutil.copy(log.path, tmp_path / "copy.duckdb"))
    with pytest.raises(nb.SandboxError, match=r"the folder copy\.duckdb\.blobs is missing"):
        copy["main"].pull("x")
    copy.session("other").run("Look.", scripted("Done."), variables={"y": 2})
    with pytest.raises(nb.SandboxError, match=r"missing from the folder copy\.duckdb\.blobs"):
        copy["main"].pull("x")
    log.gc("main")
    with pytest.raises(nb.SandboxError, match="freed by gc"):
        log["main"].pull("x")
