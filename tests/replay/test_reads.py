"""The replay rule: unchanged replays, changed runs again, and what cannot be checked is named."""

import json
import os
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import agentnb as nb
from tests.helpers import ROOT, results
from tests.replay.book import answer, ask
from tests.replay.inputs import KINDS, PRELUDE, cell_of
from tests.standin import StandIn, call

WAYS = """
def ways():
    run = %agent ask -a agent Go.
    keyed = nb.Log().session("keyed").run("Go.", agent, key="k")
    row = nb.Log().map(["Go."], agent, progress=False).iloc[0]
    return [(run.text, run.replayed), (keyed.text, keyed.replayed), (row.text, bool(row.replayed))]
"""


@pytest.fixture
def isolated(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("RATE_A", "RATE_B"):
        monkeypatch.setenv(name, "")
    yield
    for name in ("own_a", "own_b"):
        sys.modules.pop(name, None)


@pytest.mark.filterwarnings("ignore:Replayed")
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_unchanged_replays_and_changed_runs_again(open_book, isolated, kind):
    book = open_book(PRELUDE + WAYS, cell_of(kind), "seen = ways()", kind.change)
    seen = []
    for cells in ((0, 1, 2), (2,), (3, 2), (2,)):
        for index in cells:
            book.run(index)
        seen.append(book.shell["seen"])
    assert [[replayed for _, replayed in ways] for ways in seen] == [[False] * 3, [True] * 3] * 2
    texts = [[text for text, _ in ways] for ways in seen]
    assert texts[0] == texts[1] and texts[2] == texts[3] and not {*texts[0]} & {*texts[2]}


def test_every_kind_replays_in_another_process(tmp_path):
    script = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from tests.replay.inputs import KINDS, PRELUDE, cell_of
shell, ran = InteractiveShell.instance(), []
for name, kind in KINDS.items():
    shell.reset()
    shell.run_cell(PRELUDE + cell_of(kind), store_history=True).raise_error()
    ran += [] if shell.ev(f"nb.Log().session({name!r}).run('Go.', agent, key='k').replayed") else [name]
json.dump(ran, open("ran.json", "w"))
"""
    ran = []
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed, "IPYTHONDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
        ran.append(json.loads((tmp_path / "ran.json").read_text()))
    assert ran == [list(KINDS), []]


def calling(api):
    """The model calls the tool that the prompt names, and answers with its result."""

    def respond(body):
        last = body["messages"][-1]["content"][-1]
        return call(last["text"]) if last["type"] == "text" else f"Got {results(body)[-1]}."

    api.respond = respond


STOCKS = {
    "table": ("s = pd.DataFrame({'n': [N]})", "s['n'] += by; return int(s.n[0])"),
    "number": ("s = N", "global s; s += by; return s"),
    "dict": ("s = {'n': N}", "s['n'] += by; return s['n']"),
    "file": (
        "s = Path('stock.txt'); s.write_text('N')",
        "s.write_text(str(int(s.read_text()) + by)); return s.read_text()",
    ),
}
MOVES = "def move(by): {}\ndef sell(): return move(-1)\ndef buy(): return move(10)"
SHOP = """
class Shop:
    def __init__(self): self.n = N
    def sell(self): self.n -= 1; return self.n
    def buy(self): self.n += 10; return self.n
shop = Shop(); sell, buy = shop.sell, shop.buy"""
CLOSURE = """
def make(n):
    def sell(): nonlocal n; n -= 1; return n
    def buy(): nonlocal n; n += 10; return n
    return sell, buy
sell, buy = make(N)"""


@pytest.mark.parametrize(
    "setup",
    [*(f"{given}\n{MOVES.format(move)}" for given, move in STOCKS.values()), SHOP, CLOSURE],
    ids=[*STOCKS, "methods", "closure"],
)
def test_only_the_changes_that_runs_made_are_excused(api, open_book, setup):
    book = open_book("", *(f"%agent ask -t {tool} {tool}" for tool in ("sell", "buy", "sell")))
    calling(api)
    # 4 and 14 are also what runs made of 5.
    for stock, cost in ((5, 6), (5, 0), (7, 6), (14, 6), (4, 6), (5, 0)):
        book.restart().edit(0, "import pandas as pd\nfrom pathlib import Path\n" + setup.replace("N", str(stock)))
        asked = len(api.requests)
        for cells in (range(4), range(1, 4), (2,), range(4)):
            shown = [book.run(index) for index in cells]
        assert all(f"Got {stock + by}." in text for by, text in zip((-1, 9, 8), shown[1:], strict=True))
        assert len(api.requests) - asked == cost


def test_the_users_change_to_a_list_that_a_tool_changes_counts(api, open_book):
    book = open_book(
        "seen = []\ndef note(): seen.append(1); return len(seen)", "%agent ask -t note note", "seen.append(2)"
    )
    calling(api)
    book.run(0), book.run(1)
    assert "replayed" in book.run(1)
    book.run(2)
    assert "Changed since it was last answered: seen" in (shown := book.run(1)) and "Got 3." in shown


def test_what_a_tool_cannot_read_does_not_count(api, open_book, tmp_path, monkeypatch):
    tool = """
import logging, os, tempfile, threading
other, lock, logger, key = 1, threading.Lock(), logging.getLogger("mine"), os.environ.get("ANTHROPIC_API_KEY")
def tool():
    "It has nothing to do with `other`."
    import colorsys
    with lock, tempfile.NamedTemporaryFile("w") as file, open("calls.txt", "a") as calls:
        logger.debug("%s", key and os.environ["ANTHROPIC_API_KEY"])
        print(len(nb.Log().sql("from events")), open(file.name).read(), open(colorsys.__file__).read(1), file=calls)"""
    book = open_book(tool, "%agent ask -t tool tool")
    calling(api)
    book.run_all()
    (tmp_path / "calls.txt").write_text("mine")
    (tmp_path / "unrelated.txt").touch()
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    shown = book.restart().edit(0, tool.replace("= 1,", "= 2,")).run_all()[1]
    assert "replayed" in shown and "Not checked" not in shown


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("import sqlite3\ncon = sqlite3.connect(':memory:')\ndef tool(): return str(type(con))", "con"),
        ("rows = (n for n in [1])\ndef tool(): return next(rows)", "rows"),
        ("import anthropic\nclient = anthropic.Anthropic()\ndef tool(): return client.timeout.read", "client"),
        ("import duckdb\ndef tool(): return duckdb.sql('select 1').fetchall()", "what duckdb reads by itself"),
        ("import subprocess\ndef tool(): return subprocess.run(['true']).returncode", "the program true"),
        ("import os\ndef tool(): return len(dict(os.environ))", "the environment"),
        ("import socket\ndef tool(): socket.create_connection(('127.0.0.1', PORT)).close()", "the server 127.0.0.1"),
        ("tool = [nb.Memory()]", "the memory's notes"),
    ],
)
def test_what_cannot_be_checked_is_named_with_the_answers_age(api, open_book, code, named):
    book = open_book(code.replace("PORT", api.env["ANTHROPIC_BASE_URL"].rpartition(":")[2]), "%agent ask -t tool tool")
    calling(api)
    assert "Not checked" not in book.run_all()[1]
    assert f"Answered less than a minute ago. Not checked: {named}." in book.restart().run_all()[1]


def test_a_job_names_what_it_could_not_check_and_runs_again_only_the_rows_whose_files_changed(
    log, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def read(name: str):
        subprocess.run(["true"])
        with open(name + ".txt") as file:
            return file.read()

    def answer(request):
        return request.messages[-1]["content"][0]["content"]

    turns = [lambda request: nb.ScriptedModel.call("read", name=request.messages[0]["content"][0]["text"]), answer]
    agent = nb.Agent(nb.ScriptedModel(turns), tools=[read], sandbox=False)
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(name)
    with ProcessPoolExecutor(1, get_context("spawn")) as workers, warnings.catch_warnings(action="error"):
        log.map(list("abc"), agent, progress=False, executor=workers)
    (tmp_path / "b.txt").write_text("new")
    with pytest.warns(UserWarning, match="Replayed 2 rows. Answered less .* Not checked: the program true"):
        table = log.map(list("abc"), agent, progress=False)
    assert (list(table.text), list(table.replayed)) == (["a", "new", "c"], [True, False, True])


@pytest.mark.parametrize(
    "change",
    [
        "df.loc[0, 'a'] = 9",
        "df = df.astype(float)",
        "open('f.txt', 'w').write('new')",
        "def tool(n: Size) -> int: return 2",
        "Size = typing.Literal[2]\ndef tool(n: Size) -> int: return 1",
        "%config AgentMagics.system = 'Other.'",
        "%config AgentMagics.model = 'claude-opus-5-6'",
        "%config AgentMagics.model = nb.Claude(effort='low')",
        "%config AgentMagics.sandbox = False",
        "thing = 1",
    ],
)
def test_what_is_asked_counts(open_book, change):
    given = "import typing, pandas as pd\ndf = pd.DataFrame({'a': [1]})\nopen('f.txt', 'w').write('old')"
    tool = "Size = typing.Literal[1]\ndef tool(n: Size) -> int: return 1"
    book = open_book(f"{given}\n{tool}", "%%agent -t tool\n@df and @f.txt and @thing", change)
    assert answer(book.run_all()[1]) == "answer-1" and answer(book.run(1)) == "answer-2"


def test_a_model_counts_with_its_address_but_our_system_prompt_does_not(api, open_book, monkeypatch):
    book = open_book(*ask("A"))
    book.run_all()
    monkeypatch.setattr("agentnb.harness.agent.DEFAULT_SYSTEM", "Newer.")
    assert book.cost_of_run_all() == 0
    with StandIn() as other:
        other.script("From elsewhere.")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.env["ANTHROPIC_BASE_URL"])
        assert "the model's address" in (shown := book.run(0)) and "From elsewhere." in shown
    for name in api.env:
        monkeypatch.delenv(name)
    assert "Not checked: the model's address" in book.run(0)


def test_the_notebooks_folder_replays_though_the_notebook_is_saved(open_whole, tmp_path):
    (tmp_path / "data.csv").write_text("a\n1\n")
    book = open_whole(*ask("Look at @./"))
    book.run_all()
    assert book.insert(0, "import math").cost_of_run_all() == 0
