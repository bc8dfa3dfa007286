"""The first guess at the code for a result, which needs no sandbox to make."""

import pytest

from agentnb import events as ev
from agentnb.reproduction.cautions import doubts, hazards
from agentnb.reproduction.effects import names_used
from agentnb.reproduction.program import Program
from agentnb.reproduction.script import Script
from agentnb.reproduction.statements import pieces_that_ran


def guess(log, name, *sources):
    return script_for(log, name, *sources).as_one_cell()


def script_for(log, name, *sources):
    bodies = [ev.RunStarted("Go")]
    for step, source in enumerate(sources):
        head, use = (f"call_{step}", step, 0, "python"), {"type": "tool_use", "name": "python", "input": {}}
        bodies += [
            ev.StepCompleted(step, 0, [use], "tool_use", None, 0, 0, 0),
            ev.ToolStarted(*head, {"code": source}),
            ev.ToolCompleted(*head, "", 0, sandbox={"snapshot": "0" * 64}),
        ]
    program = Program(log._store.blobs, [ev.new_event("s", n, "r", body) for n, body in enumerate(bodies)])
    return Script(program, program.needed_for({name}))


FUTURE = "from __future__ import annotations\n\ny = 1\n\nx = y, annotations"
# The lines that start with - are those that x does not need. A blank line starts the next call.
CASES = {
    "a value that is replaced": "-x = 1\n-y = 2\n\nx = 3\n-print(x)",
    "changes in place": "x = [1]\nx.append(2)\n-x.count(1)\nx[0] = 5\n-len(x)\ny = x.pop()",
    "pandas": "import pandas as pd\n-import os\ndf = pd.DataFrame()\n-df.head()\n-df.set_index('a')\n"
    "df.dropna(inplace=True)\n-other = df.add(1)\ndf.loc[0, 'a'] = 1\nx = df.a.sum()\n-df['b'] = 2",
    "a global that a function reads when it is called": "-k = 1\ndef f(n):\n    return n * k\nk = 2\nx = f(1)\n-k = 3",
    "a global that a function changes": "x = []\ndef f():\n    x.append(1)\n-z = 1\ny = f()",
    "locals": "-n = 5\n-i = 4\ndef f(n):\n    return [i for i in range(n)]\nx = f(2)",
    "methods": "k = 2\nclass A:\n    def go(self):\n        return k\na = A()\n-b = A()\nx = a.go()",
    "random numbers": "import random\n-import numpy as np\n-random.random()\nrandom.seed(1)\n-np.random.seed(1)\n"
    "y = random.random()\nx = random.random()\n-random.random()",
    "generators": "import numpy as np\nrng = np.random.default_rng(1)\ny = rng.normal()\n-z = y + 1\nx = rng.normal()",
    "names in queries": "import duckdb\ndf = 1\nk = 2\n-a = 3\nt = df.query('a > @k')\nx = duckdb.sql('from t')",
    "figures": "import matplotlib.pyplot as plt\n-plt.plot([1])\n\nx, ax = plt.subplots()\nax.plot([2])\n-y = 2",
    "an import made twice": "import json\ny = json.dumps(1)\n\n-import json\nx = json.loads(y)",
    "comments": "-# the other\n-y = 1\n# twice\nx = 2  # é\n-z = 3",
    "saving a chart": "x = bar()\nx.update_layout(title='T')\n-x.write_html('a.html')\n-x.save('a.png')",
    "a branch that may not bind": "x = 1\nif y:\n    x = 2",
}


@pytest.mark.parametrize("case", CASES)
def test_what_a_result_needs(log, case):
    lines = CASES[case].splitlines()
    calls = "\n".join(line.removeprefix("-") for line in lines).split("\n\n")
    chosen = [line for line in guess(log, "x", *calls).splitlines() if line]
    assert chosen == [line for line in lines if line and not line.startswith("-")]


@pytest.mark.parametrize(
    ("sources", "code"),
    [
        (["é = 'é'; y = 2; x = é; z = 1"], "é = 'é'\nx = é"),
        (["%matplotlib inline\n%time x = 1"], "x = 1"),
        (["%%time\ny = 1\nx = y"], "y = 1\nx = y"),
        (["y = 1", "from __future__ import annotations\nx = y, annotations"], FUTURE),
        (["x = display(1)"], "from IPython.display import display\n\nx = display(1)"),
        (["x = 1\nif not x: quit('no data')\nx += 1"], "x = 1\nx += 1"),
        (["6 * 7", "x = _"], "_ = 6 * 7\n_\n\nx = _"),
        (["x = open('/agentnb-workspace/a')"], "x = open('./a')"),
    ],
)
def test_code_is_plain_python(log, sources, code):
    assert guess(log, "x", *sources) == code


def test_a_statement_that_failed_keeps_its_text_inside_its_guard():
    source = "a = 1\nfor _ in range(2):\n    t = '''one\ntwo'''\n    1 / 0\nb = 2"
    pieces = pieces_that_ran(source, 'Traceback:\n  File "<cell 7>", line 5, in <module>\nZeroDivisionError')
    exec("".join(piece.text for piece in pieces), variables := {})
    assert (variables["a"], variables["t"], "b" in variables) == (1, "one\ntwo", False)


@pytest.mark.parametrize("leaving", ["if x: sys.exit(0)", "exit()", "raise SystemExit", "stop()", "sys.exit(stop())"])
def test_an_exit_ends_only_its_own_call(log, leaving):
    definition = "def stop(): sys.exit()\n" if "stop" in leaving else ""
    exec(guess(log, "x", f"import sys\nx = 1\n{definition}{leaving}\nx = 5", "x += 1"), variables := {})
    assert variables["x"] == 2


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import random\nx = random.random() < 0.9", "no seed"),
        ("import random\nrandom.seed(1)\nx = random.random()", None),
        ("import numpy as np\nx = np.random.default_rng().integers(2)", "no seed"),
        ("x = df.sample(2, random_state=1)", None),
        ("x = await f()", "not as a script"),
        ("x = !ls", "not as a script"),
        ("import shutil\nx = shutil.rmtree('out')", "removes"),
        ("import os\nx = os.chdir('out')", "working folder"),
    ],
)
def test_what_a_check_cannot_show_is_said(log, source, said):
    script = script_for(log, "x", source)
    assert [said in line for line in (*doubts(script), *hazards(script))] == ([True] if said else [])


def test_the_text_in_a_cell_that_is_not_python_names_no_variable():
    source = """print("#1 of the salaries", df 'it\\'s staff') # wages\n'''the\nbonus'''\nmore["pay rises]"""
    assert names_used(source) == {"print", "df", "more"}
