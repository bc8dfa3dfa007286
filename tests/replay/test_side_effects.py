"""A call that has happened does not happen again, whoever finished its run and however that ended."""

import sqlite3
import subprocess
import sys
from unittest import mock

import pytest

from tests.helpers import script, wait_until
from tests.replay.book import ask, calling
from tests.standin import call, http_error, turn
from tests.views.helpers import click

PAY = "@nb.tool(approve=True)\ndef pay(): open('paid.txt', 'a').write('x')"
KEYED = """
import agentnb as nb
{setup}
agent = nb.Agent(nb.ScriptedModel([nb.ScriptedModel.call('pay'), 'Paid.']), tools=[pay], sandbox=False)
session = nb.Log('log.duckdb').session('s')
for _ in range(2):
    run = session.run('Pay.', agent, key='k')
    if run.approvals:
        session.approve(run.approvals[0]['tool_call_id'], agent)
print({count})
"""

JOB = """
import sqlite3, sys
def record(n: str):
    with sqlite3.connect('results.db') as con:
        con.execute('create table if not exists t(n)'); con.execute('insert into t values (?)', [n])
    con.close()
def first(request):
    n = request.messages[0]['content'][0]['text']
    if n == '4' and not os.path.exists('killed'):
        open('killed', 'w'); os.kill(os.getpid(), 9)
    return nb.ScriptedModel.call('record', n=n)
agent = nb.Agent(nb.ScriptedModel([first, 'done']), tools=[record], sandbox=False)
print(list(log.map(list('012345'), agent, concurrency=1, progress=False).replayed))
"""


def test_a_call_approved_from_python(api, open_book, tmp_path):
    book = open_book(
        PAY,
        "%agent ask -t pay -o r pay",
        "nb.Log()['analysis'].approve(r.approvals[0]['tool_call_id'], nb.Agent(tools=[pay])) if r.approvals else 0",
        *ask("pay"),
    )
    calling(api)
    for n in range(3):
        book.run(n)
    book.restart()
    for n in range(3):
        book.run(n)
    assert (tmp_path / "paid.txt").read_text() == "x"


def test_an_approval_that_failed_and_that_a_runner_finished(api, open_book, tmp_path):
    book = open_book(PAY + "\ndef send(): open('sent.txt', 'a').write('x')", "%agent ask -t pay -t send -o r pay")
    api.script(call("pay"), http_error(400), call("send"), "done", call("send"), "done")
    book.run_all()
    book.insert(2, f"%agent approve {book.shell['r'].approvals[0]['tool_call_id']}").attempt(2)
    book.restart("runner").run_all()
    book.restart("live").run_all()
    assert (tmp_path / "paid.txt").read_text() == "x"


def test_an_approval_under_an_edit_that_is_undone(api, open_book, tmp_path):
    """A cell above is answered anew and the change is undone."""
    book = open_book(PAY, *ask("hello"), "%agent ask -t pay -o r pay")
    api.script("hi", call("pay"))
    book.run_all()
    book.append(f"%agent approve {book.shell['r'].approvals[0]['tool_call_id']}")
    book.edit(1, "%%agent\nother").run(1)
    book.edit(1, "%%agent\nhello")
    assert book.cost_of_run_all() == 0 and (tmp_path / "paid.txt").read_text() == "x"


def test_a_run_that_a_runner_finished(api, open_book, tmp_path):
    book = open_book("def send(): open('sent.txt', 'a').write('x')", "%agent ask -t send send")
    api.script(http_error(400))
    calling(api)
    book.run(0), book.attempt(1)
    book.restart("runner").run_all()
    cost = book.restart("live").cost_of_run_all()
    assert (cost, (tmp_path / "sent.txt").read_text()) == (0, "x")


def test_the_finished_rows_of_a_killed_job(tmp_path):
    assert script(JOB, tmp_path).wait() == -9
    assert script(JOB, tmp_path).wait() == 0
    assert [n for (n,) in sqlite3.connect(tmp_path / "results.db").execute("select n from t")] == list("012345")


def test_the_rows_of_a_killed_job_that_writes_to_a_folder(tmp_path):
    (tmp_path / "out").mkdir()
    job = (
        JOB[: JOB.index("    with sqlite3")]
        + "    open(os.path.join('out', n + '.txt'), 'a').write('x')\n"
        + JOB[JOB.index("def first") :]
    )
    assert script(job, tmp_path).wait() == -9
    assert script(job, tmp_path).wait() == 0
    assert [(tmp_path / "out" / f"{n}.txt").read_text() for n in range(6)] == ["x"] * 6


def test_the_cells_above_one_that_was_killed(api, start_kernel, tmp_path):
    setup = (
        "import sqlite3\ndef order(arg: str):\n"
        "    with sqlite3.connect('shop.db') as c: c.execute('create table if not exists t(n)'); "
        "c.execute('insert into t values (?)', [arg])\n    c.close()"
    )
    cells = [[f"c{n}", s] for n, s in enumerate([setup, "%agent ask -t order order 1", "%agent ask -t order order 2"])]
    page = {"name": "analysis.ipynb", "cells": cells}
    calling(api)
    k = start_kernel()

    def run(n):
        return k.collect(k.send(cells[n][1], cells[n][0], page))

    run(0), run(1)
    api.script(call("order", arg="2"), turn("late", delay=5))
    k.send(cells[2][1], "c2", page)
    wait_until(lambda: len(api.requests) == 4)
    k.restart()
    [run(n).text for n in range(3)]
    assert [n for (n,) in sqlite3.connect(tmp_path / "shop.db").execute("select n from t")] == ["1", "2"]


def test_a_button_whose_call_a_deleted_cell_approved(api, open_book, tmp_path):
    book = open_book(PAY, "%agent ask -t pay -o r pay")
    calling(api)
    book.run_all()
    call_id = book.shell["r"].approvals[0]["tool_call_id"]
    book.append(f"%agent approve {call_id}")
    del book.cells[2]
    with (
        mock.patch("agentnb.notebook.live.is_interactive", return_value=True),
        mock.patch("agentnb.notebook.widgets.panel.is_interactive", return_value=True),
    ):
        book.run(1)
        panels = book.shell.ipython.magics_manager.registry["AgentMagics"].notebook.panels
        click([*panels][-1], "approve", call_id)
    assert (tmp_path / "paid.txt").read_text() == "x" and "replayed" in (shown := book.run(1)) and "Got" in shown


@pytest.mark.parametrize(
    ("setup", "count"),
    [
        (PAY, "len(open('paid.txt').read())"),
        ("paid = []\n@nb.tool(approve=True)\ndef pay(): paid.append(1)", "len(paid)"),
    ],
    ids=["file", "list"],
)
def test_a_keyed_run_approved_from_python(tmp_path, setup, count):
    code = KEYED.format(setup=setup, count=count)
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"1\n"
