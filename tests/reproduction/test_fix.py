"""`%agent fix` shares little, and offers only what it has tried."""

import pytest

import agentnb as nb
from agentnb.notebook.failures import import_of
from tests.helpers import text
from tests.standin import call

GIVEN = "import numpy as np\nfrom math import floor\nv = np.array([1, 5])\nunused = np.array([4242])\nlimit = 31337"
BROKEN = "top = floor(np.max(v[v < limit]).valeu)"
FIXED = "top = floor(np.max(v[v < limit]))"


@pytest.fixture
def offered(shell):
    shell.ipython.set_next_input = (cells := []).append
    shell.run(GIVEN)
    return cells


def test_a_repair_is_tried_and_offered_but_not_run(api, shell, offered, notebook_log):
    assert "nothing to fix" in shell.run("%agent fix").text
    shell.run("%xmode Verbose")
    shell.attempt(BROKEN, "broken")
    api.script(call("python", code="limit = 9"), f"A typo.\n```python\n{FIXED}\n```")
    shown = shell.run("%agent fix").text
    assert offered == [FIXED] and "top" not in shell.ipython.user_ns
    assert "Shared @v" in shown and "By type only: limit (int)" in shown and "stand-ins for limit," in shown
    sent = text(api.requests)
    assert "AttributeError" in sent and "from math import floor" in sent
    assert not any(private in sent for private in ("31337", "4242", "unused"))
    assert len(notebook_log.session("default")) == 0

    assert "replayed" in shell.run("%agent fix").text and len(api.requests) == 2
    shell.run(FIXED, "broken")
    assert "nothing to fix" in shell.run("%agent fix").text


def test_a_repair_that_leans_on_the_model_s_own_variables_is_not_offered(api, shell, offered):
    shell.attempt("top = (v[v < limit]")
    api.script(call("python", code="helper = 1"), call("python", code="top = v[v < limit] + helper"), "Fixed.")
    shown = shell.run("%agent fix mind @limit").text
    assert "31337" in text(api.requests[0]) and "SyntaxError" in text(api.requests[0])
    assert offered == [] and "No cell is offered" in shown and "NameError: name 'helper'" in shown


def test_a_table_that_cannot_be_copied_is_named_by_its_type(api, shell, offered):
    shell.run("import threading, pandas as pd\nlocks = pd.DataFrame({'lock': [threading.Lock()]})")
    shell.attempt("n = len(locks) + v.sise")
    api.script(call("python", code="locks = [1]"), "```python\nn = len(locks) + v.size\n```")
    shown = shell.run("%agent fix").text
    assert offered == ["n = len(locks) + v.size"] and "Shared @v" in shown and "stand-ins for locks," in shown
    assert "Cannot share locks: it cannot be copied" in shown and "locks (DataFrame)" in text(api.requests[0])
    with pytest.raises(nb.UsageError, match="Cannot share locks"):
        shell.run("%agent fix mind @locks")


def test_code_says_when_the_notebook_no_longer_has_what_was_shared(api, shell, offered):
    api.script(call("python", code="other = 1\nlimit += 1"), "Done.")
    shell.run("%agent ask Raise @limit")
    shown = shell.run("limit = 0\n%agent code limit").text
    assert offered == ["limit += 1"] and "Checked" in shown and "It changes limit." in shown
    assert "may give another result here: @limit" in shown


def test_a_cell_that_failed_just_before_the_extension_was_loaded(api, shell, offered):
    shell.run("%unload_ext agentnb")
    shell.attempt("1 / 0")
    api.script("It cannot be done.")
    assert "proposed none" in shell.run("%load_ext agentnb\n%agent fix").text
    assert "ZeroDivisionError" in text(api.requests)


@pytest.mark.parametrize(
    ("cell", "is_shared"),
    [
        ("lite.execute('FROM unused')", False),
        ("frame.query('unused > 1')", False),
        ("frame.query('a > @unused')", True),
        ("duckdb.sql('SELEC * FROM unused')", True),
    ],
)
def test_a_word_in_a_query_shares_a_variable_only_if_it_can_mean_one(api, shell, offered, cell, is_shared):
    shell.run("import duckdb\nlite = frame = None")
    shell.attempt(cell)
    api.script("It cannot be done.")
    shell.run("%agent fix")
    assert ("4242" in text(api.requests)) == is_shared


def test_a_proxy_is_not_taken_for_an_import():
    class Proxy:
        __call__ = print

        def __getattr__(self, name):
            raise ConnectionError(name)

    assert import_of("remote", Proxy()) is None
