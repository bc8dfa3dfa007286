import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import agentnb as nb
from agentnb.sandbox.protocol import PulledFile
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing import file_fingerprint, files, offer_path
from agentnb.sharing.databases.sqlite import SQLite
from tests.helpers import ROOT, results
from tests.sharing.databases import KINDS, checkpoint, connect, is_locked, with_rows
from tests.standin import call


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    """Its name does not tell what it is."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "shop's #1.data"


@pytest.fixture
def owner(kind, path):
    with closing(with_rows(kind, path)) as connection:
        yield connection


@pytest.fixture
def arrived(kind, tmp_path, blobs):
    """Shares a path, and returns the one file that it brings."""

    def share(name):
        parcel = ShareManifest.load(blobs, offer_path(name, tmp_path).store(blobs)["parcel"])
        [chunks] = parcel.files.values()
        (copy := Path(tempfile.mkdtemp(dir=tmp_path), "copy")).write_bytes(blobs.join(chunks))
        return copy

    return share


def answer(kind, path, query="SELECT sum(n) FROM t"):
    with closing(connect(kind, path)) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_the_sandbox_gets_every_committed_row_and_a_new_row_is_a_new_answer(
    api, session, kind, path, owner, monkeypatch
):
    monkeypatch.chdir(path.parent)
    module = "duckdb" if kind == "duckdb" else "sqlite3"
    code = f"import {module}\nc = {module}.connect({path.name!r})\nprint(*c.execute('SELECT sum(n) FROM t').fetchone())"
    api.script(call("python", code=code), "Done.", call("python", code=code), "Done.")
    session.run("Sum it.", files=[path.name], key="sum")
    assert results(api.requests[-1])[-1].split()[-1] == "111"
    assert "t, 3 rows: n INTEGER, note " in str(api.requests[0])
    assert is_locked(path)
    owner.execute("INSERT INTO t VALUES (1000, NULL)")
    session.run("Sum it.", files=[path.name], key="sum")
    assert results(api.requests[-1])[-1].split()[-1] == "1111"


@pytest.mark.parametrize("shared", ["data/shop.db", "data/"])
def test_a_connection_that_the_code_left_open_gives_no_old_rows(api, session, kind, tmp_path, monkeypatch, shared):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    module = "duckdb" if kind == "duckdb" else "sqlite3"
    query = f"import {module}; con = {module}.connect('data/shop.db')\n"
    query += "print(*con.execute('SELECT sum(n) FROM t').fetchone())"
    write = (
        "con.execute('PRAGMA journal_mode=WAL'); " * (kind != "duckdb")
        + "con.execute('INSERT INTO t (n) VALUES (1000)'); con.commit()"
    )
    with closing(with_rows(kind, tmp_path / "data" / "shop.db")) as owner:
        api.script(call("python", code=f"{query}; {write}; 0"), "One.", call("python", code=query), "Two.")
        session.run("Sum.", files=[shared])
        owner.execute("INSERT INTO t (n) VALUES (100)")
        session.run("Retry.", files=[shared])
        (total,) = owner.execute("SELECT sum(n) FROM t").fetchone()
    assert "restored, but without: con" in (result := results(api.requests[-1])[-1]) and str(total) in result.split()


@pytest.mark.parametrize("kind", KINDS[:2])
def test_saving_a_pulled_file_drops_no_lock_and_overwrites_no_open_database(path, owner):
    same = subprocess.check_output(["cat", path])
    assert PulledFile("copy", same).save(path) == path
    with pytest.raises(nb.UsageError, match="is open in this kernel"):
        PulledFile("other", b"x").save(path, overwrite=True)
    assert is_locked(path)


def test_a_folder_brings_one_file_with_nothing_deleted_or_uncommitted(kind, path, owner, arrived, blobs):
    owner.execute("INSERT INTO t VALUES (5, 'planted-deleted')")
    checkpoint(kind, owner)
    owner.execute("DELETE FROM t WHERE n = 5")
    owner.execute("BEGIN")
    owner.execute("INSERT INTO t VALUES (7, 'planted-uncommitted')")
    copy = arrived("data")
    assert is_locked(path)
    assert b"planted" not in blobs.join(blobs)
    assert file_fingerprint(copy) == file_fingerprint(path)
    assert answer(kind, copy) == 111
    owner.execute("COMMIT")
    owner.close()
    assert answer(kind, path) == 118


@pytest.mark.parametrize("kind", ["sqlite-delete"])
@pytest.mark.parametrize("journal", ["DELETE", "MEMORY"])
def test_a_transaction_that_spilled_into_the_file_is_undone_or_stops_the_cell(
    kind, owner, arrived, journal, monkeypatch
):
    owner.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA cache_size = 2; BEGIN; UPDATE t SET n = 0")
    owner.executemany("INSERT INTO t VALUES (1, ?)", [["x" * 1000]] * 100)
    if journal == "DELETE":
        assert answer(kind, arrived("data")) == 111
        return
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0)
    with pytest.raises(nb.UsageError, match=r"#1\.data: no consistent copy .* database is locked"):
        arrived("data")


TRANSFERS = """
import sys
from tests.sharing.databases import checkpoint, connect
kind, path = sys.argv[1:]
connection = connect(kind, path)
connection.execute("CREATE TABLE t (n INTEGER, note TEXT)")
connection.execute("INSERT INTO t VALUES (111, '')")
for n in range(10**9):
    connection.execute("BEGIN")
    connection.execute("INSERT INTO t VALUES (?, ?)", [n, "x" * 500])
    connection.execute("UPDATE t SET n = n - ? WHERE note = ''", [n])
    connection.execute("COMMIT")
    if n % 50 == 0:
        checkpoint(kind, connection)
        n or print(flush=True)
"""


def test_a_copy_is_consistent_while_another_process_commits(kind, path, arrived):
    with subprocess.Popen([sys.executable, "-c", TRANSFERS, kind, path], cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            assert [answer(kind, arrived("data")) for _ in range(2)] == [111, 111]
            assert writer.poll() is None
        finally:
            writer.kill()


@pytest.mark.parametrize("kind", ["sqlite-wal"])
def test_sqlite_itself_copies_a_database_that_never_holds_still(kind, path, owner, tmp_path):
    unopened = tmp_path / "crashed"
    subprocess.run(["cp", "-r", path.parent, unopened], check=True)
    SQLite().copy_under_lock(unopened / path.name, tmp_path / "copy")
    assert answer(kind, tmp_path / "copy") == 111


@pytest.mark.parametrize("kind", ["duckdb"])
def test_a_damaged_database_goes_as_it_is_unless_its_journal_holds_more(kind, path, owner, arrived):
    owner.close()
    path.write_bytes(path.read_bytes()[:5000])
    assert arrived(path).read_bytes() == path.read_bytes()
    Path(f"{path}.wal").write_bytes(b"more")
    assert file_fingerprint(path) is None
    with pytest.raises(nb.UsageError, match="no consistent copy"):
        arrived(path)
    with pytest.raises(nb.UsageError, match=r"a part of shop's #1\.data"):
        arrived(f"{path}.wal")


@pytest.mark.parametrize("kind", ["sqlite-delete", "duckdb"])
def test_a_database_that_cannot_be_written_anew_arrives_without_its_deleted_rows(kind, path, owner, arrived):
    if kind == "duckdb":
        owner.execute("CREATE TABLE staff (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff (id))")
        owner.execute("INSERT INTO staff VALUES (1, NULL); INSERT INTO staff VALUES (2, 1)")
    else:
        owner.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        owner.execute("CREATE INDEX notes ON t (note COLLATE backwards)")
    owner.execute("CREATE VIEW total AS SELECT sum(n) FROM t")
    owner.execute("INSERT INTO t VALUES (0, 'a dummy that was deleted')")
    checkpoint(kind, owner)
    owner.execute("DELETE FROM t WHERE n = 0")
    with pytest.warns(UserWarning, match="without constraints or indexes"):
        copy = arrived(path)
    assert b"was deleted" not in copy.read_bytes()
    with closing(connect(kind, copy)) as connection:
        assert connection.execute("SELECT * FROM total").fetchall() == [(111,)]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_large_database_is_read_in_place_only_if_it_is_closed(kind, path, owner, arrived, blobs, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_COPY", 1000)
    assert answer(kind, arrived(path)) == 111
    monkeypatch.setattr(files, "LARGEST_DATABASE", 2000)
    with pytest.raises(nb.UsageError, match="it is in use, and over 2 kB"):
        arrived(path)
    owner.close()
    share = offer_path(path.name, path.parent).store(blobs)
    assert ShareManifest.load(blobs, share["parcel"]) == ShareManifest(in_place={path.name: str(path)})
    assert "t: n INTEGER" in share["summary"]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_key_in_a_row_is_refused(kind, owner, arrived, key, blobs):
    owner.execute("INSERT INTO t VALUES (0, ?)", ["x" * 9000 + key])
    with pytest.raises(nb.UsageError, match="the value of ANTHROPIC_API_KEY"):
        arrived("data")
    assert not blobs


@pytest.mark.parametrize("kind", ["duckdb"])
def test_all_that_duckdb_defines_arrives_and_counts(kind, path, owner, arrived):
    owner.execute("""
        CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('up', 'down'); CREATE SEQUENCE ids; CREATE MACRO twice(n) AS 2 * n;
        CREATE TABLE s.u (id INT PRIMARY KEY DEFAULT nextval('ids'), m mood, e UNION(a INT, b INT), at_ TIMESTAMPTZ);
        INSERT INTO s.u (m, e, at_) VALUES ('up', union_value(a := 1), '2024-01-01');
        CREATE VIEW v AS SELECT twice(n) AS n FROM t; CREATE INDEX i ON t (n); COMMENT ON COLUMN t.n IS 'A count'
    """)
    copy = arrived(path)
    assert file_fingerprint(copy) == (before := file_fingerprint(path))
    assert answer(kind, copy, "SELECT sum(n) + nextval('ids') FROM v") == 224
    owner.execute("UPDATE s.u SET e = union_value(b := 1)")
    assert file_fingerprint(path) != before


def test_a_copy_of_a_log_goes_only_by_name(log, tmp_path, blobs):
    log.session("private").emit("note", {"text": "dummy"})
    (folder := tmp_path / "data").mkdir()
    log.export(folder / "lesson.duckdb")
    log.close()
    shutil.copy(log.path, folder / "backup")
    sqlite3.connect(folder / "empty.db").close()
    assert offer_path("data", tmp_path).caption == "folder, 1 file, 0 bytes; left out 2 log files"
    assert "events, 1 row" in offer_path("data/backup", tmp_path).store(blobs)["summary"]


def test_a_fingerprint_follows_what_is_committed_and_nothing_else(kind, path, owner, monkeypatch):
    monkeypatch.setattr(files, "SETTLED_NS", 20_000_000)  # so that most answers are remembered
    first = file_fingerprint(path)
    owner.execute("BEGIN")
    owner.execute("INSERT INTO t VALUES (1000, NULL)")
    assert file_fingerprint(path) == first is not None
    assert is_locked(path)
    owner.execute("COMMIT")
    second = file_fingerprint(path)
    assert second not in (first, None)
    checkpoint(kind, owner)
    assert file_fingerprint(path) == second
    owner.close()
    assert file_fingerprint(path) == second
    assert os.listdir(path.parent) == [path.name]
    with closing(connect(kind, path)) as again:
        again.execute("DROP TABLE t")
    with closing(with_rows(kind, path)):
        assert file_fingerprint(path) == first


def test_an_ordinary_file_keeps_its_lock_and_what_is_no_file_has_no_fingerprint(tmp_path, blobs, key):
    (path := tmp_path / "counter.txt").write_text("DUCKS...DUCKS and more ducks")
    before = file_fingerprint(path)
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert file_fingerprint(path) == before is not None
        offer = offer_path(path.name, tmp_path)
        assert (offer.store(blobs)["summary"].endswith("more ducks"), offer.attachments()) == (True, [])
        assert is_locked(path)
    path.write_text("other")
    assert file_fingerprint(path) != before
    os.mkfifo(tmp_path / "pipe")
    assert [file_fingerprint(tmp_path / name) for name in ("", "pipe", "missing")] == [None] * 3


@pytest.mark.parametrize("kind", ["duckdb"])
def test_taking_a_database_for_a_log_drops_no_lock_either(kind, log, tmp_path):
    with closing(with_rows(kind, path := tmp_path / "shop.duckdb")):
        for mistake in (log.import_, nb.Log):
            with pytest.raises(nb.AgentnbError):
                mistake(path)
            assert is_locked(path)


@pytest.mark.parametrize("kind", ["sqlite-wal"])
def test_offers_of_one_state_share_one_copy_which_goes_with_them(path, owner, blobs, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    offers = [offer_path(path, tmp_path) for _ in range(3)]
    owner.execute("INSERT INTO t VALUES (0, 'added too late')")
    assert len({offer.store(blobs)["parcel"] for offer in offers}) == len(os.listdir(temporary)) == 1
    assert b"too late" not in blobs.join(blobs)
    del offers
    assert os.listdir(temporary) == []
