"""What both stores promise about events, sessions and claims."""

import base64
import json
import math
import random
import threading

import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.store.records import Export, Stored, record
from agentnb.store.sessions import NewSession, Point
from agentnb.support.blobs import CHUNK_SIZE
from tests.helpers import wait_until
from tests.store.helpers import call, fill, note, output_of, scripted


@record("count")
class Count:
    n: int


@record("place")
class Place:
    at: Point


def test_an_append_comes_at_the_end_or_not_at_all(store):
    id = store.sessions.create()
    events = fill(store, id, 3)
    for positions in ([2], [4], [2, 3], [3, 5]):
        with pytest.raises(nb.Conflict):
            store.append([note(id, position) for position in positions])
    with pytest.raises(nb.LogError, match="ses_unknown is not in"):
        store.append([note("ses_unknown", 0)])
    store.append(events)
    store.append(events[1:2])
    store.db.cache.clear()
    assert store.history(id) == events
    assert store.read(Point(id, 2), 1) == events[1:2]


def test_a_transaction_that_fails_leaves_nothing(store):
    id = store.sessions.open("kept")
    before = fill(store, id, 1)
    with pytest.raises(ZeroDivisionError), store.db.transaction():
        store.append([note(id, 1, text="x" * 5000)])
        store.sessions.open("undone")
        store.records.add(Count(0))
        raise ZeroDivisionError
    assert (store.history(id), store.sessions.names(), store.records.read(Count)) == (before, {"kept": id}, [])
    assert store.db.rows("SELECT * FROM log.contents") == []


def test_many_sessions_and_events_go_in_at_once_or_not_at_all(log, store):
    old = store.sessions.open("a")
    fill(store, old, 1)
    made = [NewSession("ses_a", "a"), NewSession("ses_b", "b", Point("ses_a", 1)), NewSession("ses_c")]
    store.sessions.create_many(made)
    with pytest.raises(nb.Conflict):
        store.sessions.create_many(made[2:])
    events = [note("ses_a", 0)._replace(timestamp=None), note("ses_b", 1, text="x" * 5000), note("ses_a", 1)]
    with pytest.raises(nb.Conflict):
        store.append_many([*events, note("ses_c", 1)])
    assert store.history("ses_a") == []
    store.append_many(events)
    assert log["b"][:] == events[:2]
    assert store.sessions.names() == {"b": "ses_b", "a": "ses_a", "a~1": old}
    assert log.sql("select count(*) n from events where created_at is null").n[0] == 1


def test_a_claim_keeps_others_out_and_its_epoch_ends_with_the_next(store):
    id = store.sessions.create()
    with store.claims.claim(id) as first:
        assert store.claims.live() == [id]
        with pytest.raises(nb.SessionBusy), store.claims.claim(id):
            pass
        with pytest.raises(nb.SessionBusy):
            store.append([note(id, 0)])
        store.append([note(id, 0)], first)
    assert store.claims.live() == []
    with store.claims.claim(id) as second:
        with pytest.raises(nb.Conflict, match="taken this session over"):
            store.append([note(id, 1)], first)
        store.append([note(id, 1)], second)
    assert store.sessions.length(id) == 2


def test_a_claim_and_every_acknowledged_event_outlast_a_wait_but_only_the_events_a_kill(store, location, spawn):
    id = store.sessions.open("main")
    code = """
        store = nb.Log(location)._store
        with store.claims.claim(id := store.sessions.named("main")) as epoch:
            say("claimed")
            input()
            for position in range(5):
                store.append([note(id, position, text="x" * 5000)], epoch)
            die()
    """
    other = spawn(code, location)
    assert other.stdout.readline() == "claimed\n"
    assert store.claims.is_live(id)
    with pytest.raises(nb.SessionBusy), store.claims.claim(id):
        pass
    fill(store, store.sessions.create(), 1)  # the process that waits locks nobody out
    other.communicate("\n")
    wait_until(lambda: not store.claims.is_live(id))
    with store.claims.claim(id) as epoch:
        assert epoch == 2
        assert [event.payload for event in store.history(id)] == [{"text": "x" * 5000}] * 5


def test_forks_share_their_past_however_deep(log, store):
    id, expected = store.sessions.create(), []
    for _ in range(12):
        parent, at_parent = id, [*expected, *fill(store, id, 3)]
        expected = at_parent[:-1]
        id = store.sessions.create(Point(parent, len(expected)))
    store.db.cache.clear()
    assert (store.history(id), store.history(parent)) == (expected, at_parent)
    assert store.read(Point(id, 20), 5) == expected[5:20]
    assert store.latest(Point(id, 7), "note") == expected[6]
    assert store.of_kind(Point(id, 7), "note") == expected[:7]
    assert store.history(store.sessions.create(Point(id, 0))) == []
    assert log.sql("select count(*) n from events").n[0] == 36
    assert list(log.sql("from history(?)", [id]).session_id) == [event.session_id for event in expected]


def test_a_name_moves_and_what_it_leaves_is_still_listed(log, store):
    session = log.session("it's é?%s")
    first = session.id
    fill(store, first, 3)
    session.rewind(1)
    assert store.sessions.names() == {"it's é?%s": session.id, "it's é?%s~1": first}
    store.sessions.move_name("other", first)
    store.db.cache.clear()
    assert (store.sessions.named("it's é?%s~1"), store.sessions.name_of(first)) == (None, "other")
    assert log.sql("select name, length from sessions").values.tolist() == [["other", 3], ["it's é?%s", 1]]


def test_payloads_come_back_exactly_and_large_parts_are_stored_once(log, store):
    odd = "nul \0, mark \1, half \ud800 a pair, \\u0000, 'é' \U0001f427 %s ?"
    payload = {odd: odd, "large": [odd * 500, {"again": odd * 500}], "numbers": [2**80, 0.1, -0.0, math.inf, None]}
    for name in "ab":
        log.session(name).emit("note", payload)
        store.db.cache.clear()
        assert log[name][0].payload == payload
    assert [json.loads(text) for text in log.sql("from events").payload] == [payload] * 2
    assert len(store.db.rows("SELECT hash FROM log.contents WHERE text IS NOT NULL")) == 1


def test_a_figure_that_no_column_can_hold_is_kept_in_the_payload(log, store):
    session = log.session("main")
    assert session.run("Go.", scripted(call("no\0such\ud800"), "Done.")).text == "Done."
    usage = {"input_tokens": 10**30, "output_tokens": "many", "x); --": 1}
    event = ev.new_event(session.id, len(session), None, ev.StepCompleted(1, 0, [], "end_turn", usage, "free", None, 1))
    store.append([event])
    assert session[-1] == event
    assert list(log.sql("from tool_calls").name) == ["no?such?"]


def test_blobs_are_stored_once_and_checked(store):
    digest = store.blobs.put(b"\0bytes")
    assert store.blobs.put(memoryview(b"\0bytes")) == digest
    assert store.blobs.get(digest) == b"\0bytes"
    assert store.blobs.keep_only(set(), dry_run=True) == store.blobs.keep_only(set()) == 6
    with pytest.raises(nb.LogError, match="missing"):
        store.blobs.get(digest)
    with pytest.raises(nb.LogError, match="not a blob's digest"):
        store.blobs.get("../log.duckdb")


def test_records_come_in_order(store):
    store.records.add(Count(1), key="a")
    store.records.add(Count(2), Place(Point("\ud800", 3)), key="b")
    assert store.records.read(Count) == [Stored(1, "a", Count(1)), Stored(2, "b", Count(2))]
    assert store.records.read(Count, Place, key="b", after=2) == [Stored(3, "b", Place(Point("\ud800", 3)))]
    assert store.records.has(Place) and not store.records.has(Export)
    with store.exclusive():
        store.db.rows("""UPDATE log.records SET payload = '{"n": "one"}' WHERE serial = 1""")
    with pytest.raises(nb.LogError, match="a count record cannot be read"):
        store.records.read(Count)


def test_a_cursor_goes_on_where_its_page_ended(log):
    for name in "abcde":
        log.session(name)
    page = log.sessions(limit=2)
    log.forget("a", confirm=True)
    log.session("f")
    rest = log.sessions(page.cursor)
    assert ([session.name for session in rest.items], rest.cursor) == (list("cdef"), None)
    with pytest.raises(nb.UsageError, match=r"another log format.*again"):
        log.sessions(base64.urlsafe_b64encode(b'[99, "sessions", 1]').decode())
    with pytest.raises(nb.UsageError, match="not a cursor"):
        log.sessions("nonsense")


def test_threads_that_emit_to_one_session_lose_nothing(log):
    def emit(thread):
        for n in range(10):
            log.session("main").emit("note", {"from": [thread, n]})

    threads = [threading.Thread(target=emit, args=[thread]) for thread in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(event.payload["from"] for event in log["main"]) == [[t, n] for t in range(4) for n in range(10)]


def test_eight_processes_make_and_write_one_log_at_once(location, spawn):
    code = """
        import agentnb.api.log
        say("ready")
        input()
        log = nb.Log(location)
        for n in range(5):
            for name in ("shared", sys.argv[2]):
                log.session(name).emit("note", {"from": [int(sys.argv[2]), n]})
    """
    writers = [spawn(code, location, number) for number in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        output_of(writer)
    log = nb.Log(location)
    assert sorted(event.payload["from"] for event in log["shared"]) == [[w, n] for w in range(8) for n in range(5)]
    assert sorted(log.sql("from sessions").length) == [5] * 8 + [40]


def test_a_forked_process_and_its_parent_both_go_on(location, spawn):
    code = """
        session = nb.Log(location).session("main")
        session.emit("before")
        with session._store.claims.claim(nb.Log(location).session("claimed").id):
            if not (child := os.fork()):
                session.emit("child")
                say(len(session._store.claims.live()))
                os._exit(0)
            os.waitpid(child, 0)
        session.emit("between")
        if not (child := os.fork()):
            sys.exit()  # with all of the interpreter's cleaning up
        assert os.waitpid(child, 0)[1] == 0
        session.emit("after")
    """
    assert output_of(spawn(code, location)) == "1\n"
    assert [event.kind for event in nb.Log(location)["main"]] == ["before", "child", "between", "after"]


def test_a_long_history_reads_the_same_whatever_was_read_before(log, store):
    def grow(id, count):
        start = store.sessions.length(id)
        store.append_many(events := [note(id, start + n) for n in range(count)])
        return events

    trunk = grow(root := store.sessions.open("a"), 700)
    fork = store.sessions.create(Point(root, 600))
    branch = trunk[:600] + grow(fork, 50)
    for point, expected in [(Point(root, 700), trunk), (Point(fork, 650), branch), (Point(root, 550), trunk[:550])] * 2:
        read = store.read(point)
        assert read == expected
        read.clear()
    log.forget("a", confirm=True)
    store.sessions.create(session_id=root)
    assert grow(root, 700) == store.history(root) != trunk


def test_a_share_of_many_chunks_is_stored_whole_by_a_run_and_by_a_job(log, store):
    data = random.Random(0).randbytes(9 * CHUNK_SIZE) * 2 + b"end"
    agent = nb.Agent(nb.ScriptedModel(["Seen."]))
    run = log.session("run").run("Look.", agent, variables={"data": data})
    row = log.run(log.map(["Look."], agent, variables={"data": data[1:]}).run_id[0])
    for each, shared in ((run, data), (row, data[1:])):
        manifest = json.loads(store.blobs.get(each.events[0].payload["shares"][0]["parcel"]))
        is_whole = shared in b"".join(map(store.blobs.get, manifest["pickle"]))
        assert is_whole
