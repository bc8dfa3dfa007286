"""What can happen to a DuckDB log. Each fault names its cause and damages nothing."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import duckdb
import pytest

import agentnb as nb
from agentnb.store.duckdb import database, file_locks, tables
from agentnb.store.store import store_at
from tests.store.helpers import call, fill, output_of, scripted

KILLED_AFTER_THREE = """
    from agentnb.store.duckdb import database
    database.LINGER_SECONDS = 600
    session = nb.Log(location).session("main")
    for n in range(3):
        session.emit("note", {"n": n})
"""


@pytest.fixture
def location(path):
    return path


def numbers(path):
    with nb.Log(path) as log:
        return [event.payload["n"] for event in log["main"]]


def test_a_line_that_a_crash_cut_short_is_dropped_and_other_damage_is_reported(path, spawn):
    spawn(KILLED_AFTER_THREE + "    die()", path).wait()
    tail = Path(f"{path}.tail")
    whole = tail.read_bytes()
    tail.write_bytes(whole.replace(b"note", b"nose", 1))
    with pytest.raises(nb.LogError, match=r"Line 1 of .*tail is damaged"):
        nb.Log(path)
    tail.write_bytes(whole[:-4] + b"???\n")
    with pytest.raises(nb.LogError, match=r"Line 3 of .*tail is damaged"):
        nb.Log(path)
    tail.write_bytes(whole[:-1])
    nb.Log(path)["main"].emit("note", {"n": "next"})
    assert numbers(path) == [0, 1, "next"]


def test_a_crash_before_the_tail_is_emptied_doubles_nothing(path, spawn):
    spawn(KILLED_AFTER_THREE + "    database.Tail.clear = lambda tail: die()\n    session[:]", path).wait()
    assert Path(f"{path}.tail").stat().st_size
    assert numbers(path) == [0, 1, 2]


def test_a_log_at_rest_is_all_in_its_file(log, path, tmp_path):
    log.session("main").emit("note", {"n": 0})
    log.close()
    assert numbers(shutil.copy(path, tmp_path / "copy.duckdb")) == [0]
    assert {file.stat().st_mode & 0o077 for file in tmp_path.glob("log.duckdb*")} == {0}


def test_what_a_process_remembers_ends_when_the_file_is_restored(log, path):
    session = log.session("main")
    session.emit("note", {"n": 0})
    log.close()
    backup = path.read_bytes()
    session.emit("note", {"n": "lost"})
    log.close()
    path.write_bytes(backup)
    os.utime(path, (0, 0))
    session.emit("note", {"n": 1})
    assert numbers(path) == [0, 1]


def test_reading_the_file_drops_duckdbs_lock_but_not_ours(log, store, path, spawn):
    session = log.session("main")
    code = """
        from agentnb.store.duckdb import file_locks
        file_locks.PATIENCE_SECONDS = 0.1
        try:
            nb.Log(location).session("main").emit("note", {"n": "intruder"})
        except nb.LogError as error:
            say(error)
    """
    log.close()
    with store.db.exclusive():
        path.read_bytes()
        assert f"Process {os.getpid()} has held" in output_of(spawn(code, path))
        session.emit("note", {"n": 0})
    assert numbers(path) == [0]


def test_a_suspended_holder_is_named_and_an_idle_one_keeps_nobody_out(path, spawn, monkeypatch):
    code = """
        log = nb.Log(location)
        with log._store.exclusive():
            log.session("main").emit("note", {"n": 0})
            os.kill(os.getpid(), signal.SIGSTOP)
        input()
    """
    holder = spawn(code, path)
    os.waitpid(holder.pid, os.WUNTRACED)
    with monkeypatch.context() as patch, pytest.raises(nb.LogError, match=f"Process {holder.pid} holds .* suspended"):
        patch.setattr(file_locks, "SUSPENSION_SECONDS", 0.1)
        nb.Log(path)
    holder.send_signal(signal.SIGCONT)
    assert numbers(path) == [0]
    assert holder.poll() is None


def test_a_busy_holder_is_waited_for_and_then_named(path, spawn, monkeypatch):
    holder = spawn("with nb.Log(location)._store.exclusive(): say('held'); input()", path)
    holder.stdout.readline()
    monkeypatch.setattr(file_locks, "SUSPENSION_SECONDS", 0.02)
    monkeypatch.setattr(file_locks, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(nb.LogError, match=f"Process {holder.pid} has held"):
        nb.Log(path)


def test_a_waiter_that_never_moves_keeps_nobody_out(path, monkeypatch):
    monkeypatch.setattr(file_locks, "QUEUE_SECONDS", 0.01)
    with file_locks.file_lock(file_locks.beside(path, "queue")):
        nb.Log(path).session("main").emit("note", {"n": 0})
        assert numbers(path) == [0]


def test_a_full_disk(path, spawn):
    code = """
        import resource
        log = nb.Log(location)
        session, n = log.session("main"), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))
        for write in (
            lambda: session.emit("note", {"n": n, "noise": os.urandom(9000).hex()}),
            lambda: log._store.blobs.put(os.urandom(300_000)),
            lambda: (session.emit("note", {"n": n, "noise": os.urandom(9000).hex()}), log.close()),
        ):
            try:
                while True:
                    write()
                    n += 1
            except nb.LogError as error:
                say(error)
            log.close()
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        session.emit("note", {"n": n})
        say(n)
    """
    appending, putting, closing, last = output_of(spawn(code, path)).splitlines()
    assert "The disk is full" in appending and "The disk is full" in closing and "File too large" in putting
    assert numbers(path) == list(range(int(last) + 1))
    assert not list(Path(f"{path}.blobs").iterdir())


def test_a_read_only_folder(spawn):
    code = """
        log = nb.Log(location)
        log.session("main").emit("note", {"n": 0})
        log.close()
        folder = os.path.dirname(location)
        for name in os.listdir(folder):
            os.chmod(f"{folder}/{name}", 0o444)
        os.chmod(folder, 0o555)
        if os.getuid() == 0:  # whom no permission stops
            os.seteuid(65534)
        for attempt in (lambda: log.session("main").emit("note"), lambda: nb.Log(f"{folder}/new.duckdb")):
            try:
                attempt()
            except nb.LogError as error:
                say(error)
        os.seteuid(os.getuid())
        os.chmod(folder, 0o700)
        for name in os.listdir(folder):
            os.chmod(f"{folder}/{name}", 0o600)
    """
    with tempfile.TemporaryDirectory() as folder:
        said = output_of(spawn(code, Path(folder, "log.duckdb"))).splitlines()
        assert ["is read-only" in line for line in said] == [True, True]
        assert numbers(Path(folder, "log.duckdb")) == [0]


def test_a_log_that_is_moved_or_deleted_while_open(log, path, tmp_path):
    session = log.session("main")
    session.emit("note", {"n": 0})
    moved = path.rename(tmp_path / "moved.duckdb")
    with pytest.raises(nb.LogError, match="deleted or moved"):
        session.emit("note", {"n": 1})
    assert not path.exists()
    assert numbers(moved) == [0]
    moved.rename(path)
    session.emit("note", {"n": 1})
    assert numbers(path) == [0, 1]

    shutil.rmtree(tmp_path)
    with pytest.raises(nb.LogError, match="deleted or moved"):
        len(session)
    assert not tmp_path.exists()
    assert "main" not in nb.Log(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"Not a database at all.\n" * 1000,
        lambda data: data[:20_000],
        lambda data: data[:12288] + bytes(byte ^ 0x55 for byte in data[12288:]),
    ],
    ids=["another file", "cut short", "scrambled"],
)
def test_a_damaged_file_is_reported_and_left_as_it_is(log, store, path, damage):
    events = fill(store, log.session("main").id, 50)
    log.close()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    with pytest.raises(nb.LogError, match="damaged"):
        nb.Log(path)["main"][:]
    assert path.read_bytes() == damage(whole)
    path.write_bytes(whole)
    assert log["main"][:] == events


def test_a_result_that_the_log_could_not_take_is_kept_for_the_next_wake(log, path, tmp_path):
    def move() -> str:
        log.close()
        path.rename(tmp_path / "away")
        return "Moved."

    agent, session = scripted(call("move"), "Done.", tools=[move]), log.session("main")
    with pytest.raises(nb.LogError, match="moved"):
        session.run("Go.", agent)
    (tmp_path / "away").rename(path)
    assert session.wake(agent).text == "Done."
    assert list(log.sql("select output from tool_calls").output) == ["Moved."]


def test_no_event_is_written_past_a_blob_that_could_not_be_synced(store, path):
    digest, id = store.blobs.put(b"data"), store.sessions.create()
    (in_the_way := Path(f"{path}.blobs", digest)).mkdir()
    for _ in range(2):
        with pytest.raises(nb.LogError, match="Cannot write"):
            fill(store, id, 1)
    in_the_way.rmdir()
    fill(store, id, 1)
    assert store.blobs.get(digest) == b"data"


def test_a_blob_that_was_freed_before_any_event_named_it_holds_nothing_up(store, path, spawn):
    store.blobs.put(b"refused share")
    assert output_of(spawn("say(nb.Log(location).gc())", path)) == "13\n"
    assert fill(store, id := store.sessions.create(), 1) == store.history(id)


def test_a_damaged_blob(store, path):
    digest = store.blobs.put(b"a snapshot")
    store.blobs.sync()
    Path(f"{path}.blobs", digest).write_bytes(b"a snapshoT")
    with pytest.raises(nb.LogError, match=f"Blob {digest[:12]} .* is damaged"):
        store.blobs.get(digest)


def test_another_programs_database_is_left_alone(path):
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE sales AS SELECT 1 AS n")
    before = path.read_bytes()
    with pytest.raises(nb.LogError, match="not an agentnb log"):
        nb.Log(path)
    assert path.read_bytes() == before


def test_a_log_stays_where_it_was_opened_and_is_one_store_by_any_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = nb.Log()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "link").symlink_to(".agentnb")
    monkeypatch.chdir("elsewhere")
    log.session("main").emit("note", {"n": 0})
    assert nb.Log("../link/log.duckdb")._store is log._store
    assert numbers(tmp_path / ".agentnb" / "log.duckdb") == [0]
    assert os.listdir() == []


OUTSIDE_READER = """
    import duckdb
    input()
    with duckdb.connect(location, read_only=True):
        say("open")
        input()
"""


def test_a_run_waits_for_a_program_that_reads_the_log(log, path, spawn, monkeypatch):
    reader, refusals, attach = spawn(OUTSIDE_READER, path), [], tables.attach

    def let_the_reader_in() -> str:
        log.close()
        print(file=reader.stdin, flush=True)
        return reader.stdout.readline()

    def attach_and_count(*arguments):
        try:
            attach(*arguments)
        except duckdb.IOException as error:
            refusals.append(error)
            if len(refusals) == 3:
                print(file=reader.stdin, flush=True)
            raise

    monkeypatch.setattr(tables, "attach", attach_and_count)
    run = log.session("main").run("Go.", scripted(call("let_the_reader_in"), "Done.", tools=[let_the_reader_in]))
    assert run.status == "completed" and len(refusals) >= 3


def test_a_program_that_keeps_the_log_open_is_named(log, path, spawn, monkeypatch):
    log.close()
    with duckdb.connect(path, read_only=True), pytest.raises(nb.LogError, match="connection of this process"):
        log.session("main")
    print(file=(reader := spawn(OUTSIDE_READER, path)).stdin, flush=True)
    reader.stdout.readline()
    monkeypatch.setattr(file_locks, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(nb.LogError, match=f"other than agentnb .* {reader.pid}"):
        log.session("main")


@pytest.mark.parametrize("attached", [True, False])
def test_a_run_whose_folder_is_renamed_stops_and_goes_on_in_the_new_place(tmp_path, attached, monkeypatch):
    monkeypatch.setattr(database, "LINGER_SECONDS", 600)
    old, new = tmp_path / "old", tmp_path / "new"
    log = nb.Log(old / ".agentnb" / "log.duckdb")

    def rename() -> str:
        if not attached:
            log.close()
        old.rename(new)
        return "Renamed."

    agent = scripted(call("rename"), "Done.", tools=[rename])
    with pytest.raises(nb.LogError, match="or its folder was deleted or moved"):
        log.session("main").run("Go.", agent, variables={"x": 1})
    for attempt in (log.gc, lambda: log.session("main").run("Retry.", agent, variables={"x": 2})):
        with pytest.raises(nb.LogError):
            attempt()
    assert not old.exists()
    with nb.Log(new / ".agentnb" / "log.duckdb") as moved:
        assert moved["main"].wake(agent).text == "Done."
        assert list(moved.sql("select output from tool_calls").output) == ["Renamed."]

    shutil.copytree(new, old)
    with pytest.raises(nb.LogError, match="moved"):
        log.session("main")


def test_the_write_ahead_log_is_private_too(log, store, path):
    with store.db.exclusive():
        for _ in range(2):
            log.session().emit("note")
            log.sql("from events")
            assert Path(f"{path}.wal").stat().st_mode & 0o077 == 0
            store.db.rows("CHECKPOINT log")


def test_a_worker_makes_no_log_where_one_used_to_be(tmp_path):
    with pytest.raises(nb.LogError, match="deleted or moved"):
        store_at(str(tmp_path / "old" / "log.duckdb")).sessions.create()
    assert not (tmp_path / "old").exists()
