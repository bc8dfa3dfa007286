"""The replay rule: unchanged replays, changed runs again, and what cannot be checked is named."""

import http.server
import json
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import pytest

import agentnb as nb
from tests.helpers import ROOT
from tests.replay.book import answer, ask, calling
from tests.replay.inputs import KINDS, PRELUDE, cell_of
from tests.standin import StandIn, call, http_error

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
    for name in ("RATE_A", "RATE_B", "RATE_API_KEY"):
        monkeypatch.setenv(name, "")
    yield
    for name in ("own_a", "own_b", "own_c", "pk1", "pk1.rates", "pk2", "pk2.rates"):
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
import gc, json, sys
from IPython.core.interactiveshell import InteractiveShell
from tests.replay.inputs import KINDS, PRELUDE, cell_of
shell, ran = InteractiveShell.instance(), []
for name, kind in KINDS.items():
    gc.freeze()  # or each reset would walk every library's objects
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
        ("import functools\n@functools.cache\ndef load(): return 1\ndef tool(): return load()", "the cache of load"),
        ("import os\ndef tool(): return os.path.getsize(os.sep)", "the files that its tools only look for"),
        ("import joblib\ndef tool(): return joblib.__name__", "what its worker processes read"),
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


@pytest.mark.parametrize("store", ["file", "variable"])
def test_a_critic_reads_the_draft_that_the_writer_wrote_now(api, open_book, store):
    tools = {
        "file": "def save(arg: str): open('draft.md', 'w').write(arg)\ndef load(): return open('draft.md').read()",
        "variable": "d = {}\ndef save(arg: str): d['t'] = arg\ndef load(): return d['t']",
    }[store]
    book = open_book(tools, "%agent ask -t save save cats", "%agent ask -s critic -t load load")
    calling(api)
    assert "Got cats" in book.run_all()[2]
    shown = book.edit(1, "%agent ask -t save save dogs").restart().run_all()[2]
    assert "Got dogs" in shown


def test_a_kept_alive_connection_is_named(api, open_book):
    class H(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1")
            self.end_headers()
            self.wfile.write(b"1")

        def log_message(self, *a): ...

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), H)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    book = open_book(
        f"import requests\ns = requests.Session(); s.trust_env = False\ndef price(): return s.get('http://127.0.0.1:{server.server_port}').text",
        "%agent ask -t price price",
        "%agent ask -t price price",
    )
    calling(api)
    book.run_all()
    shown = book.restart().run_all()
    server.shutdown()
    assert "Not checked" in shown[1] and "replayed" in shown[2]
    assert "Not checked" in shown[2], shown[2]


def test_a_quoted_annotation_counts(api, open_book):
    src = (
        "from __future__ import annotations\nimport typing\nSize = typing.Literal['S']\n"
        "def tool(n: Size) -> int: return 1"
    )
    book = open_book(src, "%agent ask -t tool Go")
    book.run_all()
    assert book.edit(0, src.replace("'S'", "'S', 'XL'")).restart().cost_of_run_all() == 1


def test_what_the_sub_agent_of_an_async_tool_reads_counts(api, open_book, tmp_path):
    setup = """import asyncio
async def read(): return await asyncio.to_thread(lambda: open('d' + str(1)).read())
echo = lambda request: request.messages[-1]["content"][0]["content"]
sub = nb.Agent(nb.ScriptedModel([nb.ScriptedModel.call('read'), echo]), tools=[read], sandbox=False, name='sub')
async def outer(): return (await nb.Log().session('inner').arun('go', sub)).text"""
    book = open_book(setup, "%agent ask -t outer outer")
    calling(api)
    (tmp_path / "d1").write_text("1")
    book.run_all()
    assert book.restart().cost_of_run_all() == 0
    (tmp_path / "d1").write_text("2")
    assert "Got 2" in book.restart().run_all()[1]


def test_a_word_that_happens_to_name_a_folder_does_not_count(api, open_book, tmp_path):
    """`data` is a JSON key here, and also a folder beside the notebook."""
    (tmp_path / "data").mkdir()
    book = open_book(
        "def tool(): return {'data': 1}",
        "%agent ask -t tool tool",
        "import time; open('data/result.txt', 'w').write(str(time.time()))",
    )
    calling(api)
    book.run_all()
    assert [book.restart().cost_of_run_all() for _ in range(2)] == [0, 0]


def test_a_job_replays_though_its_result_is_saved_beside_its_inputs(api, open_book, tmp_path):
    (tmp_path / "data").mkdir()
    for n in "ab":
        (tmp_path / "data" / f"{n}.txt").write_text(n)
    book = open_book(
        "from pathlib import Path\nDATA = Path('data')\ndef read(arg: str): return (DATA / f'{arg}.txt').read_text()",
        "t = nb.Log().map(['read a', 'read b'], nb.Agent(tools=[read], sandbox=False), progress=False)",
        "t.to_csv(DATA / 'results.csv')",
    )
    calling(api)
    book.run_all()
    assert [book.restart().cost_of_run_all() for _ in range(3)] == [0, 0, 0]


def test_a_word_that_happens_to_name_a_table_does_not_count(api, open_book):
    book = open_book(
        "import pandas as pd\nresults = pd.DataFrame({'n': [0]})\ndef note(arg: str): return 'ok'",
        "%agent ask -t note note the results look fine",
        "results.loc[len(results)] = 1",
    )
    calling(api)
    book.run_all()
    book.run(1)
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    "arg",
    [
        "a" * 300 + ".txt",
        "a" * 300 + "/b.txt",
        "loop/x.txt",
        "~nobody9/x.txt",
        "'" * 3000,
        "[a.*.txt",
        "fifo",
        "a" * 300 + "*.csv",
    ],
    ids=range(8),
)
def test_an_argument_that_is_no_path_replays(api, open_book, tmp_path, arg):
    os.symlink("loop", tmp_path / "loop")
    os.mkfifo(tmp_path / "fifo")
    book = open_book("def say(arg: str): return len(arg)", f"%%agent -t say\nsay {arg}")
    calling(api)
    assert f"Got {len(arg)}" in book.run_all()[1] and book.restart().cost_of_run_all() == 0


@pytest.mark.parametrize(
    "setup",
    [
        "import os\nopen(b'caf\\xe9.txt', 'w').write('1')\n"
        "def tool(): return [open(n).read() for n in os.listdir('.') if n.startswith('caf')]",
        "def tool():\n    try: open('a\\0b')\n    except ValueError: return 1",
        "def tool():\n    try: open('a' * 300)\n    except OSError as e: return 1",
        "from unittest.mock import MagicMock\nm = MagicMock()\ndef tool(): m.send(1); return 1",
        "class P:\n    def __getattr__(self, n): raise RuntimeError('unbound')\np = P()\n"
        "def tool(): return p is not None",
        "x = None\nfor i in range(5000): x = [x]\ndef tool(): return len(x)",
        "import os, tempfile\ndef tool():\n    old = os.getcwd()\n    with tempfile.TemporaryDirectory() as d:\n"
        "        os.chdir(d); open('a.txt', 'w').write('1'); open('a.txt').read(); os.chdir(old)\n    return 1",
        "import shutil, os\ndef tool():\n    os.makedirs('w' + 'k/sub', exist_ok=True); "
        "open('w' + 'k/sub/f', 'w').close(); shutil.rmtree('wk'); return 1",
        "import os, threading\nos.path.exists('p') or os.mkfifo('p')\ndef tool():\n"
        "    threading.Thread(target=lambda: open('p', 'w').write('1')).start(); return open('p').read()",
        "from tqdm.auto import tqdm\nimport matplotlib; matplotlib.use('agg'); import matplotlib.pyplot as plt\n"
        "def tool():\n    list(tqdm([1])); plt.plot([1]); plt.savefig('p.png'); plt.close(); return 1",
        "import mimetypes, ssl, zoneinfo\ndef tool(): ssl.create_default_context(); "
        "return mimetypes.guess_type('a.txt')",
    ],
    ids=range(11),
)
def test_an_unusual_tool_replays(api, open_book, setup):
    book = open_book(setup, "%agent ask -t tool tool")
    calling(api)
    assert "Got" in book.run_all()[1] and book.restart().cost_of_run_all() == 0


def test_a_run_that_resumed_over_changed_data_says_so_whenever_it_replays(api, open_book):
    book = open_book("price = 1\ndef get(): return price", "%agent ask -t get get")
    api.script(call("get"), http_error(400))
    calling(api)
    book.run(0), book.attempt(1)
    book.edit(0, "price = 2\ndef get(): return price").run_all()
    assert "Not checked: the calls made before price changed" in book.restart().run_all()[1]


def test_a_run_that_lacks_what_replayed_runs_once_changed_says_so(api, open_book):
    stock = "stock = {'apples': 5}\ndef sell(): stock['apples'] -= 1; return stock['apples']"
    book = open_book(stock, "%agent ask -t sell sell", "stock['pears'] = 3", "%agent ask -t sell sell")
    calling(api)
    assert "without the changes" not in book.run_all()[3]
    assert "This run saw stock without the changes that replayed runs above once made" in book.run_all()[3]


@pytest.mark.parametrize(
    "added",
    [
        {"middleware": [lambda request, call_next: call_next(request)]},
        {"context": lambda events: nb.default_context(events)},
        {"output": int},
    ],
    ids=lambda added: next(iter(added)),
)
def test_code_that_an_agent_gains_is_a_change(api, session, added):
    api.script("1", "2")
    plain = nb.Agent(sandbox=False)
    agents = [plain, plain, plain.replace(**added), plain.replace(**added)]
    assert [session.run("Count.", agent=agent, key="count").text for agent in agents] == ["1", "1", "2", "2"]


@pytest.mark.parametrize("stop", [None, "failure", "pause"])
@pytest.mark.parametrize("calls", ["append", "append append", "read append", "append read"])
def test_a_file_counts_if_a_call_read_it_wherever_the_run_stopped(api, session, tmp_path, monkeypatch, calls, stop):
    def append():
        with open("notes.txt", "a") as notes:
            notes.write("More.")

    def read():
        with open("notes.txt") as notes:
            return notes.read()

    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "notes.txt").write_text("First.")
    agent, (first, *rest) = nb.Agent(tools=[append, read], sandbox=False), map(call, calls.split())
    api.script(first, *[http_error(400)] * (stop == "failure"), *rest, "Done.", "Done again.")
    if stop:
        with suppress(nb.ModelError):
            session.run("Go.", agent, key="k", steps=1 if stop == "pause" else None)
    assert session.run("Go.", agent, key="k").text == "Done."
    notes.write_text("The user's own.")
    assert session.run("Go.", agent, key="k").replayed == ("read" not in calls)
