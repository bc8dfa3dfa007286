"""Kinds of input that a tool may read. Each has its setup, what the tool returns, and a change that alters that."""

from typing import NamedTuple

PRELUDE = """
import argparse, array, collections, configparser, dataclasses, datetime, decimal, enum, fractions, functools, glob
import io, json, logging, os, pathlib, random, re, sqlite3, sys, tempfile, threading, types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import duckdb, numpy as np, pandas as pd, polars as pl, pyarrow as pa, pyarrow.parquet as pq, pydantic
import agentnb as nb

def echo(request): return request.messages[-1]["content"][0]["content"]
def frame(n): return pd.DataFrame({"a": [n]})
def write(name, text): Path(name).parent.mkdir(exist_ok=True); Path(name).write_text(text)
def store(n):
    with sqlite3.connect("shop.db") as con:
        con.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT {n} AS a")
    con.close()
"""


class Kind(NamedTuple):
    setup: str
    reads: str
    change: str
    argument: str = ""  # that the model gives


KINDS = {
    "number": Kind("x = 1", "x", "x = 2"),
    "text": Kind("x = 'a'", "x", "x = 'b'"),
    "list": Kind("x = [1]", "x", "x.append(2)"),
    "nested dict": Kind("x = {'a': {'b': [1]}}", "x['a']", "x['a']['b'][0] = 2"),
    "set": Kind("x = {'a', 'b'}", "sorted(x)", "x.add('c')"),
    "deque": Kind("x = collections.deque([1])", "list(x)", "x.append(2)"),
    "defaultdict": Kind(
        "x = collections.defaultdict(lambda: 1)", "x.default_factory()", "x.default_factory = lambda: 2"
    ),
    "counter": Kind("x = collections.Counter('ab')", "x.most_common()", "x['a'] += 1"),
    "bytearray": Kind("x = bytearray(b'a')", "x.hex()", "x[0] = 7"),
    "array": Kind("x = array.array('i', [1])", "x[0]", "x[0] = 2"),
    "string buffer": Kind("x = io.StringIO('a')", "x.getvalue()", "x.write('b')"),
    "fraction": Kind("x = fractions.Fraction(1, 3)", "str(x)", "x *= 2"),
    "date": Kind("x = datetime.date(2020, 1, 1)", "str(x)", "x = x.replace(day=2)"),
    "pattern": Kind("x = re.compile('a')", "x.pattern", "x = re.compile('b')"),
    "namespace": Kind("x = types.SimpleNamespace(v=1)", "x.v", "x.v = 2"),
    "arguments": Kind("x = argparse.Namespace(v=1)", "x.v", "x.v = 2"),
    "config": Kind("x = configparser.ConfigParser(); x['s'] = {'v': '1'}", "x.getint('s', 'v')", "x['s']['v'] = '2'"),
    "object with add": Kind(
        "class Sum:\n    def __init__(self): self.n = 1\n    def add(self, k): return self.n + k\nx = Sum()",
        "x.add(1)",
        "x.n = 2",
    ),
    "slots": Kind("class S:\n    __slots__ = ('n',)\nx = S(); x.n = 1", "x.n", "x.n = 2"),
    "class attribute": Kind("class C:\n    n = 1", "C.n", "C.n = 2"),
    "property": Kind("rate = 1\nclass C:\n    @property\n    def n(self): return rate\nx = C()", "x.n", "rate = 2"),
    "object with a lock": Kind(
        "class C:\n    def __init__(self): self.lock, self.n = threading.Lock(), 1\nx = C()", "x.n", "x.n = 2"
    ),
    "object with a connection": Kind("x = {'con': sqlite3.connect(':memory:'), 'n': 1}", "x['n']", "x['n'] = 2"),
    "hidden state": Kind("class C:\n    def __getstate__(self): return {}\nx = C(); x.n = 1", "x.n", "x.n = 2"),
    "dataclass": Kind("@dataclasses.dataclass\nclass D:\n    n: int\nx = D(1)", "x.n", "x.n = 2"),
    "pydantic": Kind("class M(pydantic.BaseModel):\n    n: int\nx = M(n=1)", "x.n", "x.n = 2"),
    "enum": Kind("E = enum.Enum('E', {'A': 1})", "E.A.value", "E = enum.Enum('E', {'A': 2})"),
    "closure": Kind("def make(n): return lambda: n\nx = make(1)", "x()", "x = make(2)"),
    "default": Kind("given = [1]\ndef x(v=given): return v[0]", "x()", "given[0] = 2"),
    "partial": Kind("given = [1]\nx = functools.partial(sum, given)", "x()", "given.append(1)"),
    "bound method": Kind("given = {'a': 1}\nx = given.get", "x('a')", "given['a'] = 2"),
    "helper": Kind("def x(): return 1", "x()", "def x(): return 2"),
    "helper without source": Kind("exec('def x(): return 1')", "x()", "exec('def x(): return 2')"),
    "function attribute": Kind("def x(): ...\nx.n = 1", "x.n", "x.n = 2"),
    "table of handlers": Kind("x = {'a': lambda: 1}", "x['a']()", "x['a'] = lambda: 2"),
    "defined later": Kind("", "globals().get('later', 1)", "later = 2"),
    "looked up": Kind("x = 1", "eval(given)", "x = 2", "x + 1"),
    "own module": Kind("write('own_a.py', 'N = 1'); import own_a; own_a.N = 1", "own_a.N", "own_a.N = 2"),
    "imported inside": Kind(
        "write('own_b.py', 'N = 1')\ndef x():\n    from own_b import N\n    return N",
        "x()",
        "import own_b; own_b.N = 2",
    ),
    "generator of numbers": Kind(
        "x = np.random.default_rng(1)", "x.integers(10**9).item()", "x = np.random.default_rng(2)"
    ),
    "numpy": Kind("x = np.ones(3)", "x.sum().item()", "x[0] = 2"),
    "pandas": Kind("x = frame(1)", "x.a.add(1).tolist()", "x.loc[0, 'a'] = 2"),
    "polars": Kind("x = pl.DataFrame({'a': [1]})", "x['a'][0]", "x = x + 1"),
    "lazy polars": Kind("x = pl.LazyFrame({'a': [1]})", "x.collect()['a'][0]", "x = x.with_columns(a=2)"),
    "arrow": Kind("x = pa.table({'a': [1]})", "x.to_pydict()", "x = pa.table({'a': [2]})"),
    "neighbours": Kind(
        "from sklearn.neighbors import NearestNeighbors\nx = NearestNeighbors(n_neighbors=1).fit([[0], [5]])",
        "x.kneighbors([[1]])[1].tolist()",
        "x.fit([[5], [0]])",
    ),
    "query": Kind("x, top = frame(1), 0", "len(x.query('a < @top'))", "top = 2"),
    "query from the model": Kind("x, top = frame(1), 0", "len(x.query(given))", "top = 2", "a < @top"),
    "sql": Kind("sales = frame(1)", "duckdb.sql('select a from sales').fetchall()", "sales += 1"),
    "sql in a variable": Kind("sales, q = frame(1), 'from sales'", "duckdb.sql(q).fetchall()", "sales += 1"),
    "sql from the model": Kind("sales = frame(1)", "duckdb.sql(given).fetchall()", "sales += 1", "select a from sales"),
    "environment": Kind("os.environ['RATE_A'] = '1'", "os.getenv('RATE_' + given)", "os.environ['RATE_A'] = '2'", "A"),
    "unset environment": Kind("os.environ.pop('RATE_B', 0)", "os.environ.get('RATE_B')", "os.environ['RATE_B'] = '2'"),
    "opened file": Kind("write('a.txt', '1')", "open(given + '.' + 'txt').read()", "write('a.txt', '2')", "a"),
    "file in a thread": Kind(
        "write('b.txt', '1')",
        "ThreadPoolExecutor(1).submit(Path(given).with_suffix('.txt').read_text).result()",
        "write('b.txt', '2')",
        "b",
    ),
    "missing file": Kind("", "os.path.exists('override.json')", "write('override.json', '1')"),
    "csv by pandas": Kind(
        "write('c.csv', 'a\\n1')", "pd.read_csv(f'{given}.csv').a.tolist()", "write('c.csv', 'a\\n2')", "c"
    ),
    "csv by polars": Kind("write('d.csv', 'a\\n1')", "pl.read_csv('d.csv')['a'][0]", "write('d.csv', 'a\\n2')"),
    "csv by duckdb": Kind(
        "write('e.csv', 'a\\n1')", "duckdb.sql(given).fetchall()", "write('e.csv', 'a\\n2')", "from 'e.csv'"
    ),
    "parquet by arrow": Kind(
        "x = Path('f.parquet'); frame(1).to_parquet(x)", "pq.read_table(x).to_pydict()", "frame(2).to_parquet(x)"
    ),
    "pattern of files": Kind(
        "write('g/1.csv', 'a\\n1')", "duckdb.sql(\"from 'g/*.csv'\").fetchall()", "write('g/2.csv', 'a\\n2')"
    ),
    "folder": Kind(
        "write('h/1.csv', 'a\\n1'); x = Path('h')",
        "pl.read_csv(x / f'{given}.csv')['a'][0]",
        "write('h/1.csv', 'a\\n2')",
        "1",
    ),
    "listing": Kind("write('ij/1', '')", "os.listdir('i' + given)", "write('ij/2', '')", "j"),
    "sqlite file": Kind(
        "store(1)", "sqlite3.connect(given + '.db').execute('select a from t').fetchall()", "store(2)", "shop"
    ),
    "agent": Kind(
        "n = 1\ndef inner(): return n\nturns = [nb.ScriptedModel.call('inner'), echo]\n"
        "x = nb.Agent(nb.ScriptedModel(turns), tools=[inner], sandbox=False)",
        "x.run('Go').text",
        "n = 2",
    ),
    "string with a key": Kind(
        "os.environ['RATE_API_KEY'] = K = 'dummy-0123456789abcdef'\nx = f'city=Paris&key={K}'",
        "x[:10]",
        "x = f'city=Turin&key={K}'",
    ),
    "from package import module": Kind(
        "write('pk1/__init__.py', ''); write('pk1/rates.py', 'N = 1')\ndef x():\n    from pk1 import rates\n"
        "    return rates.N",
        "x()",
        "import pk1.rates; pk1.rates.N = 2",
    ),
    "relative import": Kind(
        "write('pk2/__init__.py', 'def get():\\n    from .rates import N\\n    return N'); "
        "write('pk2/rates.py', 'N = 1'); from pk2 import get",
        "get()",
        "import pk2.rates; pk2.rates.N = 2",
    ),
    "import_module": Kind(
        "import importlib; write('own_c.py', 'N = 1')",
        "importlib.import_module('own_c').N",
        "import own_c; own_c.N = 2",
    ),
    "singledispatch": Kind(
        "@functools.singledispatch\ndef x(v): return 0\n@x.register\ndef _(v: int): return 1",
        "x(1)",
        "@x.register\ndef _(v: int): return 2",
    ),
    "vectorize": Kind("r = 1\nx = np.vectorize(lambda v: v * r)", "x([1]).tolist()", "r = 2"),
    "contextmanager": Kind(
        "import contextlib\nr = 1\n@contextlib.contextmanager\ndef x(): yield r", "x().__enter__()", "r = 2"
    ),
    "cached_property": Kind(
        "r = 1\nclass C:\n    @functools.cached_property\n    def n(self): return r", "C().n", "r = 2"
    ),
    "pydantic validator": Kind(
        "r = 1\nclass M(pydantic.BaseModel):\n    n: int\n    @pydantic.field_validator('n')\n"
        "    def v(cls, n): return n * r",
        "M(n=1).n",
        "r = 2",
    ),
    "dataclass default": Kind(
        "@dataclasses.dataclass\nclass D:\n    n: list = dataclasses.field(default_factory=lambda: [1])",
        "D().n",
        "@dataclasses.dataclass\nclass D:\n    n: list = dataclasses.field(default_factory=lambda: [2])",
    ),
    "frame attrs": Kind("x = frame(1); x.attrs['u'] = 1", "x.attrs['u']", "x.attrs['u'] = 2"),
    "sparse": Kind("import scipy.sparse as sp; x = sp.csr_matrix([[1]])", "int(x.sum())", "x[0, 0] = 2"),
    "tfidf": Kind(
        "from sklearn.feature_extraction.text import TfidfVectorizer\n"
        "x = TfidfVectorizer(stop_words='english').fit(['aa bb'])",
        "x.transform(['aa']).toarray().tolist()",
        "x.fit(['aa cc dd'])",
    ),
    "pipeline": Kind(
        "from sklearn.pipeline import make_pipeline\nfrom sklearn.preprocessing import *\nr = 1\n"
        "x = make_pipeline(FunctionTransformer(lambda v: v * r)).fit(np.ones((1,1)))",
        "x.transform(np.ones((1,1))).tolist()",
        "r = 2",
    ),
    "expandvars": Kind("os.environ['RATE_A'] = '1'", "os.path.expandvars('$RATE_A')", "os.environ['RATE_A'] = '2'"),
    "dict subclass": Kind("class D(dict):\n    __getattr__ = dict.get\nx = D(a=1)", "x.a", "x['a'] = 2"),
    "widget": Kind("import ipywidgets; x = ipywidgets.IntSlider(1)", "x.value", "x.value = 2"),
}


def cell_of(kind):
    """Defines `agent`, whose answer is what its tool returned."""
    return f"""{kind.setup}
def tool(given: str): return repr({kind.reads})
turns = [nb.ScriptedModel.call("tool", given={kind.argument!r}), echo]
agent = nb.Agent(nb.ScriptedModel(turns), tools=[tool], sandbox=False)
"""
