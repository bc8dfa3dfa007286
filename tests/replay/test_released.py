"""A notebook, a lesson, keyed runs and jobs from the first release replay with no model call."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import duckdb
import psycopg
import pytest

import agentnb as nb
from agentnb.store import schema
from tests.replay.book import prompts
from tests.replay.released import PYTHON, SETUP


@pytest.fixture
def released(open_book, tmp_path):
    """Opens the notebook, and gives the answers that its cells showed."""
    with tarfile.open(Path(__file__).with_name("released.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    cells = json.loads((tmp_path / "cells.json").read_text())

    def open_(origin="live", **options):
        book = open_book(*(cell["source"] for cell in cells), origin=origin, **options)
        for number, cell in enumerate(book.cells):
            cell.id = f"cell{number}"
        book.save()
        return book, answers(cell["shown"] for cell in cells)

    return open_


def answers(shown):
    return [re.findall(r"answer-\w+", text) for text in shown]


@pytest.mark.parametrize(("origin", "ids"), [("live", "stable"), ("saved", "position"), ("runner", "none")])
def test_a_notebook_replays(api, released, origin, ids):
    book, recorded = released(origin, ids=ids)
    shown = book.run_all()
    assert answers(shown) == recorded and not api.requests and book.shell["total"] == 7
    assert "Not checked: the model's address, its tools' code and what they read." in shown[1]
    events = len(nb.Log().sql("from events"))
    assert book.restart().cost_of_run_all() == 0 and len(nb.Log().sql("from events")) == events


def test_a_follow_up_needs_no_run_all_and_an_old_version_of_a_cell_is_still_free(api, released):
    book, _ = released()
    book.run(0)
    assert "“ask('this')” has been edited" in book.insert(24, "%agent ask Next.").stop(24)  # its words are elsewhere
    book.run(6)
    book.edit(4, book.cells[4].source + " And more?")
    assert "“What was that? And more?” has been edited" in book.stop(24)
    book.edit(4, book.cells[4].source.removesuffix(" And more?"))
    assert "Continues from “Last.”" in book.run(24)
    assert book.sent[-3:] == ["From Python.", "Last.", "Next."]
    assert "replayed" in book.edit(1, "%agent ask A question that was then changed.").run(1)


@pytest.mark.parametrize(
    ("edited", "old", "new", "changed", "said"),
    [
        (0, "[3, 4]", "[3, 5]", 1, "@df"),
        (0, "Be brief.", "Be long.", 16, "the system prompt"),
        (0, '"Fine."', '"Good."', 16, "the model's settings"),
        (3, "so far", "further", 4, "what --cells shows"),
        (9, "Really. " * 40, "Really. " * 41, 9, "the prompt"),
    ],
    ids=["data", "system prompt", "settings", "cells", "long edit"],
)
def test_what_the_events_tell_is_still_checked(released, edited, old, new, changed, said):
    book, _ = released()
    book.edit(edited, book.cells[edited].source.replace(old, new))
    assert f"Changed since it was last answered: {said}." in [book.run(index) for index in range(changed + 1)][-1]


def test_a_lesson_replays(api, released, tmp_path):
    shutil.rmtree(tmp_path / ".agentnb")
    book, recorded = released(name="student")
    book.insert(1, "%agent replay lesson.duckdb")
    assert answers(book.run_all())[2:] == recorded[1:] and not api.requests


def test_keyed_runs_and_jobs_replay(api, released):
    book, _ = released()
    book.cells[1:] = []
    book.run(0)
    with pytest.warns(UserWarning, match="Not checked"):
        book.append(PYTHON)
    assert [run.replayed for run in book.shell["keyed"]] == [True] * 3 and not api.requests
    assert book.shell["table"].replayed.all() and book.shell["forks"].replayed.all()
    nb.Log()["keyed"].run("Changed.", key="k1")
    assert prompts(nb.Log()["keyed"]) == ["Call unit 0.", "Changed."]


def test_the_same_log_migrates_on_postgresql(api, released, tmp_path, url, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        nb.Log(url).close()
    with duckdb.connect(tmp_path / ".agentnb" / "log.duckdb") as file, psycopg.connect(url) as server:
        for table in ("sessions", "names", "events", "contents", "records"):
            with server.cursor().copy(f"COPY log.{table} FROM STDIN") as copy:
                for row in file.sql(f"FROM {table}").fetchall():
                    copy.write_row(row)
    book, recorded = released()
    book.edit(0, f"{SETUP}\n%config AgentMagics.log = {url!r}").edit(2, "")
    assert answers(book.run_all()) == recorded and not api.requests
