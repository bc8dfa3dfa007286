"""Code that is handed over gives the agent's result, or says that it does not."""

import gzip
import json
import os
import random
import sqlite3
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import agentnb as nb
from agentnb.reproduction import in_sandbox
from agentnb.reproduction.comparing import difference
from agentnb.sandbox.protocol import PulledFile
from tests.helpers import of_kind


def ran(code, **variables):
    exec(code, variables)
    return variables


def test_a_call_that_cleans_and_then_fails_counts(work, session):
    df = pd.DataFrame({"v": [1, 2, 3, -999]})
    calls = ("df.head()", "df = df[df.v > 0]\ndf['typo']\ndf = None", "spread = df.v.std()\nmean = df.v.mean()\nmean")
    work(*calls, variables={"df": df})
    stored = set(os.listdir(f"{session._store.location}.blobs")), len(session)
    code = session.code("mean")
    assert (code, code.checked, code.overwrites) == ("df = df[df.v > 0]\n\nmean = df.v.mean()", True, ["df"])
    whole = session.code()
    assert whole.checked and "head" not in whole and "typo" not in whole
    assert ran(whole, df=df)["mean"] == 2.0
    assert stored == (set(os.listdir(f"{session._store.location}.blobs")), len(session))


def test_a_shell_call_starts_in_the_workspace_wherever_python_has_moved(work, session, log, tmp_path):
    work("import os\nos.mkdir('out')\nos.chdir('out')", "$ echo 1 > top", "!echo 2 > inner")
    code = session.code()
    assert code.checked and "same out/inner, top" in code.verdict
    assert log.export(tmp_path / "report.ipynb", session.name).checked


def test_what_the_text_does_not_show_is_found_by_experiment(work, session):
    work("x = [1]\nu = 0\nalias = x\nv = 1", "w = 2\nalias.append(2)\nz = 3")
    code = session.code("x")
    assert (code, code.checked) == ("x = [1]\nalias = x\n\nalias.append(2)", True)


def test_an_object_is_compared_by_its_state(work, session):
    account = "class Account:\n    total = 0\n    def pay(self, n):\n        self.total += n\n        return n"
    work(f"{account}\na = Account()\nboth = [a, 1]\npaid = a.pay(3)")
    code = session.code("a")
    assert code.checked and code == f"{account}\na = Account()\npaid = a.pay(3)"


def test_results_that_do_not_reproduce_say_what_differs(work, session):
    work("import random, threading\nx = random.random()\norder = list({*'abcdefgh'})\nlock = threading.Lock()\ny = 1")
    code = session.code()
    assert not code.checked and "where the agent had" in code.verdict
    assert [line.split()[1][:5] for line in code.verdict.splitlines()[1:-1]] == ["order", "x"]
    assert "lock is not data" in session.code("lock").verdict
    with pytest.raises(nb.UsageError, match=r"no variable or file called z\. It holds: lock, order, x, y"):
        session.code("z")


def test_a_variable_that_is_shared_again(work, session):
    work("xs.append(9); a = sum(xs)", variables={"xs": [1]})
    work("b = sum(xs)", variables={"xs": [1]})
    whole = session.code()
    assert whole.checked and [ran(whole, xs=[1])[name] for name in "ab"] == [10, 1]
    work("c = a + sum(xs)", variables={"xs": [5]})
    code = session.code("c")
    assert code.checked and code.startswith("# Needs xs_at_3: an earlier value of xs.")
    assert ran(code, xs=[5], xs_at_3=[1])["c"] == 15


def test_overwrites_are_what_the_run_changed(work, session):
    source = """import pathlib, shutil
other = aliased
other[0, 'a'] = 5
r = [other['a'].sum(), (lambda items: items.pop())(passed)]
r.append(read.sort('a', descending=True).height)
read.hash_rows()
pathlib.Path('a.txt').write_text('a')
shutil.copy('a.txt', 'b.txt')
replaced = [1]"""
    shared = {"aliased": pl.DataFrame({"a": [1]}), "read": pl.DataFrame({"a": [1]}), "passed": [1], "replaced": [1]}
    work(source, variables=shared)
    code = session.code()
    assert code.checked and code.overwrites == ["aliased", "passed", "replaced", "a.txt", "b.txt"]


def test_reading_a_value_is_no_change_and_one_with_no_steady_mark_is_not_judged():
    table = pd.DataFrame({"c": pd.Categorical([*"ab"]), "o": [[1], [2]]}, pd.date_range("2020", periods=2))
    values = {"table": table, "figure": Figure()}
    before = in_sandbox.marks(values, [*values])
    table.groupby("c").size(), table.describe(), table.loc["2020-01"]
    assert in_sandbox.changed(values, before) == {"table": False}
    table["o"].iloc[0].append(3)
    assert in_sandbox.changed(values, before) == {"table": True}


def test_a_query_is_compared_and_exported_as_its_rows(work, session, log, tmp_path):
    def rows() -> duckdb.DuckDBPyRelation:
        return duckdb.sql("SELECT 1 AS a")

    source = "import polars as pl\nqueries = rows_result_1, pl.LazyFrame({'a': [1]})"
    work(nb.ScriptedModel.call("rows"), source, tools=[rows])
    assert session.pull("rows_result_1").fetchall() == [(1,)]
    report = log.export(tmp_path / "report.ipynb")
    assert report.checked and "the same queries" in report.verdict, report


def test_code_that_writes_to_a_shared_database_says_so(work, session):
    con = sqlite3.connect(":memory:")
    work("con.execute('CREATE TABLE t AS SELECT random() AS n')\ncon.commit()", variables={"con": con})
    code = session.code("con")
    assert not code.checked and code.overwrites == ["con"] and "your real database" in code.verdict
    con.close()


def test_the_check_has_no_access_even_if_the_agent_had(session, tmp_path):
    mark = tmp_path / "mark"
    model = nb.ScriptedModel([nb.ScriptedModel.call("python", code=f"x = open({str(mark)!r}, 'a').write('.')"), "Ok"])
    session.run("Go.", agent := nb.Agent(model, sandbox="unconfined"))
    assert "it fails with" in session.code("x", agent).verdict and mark.read_text() == "."


def test_without_the_snapshots_nothing_is_claimed(work, session, log):
    work("x = 1")
    nb.close()
    log.gc("main")
    code = session.code()
    assert (code, code.checked) == ("x = 1", False) and code.verdict.startswith("Not checked: The log no longer has")


FRAME = pd.DataFrame({"a": [0.1 + 0.2, None], "b": ["x", "y"]})


@pytest.mark.parametrize(
    ("now", "then", "said"),
    [
        (FRAME, FRAME.assign(a=[0.3, None]), None),
        ({"k": [0.1 + 0.2]}, {"k": [0.3]}, None),
        (np.float64(-248.25), np.float64(2), " is -248.25, where the agent had 2.0"),
        (FRAME.style, FRAME.style, None),
        (FRAME.style, FRAME.style.format(precision=1), " has another style"),
        (*(PulledFile("a.gz", gzip.compress(b"a", mtime=time)) for time in (1, 2)), None),
        (*(np.array([(n,)], [("a", int)]) for n in (1, 2)), "[0][0] is 1, where the agent had 2"),
        (1, 1.0, " is of type int, where the agent's was float"),
        (1e-12, 2e-12, " is 1e-12, where the agent had 2e-12"),
        (FRAME, FRAME.assign(b=["x", "z"]), "['b'] differs in 1 value, first 'y' where the agent had 'z'"),
        (FRAME, FRAME[::-1], "['a'] has other rows, or has them in another order"),
        (FRAME, FRAME[:1], " has the shape (2, 2), where the agent's had (1, 2)"),
        (np.array([[1, 2]]), np.array([[1, 3]]), " differs in 1 value, first 2 where the agent had 3"),
    ],
)
def test_differences_in_words(now, then, said):
    assert difference(now, then) == said


STATEMENTS = (
    "{a} = [{n}]",
    "{a} = {b} + [{n}]",
    "{a} = {b}",
    "{a}.append({n})",
    "{a}[0] += len({b})",
    "grow({a})",
    "{a} = [random.randrange(99)]",
    "random.shuffle({a})",
    "random.seed({n})",
    "print({a})",
    "{a} = [len(open('notes').read())]",
    "open('notes', 'a').write(str({a}))",
    "{a}[99]",
    "{a}[99] = {b}.append({n})",
    "for item in range(3):\n    {a}.append(item)\n    assert item < 1",
    "!echo {n} >> notes",
)
COMMANDS = ("$ echo {n} >> notes", "$ echo {n} > notes; exit 1", "$ ls")


@pytest.mark.parametrize("seed", range(int(os.environ.get("CODE_SEEDS", 2))))
def test_plain_python_gives_what_the_sandbox_holds(work, session, tmp_path, seed):
    rng = random.Random(seed)

    def line(kinds):
        return rng.choice(kinds).format(a=rng.choice("pqr"), b=rng.choice("pqr"), n=rng.randrange(9))

    def calls():
        for _ in range(4):
            yield line(COMMANDS) if rng.random() < 0.25 else "\n".join(line(STATEMENTS) for _ in range(3))

    start = "import random\nrandom.seed(0)\nq, r = [1], [2]\ndef grow(items):\n    items += [7]"
    work(start, "$ touch notes", *calls(), variables={"p": [0]})
    work(*calls())
    session.rewind(rng.choice(of_kind(session, "step_started")[2:]).position)
    work(*calls(), variables={"p": [0]} if rng.random() < 0.5 else None)
    for name in (None, rng.choice(["q", "r", "notes"])):
        code, folder = session.code(name), tmp_path / str(name)
        folder.mkdir()
        names = [name] if name else ["p", "q", "r", "notes"]
        values = ", ".join("open('notes').read()" if name == "notes" else name for name in names)
        source = f"p = [0]\n{code}\nimport json; print(); print(json.dumps([{values}]))"
        printed = subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, text=True)
        held = [session.pull(name).data.decode() if name == "notes" else session.pull(name) for name in names]
        assert code.checked and not printed.stderr, (code.verdict, printed.stderr, code)
        assert json.loads(printed.stdout.splitlines()[-1]) == held, code
