"""A harness appends to a DuckDB log without attaching it, on the strength of what it knew when it last had the lock."""

import random
import shutil
from pathlib import Path

import duckdb
import pytest

import agentnb as nb
from agentnb.store.duckdb import database, tables
from agentnb.store.store import Store
from tests.store.helpers import call, note, scripted


@pytest.fixture
def location(path):
    return path


@pytest.fixture
def attaches(monkeypatch):
    made, attach = [], tables.attach
    monkeypatch.setattr(tables, "attach", lambda *arguments: made.append(arguments[0]) or attach(*arguments))
    return made


@pytest.fixture
def other(store, path):
    """A second store on the file. The locks tell it from the first as they would another process."""
    store.release()
    yield (other := Store(database.DuckDBFile(path)))
    other.db.discard()


@pytest.fixture
def append(store):
    """Appends to a claimed session of one event, in a log that has been let go."""
    id = store.sessions.create()
    with store.claims.claim(id) as epoch:

        def append(position):
            store.append([note(id, position)], epoch)
            store.release()

        append.id = id
        append(0)
        yield append


def test_a_run_that_waits_for_its_model_attaches_no_more_for_more_steps(log, path, tmp_path, attaches):
    def after_a_wait(request):
        log.close()  # as happens by itself
        counts.append(len(attaches))
        return call("double", n=len(counts))

    counts = []
    log.session("main").run("Go.", scripted(*[after_a_wait] * 5, "Done."))
    assert len(set(counts)) == 1
    with duckdb.connect(shutil.copy(path, tmp_path / "copy.duckdb")) as copy:  # the file alone, straight after the run
        assert copy.execute("select count(*) from events").fetchall() == [(len(log["main"]),)]


def test_another_process_reads_and_writes_between_appends_and_costs_no_attach(store, append, other, attaches):
    for position in range(1, 5):
        assert len(other.history(append.id)) == position
        other.append([note(other.sessions.create(), 0)])
        other.release()
        append(position)
    assert store.db._connection not in attaches


def test_a_long_tail_moves_into_the_table(append, path, monkeypatch):
    monkeypatch.setattr(database, "LONGEST_TAIL_BYTES", 1000)
    for position in range(1, 30):
        append(position)
        assert Path(f"{path}.tail").stat().st_size < 1500


def test_a_line_that_another_process_left_torn_is_dropped_before_the_next(store, append, path):
    append(1)
    with open(f"{path}.tail", "ab") as tail:
        tail.write(b'0badc0de [[["ses_')
    append(2)
    assert len(store.history(append.id)) == 3


@pytest.mark.parametrize("noticed_by_another", [False, True])
@pytest.mark.parametrize("loss", ["restored file", "deleted tail"])
def test_no_append_leaves_a_gap_after_events_that_were_taken_away(store, append, other, path, loss, noticed_by_another):
    backup = path.read_bytes()
    append(1)
    if loss == "restored file":
        assert len(store.history(append.id)) == 2
        store.release()
        path.write_bytes(backup)
    else:
        Path(f"{path}.tail").unlink()
    if noticed_by_another:
        assert len(other.history(append.id)) == 1
        other.release()
    with pytest.raises(nb.Conflict, match="has 1 events"):
        append(2)


def test_a_harness_whose_claim_was_deleted_and_taken_is_stopped(append, other, path):
    shutil.rmtree(f"{path}.claims")
    with other.claims.claim(append.id):
        other.release()
        with pytest.raises(nb.Conflict, match="taken this session over"):
            append(1)


@pytest.mark.parametrize("seed", range(3))
def test_two_stores_that_take_turns_agree_with_a_list(store, other, seed):
    chance, stores = random.Random(seed), [store, other]
    ids = [store.sessions.create() for _ in stores]
    store.release()
    written = [[], []]
    with store.claims.claim(ids[0]) as first, other.claims.claim(ids[1]) as second:
        for _ in range(60):
            who, whose, what = chance.randrange(2), chance.randrange(2), chance.random()
            if what < 0.6:
                written[who].append(note(ids[who], len(written[who]), text="x" * chance.choice([1, 5000])))
                stores[who].append(written[who][-1:], (first, second)[who])
            elif what < 0.8:
                assert stores[who].sessions.length(ids[whose]) == len(written[whose])
            else:
                assert stores[who].history(ids[whose]) == written[whose]
    assert [[reader.history(id) for id in ids] for reader in stores] == [written, written]


def test_no_block_that_a_checkpoint_writes_anew_grows_with_the_large_values(log, store):
    texts = [random.Random(number).randbytes(100_000).hex() for number in range(30)]
    for number, text in enumerate(texts):
        log.session(f"s{number}").emit("note", {"text": text})
        store.release()
    [(largest,)] = store.db.rows(
        "SELECT max(n) FROM (SELECT sum(length(text)) n FROM log.contents GROUP BY rowid // 2048)"
    )
    assert largest < 1_300_000
    log.forget("s3", confirm=True)
    assert [log[f"s{number}"][0].payload["text"] for number in range(4, 30)] == texts[4:]
    assert store.db.rows("SELECT count(hash), count(text) FROM log.contents") == [(29, 29)]
