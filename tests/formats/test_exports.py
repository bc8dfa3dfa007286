import hashlib
import json
import random
import shutil

import duckdb
import pandas as pd
import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.formats import validation
from agentnb.formats.blob_transfer import BlobTransfer
from agentnb.formats.bundle import Bundle, gather
from agentnb.formats.readers.conversation import Malformed
from agentnb.formats.writers import html_page, parquet
from agentnb.sandbox.local.snapshots import Entry, State
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.store import archive
from agentnb.store.duckdb import database
from agentnb.store.records import Export
from tests.formats.transcripts import ODD_VALUES, places_in

call = nb.ScriptedModel.call


def agent(*turns, **options):
    return nb.Agent(nb.ScriptedModel(turns), **{"sandbox": False} | options)


@pytest.fixture
def other(tmp_path):
    with nb.Log(tmp_path / "other" / "log.duckdb") as log:
        yield log


def work_in(session):
    critic = agent("<script>fine</script>", name="critic")
    session.run("Ask the critic.", agent(call("critic", prompt="Well?"), "It says fine.", tools=[critic]))
    return session


@pytest.fixture
def worked(session):
    return work_in(session)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with nb.Log(folder / "log.duckdb") as log:
        work_in(log.session("main"))
        return log.export(folder / "sound.duckdb")


def test_an_export_comes_back_event_for_event_with_its_sub_agents(log, worked, other, tmp_path):
    log.session("unrelated").emit("note")
    exported = log.export(tmp_path / "out" / "one.duckdb", "main")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["one.duckdb"]
    before = hashlib.sha256(exported.path.read_bytes()).digest()
    [copy] = other.import_(exported)
    assert (copy.name, copy.context()) == ("main", worked.context())
    assert [event[:6] for event in copy] == [event[:6] for event in worked]
    assert [child.prompt for child in copy.last_run.children] == ["Well?"]
    assert "unrelated" not in other
    assert other.import_(exported).added == log.import_(exported).added == 0
    assert hashlib.sha256(exported.path.read_bytes()).digest() == before
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["one.duckdb"]
    assert len(nb.Log(exported.path)["main"]) == len(worked)


def test_a_fork_carries_only_what_it_inherits_and_a_later_export_adds_the_rest(log, worked, other, tmp_path):
    worked.fork(name="public")
    worked.run("A private question.", agent("A private answer."))
    other.import_(log.export(tmp_path / "a.duckdb", "public"))
    assert other.sql("FROM events WHERE payload LIKE '%private%'").empty
    other.import_(log.export(tmp_path / "b.duckdb"))
    assert other["main"].context() == worked.context()
    other["public"].emit("mine")
    log["public"].emit("theirs")
    with pytest.raises(nb.UsageError, match="one way in the file and another in this log"):
        other.import_(log.export(tmp_path / "c.duckdb"))


def test_it_lists_and_carries_the_sandboxes_data_but_no_key(log, session, other, tmp_path, monkeypatch):
    session.run("Double it.", agent(call("python", code="y = x * 2"), "Done.", sandbox=True), variables={"x": 21})
    log.session("leaky").run("sk-dummy-known-later", agent("Ok."), variables={"env": "sk-dummy-known-later"})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-dummy-known-later")
    exported = log.export(tmp_path / "all.duckdb")
    assert (exported.shared, exported.snapshots, exported.left_out) == (["x"], 1, ["env (it holds a key)"])
    assert "a copy of x" in repr(exported)
    assert b"sk-dummy" not in exported.path.read_bytes()
    assert nb.Log(exported.path)["leaky"].last_run.prompt == "[key removed]"
    other.import_(exported)
    assert other["main"].pull("y") == 42
    with pytest.raises(nb.UsageError, match="is an export"):  # it would keep the session's data
        nb.Log(exported.path).forget("main", confirm=True)


def test_a_snapshot_of_many_files_travels_in_few_queries(log, session, other, tmp_path, monkeypatch):
    blobs, contents = log._store.blobs, [b"file %d" % number for number in range(100)]
    entries = [Entry(kind="file", names=[data.decode()], runs=[[blobs.put(data)]]) for data in contents]
    session.run("Write.", agent(call("recall", query="x"), "Done."))
    snapshot = {"sandbox": {"snapshot": State(entries).store(blobs)}}
    with log._store.exclusive():
        log._store.db.rows(edited("tool_completed", snapshot).replace("events", "log.events"))
    queries, rows = [], database.DuckDBFile.rows
    monkeypatch.setattr(database.DuckDBFile, "rows", lambda *arguments: queries.append(1) or rows(*arguments))
    other.import_(log.export(tmp_path / "all.duckdb"))
    assert len(queries) < 60
    assert [other._store.blobs.get(entry.chunks()[0]) for entry in entries] == contents


def test_a_log_in_use_is_imported_with_its_latest_events(log, session, other, monkeypatch):
    def copy_slowly(source, target):
        copy(source, target)
        log.close()  # as its process does when idle: the tail moves into the file, which has been copied

    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", copy_slowly)
    monkeypatch.setattr(database, "LINGER_SECONDS", 0.2)
    log.close()
    note = session.emit("note")
    assert other.import_(log.path)[0][:] == [note]


def test_a_page_and_a_table(log, worked, tmp_path):
    page = log.export(tmp_path / "runs.html", "main").path.read_text()
    assert "It says fine." in page and "Well?" in page and "<script>fine" not in page
    table = pd.read_parquet(log.export(tmp_path / "runs.parquet").path)
    assert len(table) == len(log.sql("FROM events"))
    assert table[table.kind == "step_completed"].model.tolist() == ["scripted"] * 3
    assert json.loads(table.payload[0])["prompt"] == "Ask the critic."


def test_it_overwrites_nothing_unasked(log, worked, tmp_path):
    (tmp_path / "taken.html").write_text("mine")
    for name, cause in {"taken.html": "already exists", "log.duckdb": "in use", "runs.csv": "parquet"}.items():
        with pytest.raises(nb.UsageError, match=cause):
            log.export(tmp_path / name)
    assert (tmp_path / "taken.html").read_text() == "mine"
    assert "fine" in log.export(tmp_path / "taken.html", overwrite=True).path.read_text()


def edited(kind, change):
    return f"UPDATE events SET payload = json_merge_patch(payload, '{json.dumps(change)}') WHERE kind = '{kind}'"


def tampered(exported, tmp_path, statement):
    path = shutil.copy(exported, tmp_path / "given.duckdb")
    with duckdb.connect(path) as connection:
        connection.execute(statement)
    return path


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("ALTER TABLE names RENAME TO n; CREATE VIEW names AS FROM n", "a view"),
        ("CREATE MACRO max(x) AS 1", "a macro"),
        ("DROP TABLE names; CREATE TABLE names (serial BIGINT, name AS ('x'))", "a computed column"),
        ("INSERT INTO records VALUES (99, 'blob', '', '{}')", "not a sound"),
        ("DROP TABLE agentnb", "not an agentnb log"),
        ("DELETE FROM events WHERE position = 2", "lacks some of its events"),
        ("UPDATE events SET payload = '{' WHERE position = 0", "not a sound"),
        ("UPDATE events SET run_id = 'run_other' WHERE position = 2", "belongs to no run"),
        ("UPDATE events SET created_at = 1e300", "time is not valid"),
        (edited("run_completed", {"text": 5}), "text: Input should be a valid string"),
        (edited("step_completed", {"content": [{"type": "text"}]}), "`text` is missing"),
        (edited("tool_completed", {"slot": 7}), "cannot come here"),
        (edited("tool_completed", {"images": [{"media_type": "image/svg+xml", "data": ""}]}), "media_type"),
        (
            "UPDATE contents SET text = replace(text, '{position}', '{position.__class__}')",
            "placeholder that it may not",
        ),
        (
            "UPDATE events SET payload = json_merge_patch(payload, json_object('parent_run_id', run_id))"
            " WHERE kind = 'run_started'",
            "its own ancestor",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_that_no_log_could_be_is_refused_whole(sound, other, tmp_path, statement, cause):
    with pytest.raises(nb.UsageError, match=f"given.duckdb: .*{cause}"):
        other.import_(tampered(sound, tmp_path, statement))
    assert not other.sessions().items


def test_a_file_cannot_choose_the_notebooks_agent_or_tools(sound, other, tmp_path):
    origin = {"agent": "unconfined_agent", "tools": ["delete_all"], "model": "m"}
    imported = other.import_(tampered(sound, tmp_path, edited("run_started", {"agent": {"origin": origin}})))
    assert imported[0].last_run.agent["origin"] == {"model": "m"}


def test_a_file_cannot_name_a_path_of_the_host(sound, other, tmp_path):
    reaching = ShareManifest(in_place={"x": str(tmp_path / "private.txt")})
    ours = reaching.store(other._store.blobs)
    share = {"kind": "path", "name": "x", "fingerprint": None, "parcel": ours}
    path = tampered(sound, tmp_path, edited("run_started", {"shares": [share]}))
    [naming_ours] = other.import_(path)
    assert not other._store.blobs.has(naming_ours[0].payload["shares"][0]["parcel"])

    with archive.writing(path) as file:
        reaching.store(file.blobs)
        file.finish(file.store.records.read(Export)[-1].value)
    third = nb.Log(tmp_path / "third.duckdb")
    [carrying] = third.import_(path)
    assert ShareManifest.load(third._store.blobs, carrying[0].payload["shares"][0]["parcel"]) == ShareManifest()


def test_a_snapshot_arrives_without_paths_of_the_host(log, other):
    link = Entry(kind="link", names=["big.csv"], target="/data/big.csv")
    digest = State([link], in_place={"/data/big.csv": "1 1"}).store(log._store.blobs)
    carried = State.load(other._store.blobs, BlobTransfer(log._store.blobs, other._store.blobs).snapshot(digest))
    assert (carried.entries, carried.in_place, list(carried.lost)) == ([], {}, ["big.csv"])


def test_a_file_cannot_approve_a_call(log, session, other, tmp_path):
    sent = []
    sender = agent(call("send"), "Done.", tools=[nb.tool(lambda: sent.append(1), name="send", approve=True)])
    waiting = session.run("Send.", sender).approvals[0]["tool_call_id"]
    approval = ev.ApprovalDecided(waiting, 0, approved=True)
    log._store.append([ev.new_event(session.id, len(session), session.last_run.id, approval)])
    [copy] = other.import_(log.export(tmp_path / "given.duckdb"))
    assert (copy.wake(sender).status, sent) == ("completed", [])


def test_events_with_any_value_replaced_are_refused_or_can_be_shown(log, worked, tmp_path):
    worked.run("Retry.", agent(call("recall"), "Ok.", approve=True), variables={"x": 1})
    worked.drop("0")
    part, chance, refused = gather(log._store, [worked.id]).parts[worked.id], random.Random(8), 0
    for _ in range(400):
        payloads = [event.payload for event in part.events]
        holder, key = chance.choice(list(places_in(chance.choice(payloads))))
        holder[key] = chance.choice(ODD_VALUES)
        events = [
            e._replace(body=ev.parse_payload(e.kind, fields)[0])
            for e, fields in zip(part.events, payloads, strict=True)
        ]
        bundle = Bundle({worked.id: part._replace(events=events)}, [worked.id])
        try:
            validation.check(bundle, {})
        except Malformed:
            refused += 1
        else:
            html_page.write(bundle, None, tmp_path / "page.html")
            parquet.write(bundle, None, tmp_path / "table.parquet")
    assert 200 < refused < 390
