import functools
import importlib
import json
import os
import subprocess
import sys

import pytest

from agentnb.sharing import code_fingerprint

CELL = """
import dataclasses, functools, math
import agentnb

LIMIT = 101
UNITS = ("g", 102)
calls = []
count = 0
prices = {"a": 112}
tally = {"uses": 201}
unused = 202

def helper(x):
    return math.floor(x) + 103 if x < LIMIT else helper(x - 1)

handlers = {"one": lambda: 104, "two": lambda: 105}

def logged(function):
    times = 0
    @functools.wraps(function)
    def wrapper(*arguments):
        nonlocal times
        times += 1
        wrapper.last = arguments
        return function(*arguments) + 106
    return wrapper

@dataclasses.dataclass(frozen=True)
class Settings:
    depth: int

class Shop:
    visits = 0
    def __init__(self):
        self.stock, self.price, self.sales = 203, 111, []
    def __call__(self):
        return self.sell()
    def sell(self):
        Shop.visits += 1
        self.stock -= 107
        self.sales.append(self.price)

shop, settings = Shop(), Settings(108)

@functools.lru_cache
def cached():
    return 109

@logged
def tool(x, scale=110, seen=[]):
    global count
    count += 1
    tally["uses"] += 1
    calls.append(x), seen.append(x), shop.sell(), agentnb
    return helper(x) + prices["a"] + handlers["one"]() + settings.depth + cached() + UNITS[1]

def never_called():
    return 204
"""


@pytest.mark.parametrize("number", range(101, 113))
def test_source_helpers_constants_and_data_that_is_read_count(notebook, number):
    before = code_fingerprint(notebook(CELL)["tool"])
    assert code_fingerprint(notebook(CELL.replace(str(number), "999"))["tool"]) not in (before, None)


def test_data_that_it_changes_and_other_code_do_not_count(notebook):
    changed = CELL.replace("201", "1").replace("202", "1").replace("204", "1")
    assert code_fingerprint(notebook(changed)["tool"]) == code_fingerprint(notebook(CELL)["tool"]) is not None


def test_a_table_that_it_reads_counts(notebook):
    cells = notebook("import pandas\ntable = pandas.DataFrame({'a': [1]})\ndef tool(): return table.a.sum()")
    before = code_fingerprint(cells["tool"])
    cells["table"].loc[0, "a"] = 2
    assert code_fingerprint(cells["tool"]) not in (before, None)


def test_using_a_tool_does_not_change_it(notebook):
    cells = notebook(CELL)
    tools = [
        cells["tool"],
        cells["shop"],
        cells["shop"].sell,
        cells["calls"].append,
        functools.partial(print, cells["calls"]),
    ]
    before = list(map(code_fingerprint, tools))
    cells["tool"](1)
    assert list(map(code_fingerprint, tools)) == before
    assert len({None, *before}) == len(tools) + 1


def test_lambdas_on_one_line_and_partials_are_told_apart(notebook):
    cells = notebook("a, b, c = (lambda x: x + 1), (lambda x: x + 2), (lambda x: lambda: 3)", "alone = lambda x: x + 2")
    partials = [functools.partial(cells["a"], 1), functools.partial(cells["a"], 2), functools.partial(cells["a"], x=1)]
    tools = [cells["a"], cells["b"], cells["c"], cells["c"](0), *partials, len, json.dumps, json.loads]
    assert len({None, *map(code_fingerprint, tools)}) == len(tools) + 1
    assert code_fingerprint(cells["b"]) == code_fingerprint(cells["alone"])


def test_a_function_without_source_has_none():
    assert code_fingerprint(eval("lambda: 1")) is None


def test_a_module_counts_as_it_was_imported(notebook, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = tmp_path / "shop_helpers.py"
    file.write_text("def price():\n    return 1\n")
    cells = notebook("import shop_helpers\ndef tool():\n    return shop_helpers.price()")
    before = code_fingerprint(cells["tool"])
    file.write_text("def price():\n    return 22\n")
    assert code_fingerprint(cells["tool"]) is None
    importlib.reload(cells["shop_helpers"])
    assert len({None, before, code_fingerprint(cells["tool"])}) == 3


def test_ipython_agrees_in_another_process_and_with_crlf(notebook, tmp_path):
    script = """
import sys
from IPython.core.interactiveshell import InteractiveShell
from agentnb.sharing import code_fingerprint
shell = InteractiveShell.instance()
shell.run_cell("other = 1", store_history=True)
shell.run_cell(sys.stdin.read().replace("\\n", "\\r\\n"), store_history=True)
print(code_fingerprint(shell.user_ns["tool"]))
assert not {"numpy", "pandas", "PIL", "pyarrow"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONHASHSEED": "7", "IPYTHONDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], input=CELL, text=True, env=environment)
    assert output.strip() == code_fingerprint(notebook(CELL)["tool"])
