"""The page on SQL is executed as it is written."""

import re
from pathlib import Path

import pytest

import agentnb as nb
from agentnb.analysis.summary import RECIPES
from agentnb.store.sql import VIEWS
from tests.formats.transcripts import MODEL, ClaudeCode, chat, text, use, write_lines

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")
QUERIES = re.findall(r"```sql(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def filled(log, tmp_path):
    transcript = ClaudeCode()
    shared = transcript.exchange("one")
    transcript.exchange("two")
    transcript.at = shared
    transcript.user("three")
    transcript.reply(use("x", "<img src=x>"))
    transcript.second += 4
    transcript.result("x", "no", is_error=True)
    transcript.reply(text("It failed."))
    log.import_(write_lines(tmp_path / "main.jsonl", transcript.lines))
    log.import_(write_lines(tmp_path / "bench.jsonl", [{"reward": 1, "traj": chat()}]))
    return log


@pytest.mark.parametrize("view", VIEWS)
def test_every_column_is_documented(log, view):
    section = PAGE.partition(f"### `{view}`")[2].partition("\n##")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(log.sql(f"FROM {view}").columns)


def test_the_recipes_give_the_right_answers(filled):
    assert QUERIES[:4] == list(RECIPES.values())
    cost, slowest, cache, failures, parting, rewards = (filled.sql(query).to_numpy().tolist() for query in QUERIES)
    assert cost[0] == [MODEL, pytest.approx(6 * (10 * 3 + 90 * 0.3 + 100 * 15) / 1e6), 6, 0, 600]
    assert cost[1][2:4] == [2, 2]
    assert slowest[:2] == [["<img src=x>", 5000, 5000, 1], ["Read", 1000, 1000, 2]]
    assert cache[0] == [MODEL, 0.9, 540]
    assert failures == [["tool <img src=x>", 1, 1]]
    assert parting == [[filled["main"].runs[1].events[0].position]]
    assert rewards[0] == ["1", 1, 1]


def test_the_summary_draws_them_and_text_stays_text(filled, tmp_path):
    summary = filled.summary()
    assert "90%" in repr(summary) and "5,000 ms" in repr(summary)
    assert "&lt;img src=x&gt;" in summary._repr_html_() and "<img" not in summary._repr_html_()
    assert "nothing failed" in repr(nb.Log(tmp_path / "empty.duckdb").summary())
