"""What is kept answers after a restore as it does in the live sandbox. What is not kept is named."""

import time

import pytest

from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.local.snapshots import State
from agentnb.sandbox.share_manifest import ShareManifest
from tests.sandbox.helpers import eventually, run, share

IMPORTS = "import math, os, sys, tempfile, time, numpy as np, pandas as pd, polars as pl, pyarrow as pa"

HELPER = """
print("imported")
import dataclasses, typing
calls, MISSING, Id = [], object(), typing.NewType("Id", int)
def count(item=MISSING, memo={}):
    calls.append(item)
    memo[len(calls)] = item is MISSING
    return memo
@dataclasses.dataclass
class Row:
    x: int
    made = []
"""

# What to do, and then what to ask of both sandboxes.
DATA = {
    "hashes": ("", "hash('a'), hash(b'a'), list({'ab', 'cd', 'ef', 'gh', 'ij'})"),
    "the order of sets": (
        "sets = [{f'w{n}' for n in range(size)} for size in (3, 4, 18, 70, 3000)]; frozen = [*map(frozenset, sets)]\n"
        "shrunk = set(range(500)); shrunk -= set(range(3, 470)); shrunk.pop(); shrunk |= {'a', (1, 'b')}",
        "shrunk.update(range(0, 900, 37))\n"
        "print([*map(list, sets + frozen)], shrunk.pop(), list(shrunk), 499 in shrunk)",
    ),
    "NaN's identity": (
        "gaps = [np.nan, math.nan, own := float('nan'), float('nan')]; by_gap = {own: 1, np.nan: 2}\n"
        "column = pd.Series(['a', np.nan] * 1000, dtype=object)",
        "[[gap is g for g in gaps] for gap in (np.nan, math.nan, own)], "
        "by_gap[own], by_gap[np.nan], column[1] is np.nan",
    ),
    "a value with two names": ("pair = (1, 'a'); same_pair = pair", "pair is same_pair"),
    "a view and its base": (
        "a = np.arange(12.0); v = a[2::3]; m = a.reshape(3, 4).T; back = a[::-1]; fixed = np.broadcast_to(a, (2, 12))",
        "v[0] = -1; m[0, 0] = -2; a, back, fixed, v.base is a, a.base, m.strides, fixed.flags.writeable",
    ),
    "views with no named base": (
        "left, right = (lambda big: (big[:9], big[5:99:2]))(np.arange(10**6)); part = np.arange(9)[3:]",
        "right[0] = -1; left, right, right.strides, part.base",
    ),
    "a sliding window": (
        "series = np.arange(20_000.0); window = np.lib.stride_tricks.sliding_window_view(series, 100)",
        "series[5] = -1; window[:6].sum(), window.strides",
    ),
    "other orders and types": (
        "cube = np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0) + 0; face = cube[1]; empty = cube[:0]\n"
        "days = np.arange(5).astype('M8[D]'); late = days[2:]; records = np.zeros(3, 'i4,f8'); field = records['f1']",
        "face[:] = 0; late[0] = days[0]; field[1] = 7; cube, cube.strides, days, records, empty.shape",
    ),
    "views of objects": (
        "things = np.array([[1], 'a', None, 2.5], object); some = things[1::2]",
        "some[0] = 'b'; things, some.base is things",
    ),
    "subclasses of arrays": (
        "plain = np.arange(4.0); masked = np.ma.masked_array(plain, [0, 1, 0, 0], fill_value=9); tail = masked[1:]\n"
        "rec = np.rec.fromarrays([[1, 2]], names='n'); n = rec.n",
        "plain[0] = 5; tail[1] = np.ma.masked; n[0] = 8; masked, rec",
    ),
    "an array over a bytearray": ("raw = bytearray(4); over = np.frombuffer(raw, 'u1')[1:]", "over[0] = 1; raw"),
    "a mapped file": (
        "mapped = np.memmap('mapped', 'i8', 'w+', shape=(2, 3)); second = mapped[1]",
        "second[0] = 7; mapped.flush(); mapped, np.fromfile('mapped', 'i8')",
    ),
    "frames that share columns": (
        "df = pd.DataFrame({'x': [1.0, 2, 3], 'k': pd.Categorical([*'aba']), 's': [*'abc']})\n"
        "df['n'] = pd.array([1, None, 3])\n"
        "rest, x, keyed, renamed = df.iloc[1:], df.x, df.set_index('x'), df.rename(columns=str.upper)",
        "with __import__('warnings').catch_warnings(action='ignore'):  # pandas 2 warns only of a slice that it made\n"
        "    df.iloc[1] = df.iloc[0]; rest.iloc[1] = df.iloc[0]; x[0] = 9; print(df, rest, x, keyed, renamed)",
    ),
    "a frame over an array": (
        "grid = np.zeros((2, 2)); framed = pd.DataFrame(grid, copy=False)\n"
        "alone = pd.Series([1, 2]); seen = alone.values",
        "grid[0, 0] = 1; alone[0] = 5; framed, seen",
    ),
    "polars": (
        """
        import datetime as dt, decimal
        pl.Series(['unused', 'z'], dtype=pl.Categorical)
        table = pl.DataFrame({
            'i': [1, None, 3], 's': ['a' * 20, None, 'c'], 'l': [[1], [], None], 'r': [{'a': 'x'}] * 3, 'z': [None] * 3,
            'd': [dt.date(2020, 1, 1)] * 3, 't': [dt.datetime(2020, 1, 1, tzinfo=dt.UTC)] * 3, 'b': [True, False, None],
            'c': pl.Series([*'zyz'], dtype=pl.Categorical), 'e': pl.Series([*'aba'], dtype=pl.Enum([*'ba'])),
            'm': [decimal.Decimal('1.50')] * 3, 'w': pl.Series([1, 2, 3], dtype=pl.Int128), 'h': [dt.time(1)] * 3,
            'p': pl.Series([[1, 2]] * 3, dtype=pl.Array(pl.Int8, 2)), 'y': [b'a'] * 3, 'u': [dt.timedelta(1)] * 3,
            '': [1, 2, 3], '*': pl.Series([*'zyz'], dtype=pl.Categorical), 'a' + chr(0): [1, 2, 3],
        })
        both, none, lazy = pl.concat([table, table[1:]], rechunk=False), table[:0], table.lazy().select('i', 's')
        ordered, last = table['i'].sort(), pl.select(s=pl.int_range(10**5).cast(str) + 'x' * 20).tail(2)
        """,
        "print(both.schema, both.rows(), both.n_chunks(), none.schema, lazy.collect(), ordered.flags, last.rows())",
    ),
    "Arrow": (
        "source = np.arange(4); arrow = pa.table({'n': source, 's': pa.array([*'abab']).dictionary_encode()})[1:]\n"
        "end = pa.array(np.arange(10**5).astype(str))[-2:]",
        "source[1] = 9; arrow.to_pydict(), arrow.schema.types, end.to_pylist()",
    ),
    "a dict's views": (
        "prices = {'a': 1}; keys, items = prices.keys(), prices.items()",
        "prices['b'] = 2; keys, items",
    ),
    "closed files": (
        "with open('text', 'w') as closed, tempfile.NamedTemporaryFile(delete=False) as named: named.write(b'kept')",
        "closed, closed.name, closed.closed, open(named.name).read()",
    ),
    "temporary files": (
        "import pathlib; folder = pathlib.Path(tempfile.mkdtemp()); (folder / 'a').write_text('one')\n"
        "open(os.path.expanduser('~/b'), 'w').write('two')",
        "(folder / 'a').read_text(), open(os.environ['TMPDIR'] + '/b').read(), oct(folder.stat().st_mode)",
    ),
    "hard links, modes and times": (
        "os.mkdir('dir', 0o750); open('dir/one', 'w').close(); os.link('dir/one', 'two'); os.utime('dir', (5, 5))",
        "open('two', 'w').write('x'); open('dir/one').read(), os.stat('dir').st_mode, os.stat('dir').st_mtime",
    ),
    "a workspace module": (
        f"os.mkdir('kit'); open('kit/helper.py', 'w').write({HELPER!r})\n"
        "import kit.helper; from kit.helper import Row, calls, count\n"
        "count(1); Row.made.append(row := Row(2)); open('kit/helper.py', 'w').write('edited = True')",
        "from kit import helper; count(), len(helper.calls), calls is helper.calls, type(row) is helper.Row, Row.made",
    ),
    "a module that is loaded by its path": (
        "import importlib.util as util; open('loose.py', 'w').write('n = 0\\ndef tick():\\n  global n; n += 1')\n"
        "loose = util.module_from_spec(util.spec_from_file_location('loose', 'loose.py'))\n"
        "loose.__spec__.loader.exec_module(loose); loose.tick()",
        "loose.tick(); loose.n",
    ),
    "what functions have cached": (
        "import functools; caches = functools.cache, functools.lru_cache(3), functools.lru_cache(3, typed=True)\n"
        "stamps = [cache(lambda *_, **__: time.time_ns()) for cache in caches]\n"
        "def stamp(): return [(f(1), f((1, 2), 'a'), f(2, k=3)) for f in stamps]\n"
        "stamp()",
        "stamp(), [f.cache_info().currsize for f in stamps]",
    ),
    "a function's source": ("def fails():\n    return 1 / 0", "fails()"),
}

SETTINGS = {
    "the environment": ("del os.environ['USER']; sys.path.append('/last')", "os.getenv('USER'), sys.path[-1]"),
    "pandas": (
        "pd.set_option('display.max_rows', 4); pd.options.display.float_format = lambda x: f'<{x}>'",
        "pd.Series(np.arange(9.0))",
    ),
    "NumPy": ("np.set_printoptions(precision=2); np.seterr(divide='raise')", "print(np.ones(1) / 3); np.ones(1) / 0"),
    "polars": ("pl.Config.set_tbl_rows(2); pl.Config.set_float_precision(1)", "pl.Series([1 / 3] * 9)"),
    "matplotlib": (
        "import matplotlib as mpl, matplotlib.pyplot as plt; from matplotlib import rcParams; plt.style.use('ggplot')\n"
        "mpl.colormaps.register(mpl.colors.ListedColormap(['red'], 'mine')); rcParams['figure.dpi'] = 20",
        "rcParams['figure.figsize'] = 2, 3; plt.imshow([[1]], 'mine'); rcParams is plt.rcParams, mpl.get_backend()",
    ),
    "scikit-learn": ("import sklearn; sklearn.set_config(transform_output='pandas')", "sklearn.get_config()"),
    "the standard library": (
        "import calendar, csv, decimal; calendar.setfirstweekday(6); csv.field_size_limit(9); os.umask(0o077)\n"
        "decimal.getcontext().prec = 3; sys.setrecursionlimit(1234)",
        "calendar.firstweekday(), csv.field_size_limit(), os.umask(0), decimal.Decimal(1) / 3, sys.getrecursionlimit()",
    ),
    "warnings": (
        "import warnings; warnings.filterwarnings('ignore', 'hush')",
        "warnings.warn('hush'); warnings.warn('!')",
    ),
    "logging": (
        "import logging; logging.basicConfig(level='INFO', format='> %(message)s')\n"
        "logging.getLogger('mine').addHandler(logging.FileHandler('log', 'w')); logging.getLogger('mine').info('one')",
        "logging.getLogger('mine').info('two'); open('log').read()",
    ),
    "generators' methods": (
        "from random import random, seed; from numpy.random import rand\n"
        "import scipy.stats; normal = scipy.stats.norm()",
        "seed(1); np.random.seed(1); random(), rand(), normal.rvs()",
    ),
    "assignments to libraries": (
        "import builtins, tqdm; tqdm.tqdm.pandas(disable=True); builtins.answer = 42; del math.tau\n"
        "root = math.sqrt; math.sqrt = lambda x: -root(x); pd.Series.twice = lambda self: 2 * self",
        "answer, hasattr(math, 'tau'), math.sqrt(4), pd.Series([1]).twice().progress_apply(abs).tolist()",
    ),
    "the compiler": ("from __future__ import annotations\n%precision 2", "def f(x: unknown): pass\n1 / 3"),
}

KEPT = {"data": DATA, "settings": SETTINGS}


@pytest.fixture(scope="module")
def pairs(blobs):
    """For each table of cases, a box that has done them all and one restored from it."""
    pairs = {}
    for kind, cases in KEPT.items():
        live = LocalSandbox().provision(blobs)
        for source in IMPORTS, *(source for source, _ in cases.values()):
            run(live, source)
            snapshot = live.snapshot()
        pairs[kind] = live, LocalSandbox().provision(blobs, snapshot.digest)
    yield pairs
    for pair in pairs.values():
        for box in pair:
            box.close()


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind in KEPT for case in KEPT[kind]])
def test_what_is_kept_answers_the_same(pairs, kind, case):
    live, restored = (box.execute("python", KEPT[kind][case][1]) for box in pairs[kind])
    assert restored == live
    assert live.output or live.error
    assert not live.error or live.error.splitlines()[-1].startswith(("ZeroDivisionError", "FloatingPointError"))


@pytest.mark.parametrize("kind", KEPT)
def test_nothing_is_named_of_what_is_kept(pairs, kind):
    restored = pairs[kind][1]
    assert restored.unrestored == {} and restored.snapshot().lost == {}


ORDINARY = """
import asyncio, concurrent.futures, duckdb, joblib, matplotlib.pyplot as plt, subprocess
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from tqdm.auto import tqdm
df = pd.DataFrame({'x': np.arange(20.0), 'y': [0, 1] * 10})
model = RandomForestClassifier(3, n_jobs=2).fit(df[['x']], df.y)
joblib.Parallel(2)(joblib.delayed(abs)(n) for n in tqdm(range(2)))
figure, axes = plt.subplots(); df.plot(ax=axes); figure.savefig('plot.png'); picture = Image.open('plot.png').copy()
df.to_excel('a.xlsx'); df.to_parquet('a.parquet'); groups = df.groupby('y'); pl.read_parquet('a.parquet').describe()
total = duckdb.sql('select sum(x) from df').df(); subprocess.run(['true'])
await asyncio.to_thread(len, df)
duckdb.sql('from df')
"""


def test_ordinary_work_has_no_notice(start):
    box = start()
    run(box, IMPORTS + ORDINARY)
    snapshot = box.snapshot()
    assert snapshot.lost == snapshot.unchecked == start(snapshot=snapshot.digest).unrestored == {}


# What to do, what is named for it, and how to undo it.
NAMED = [
    (
        "duckdb.sql('create table t as select 3 as n')",
        "default connection: it holds table t",
        "duckdb.sql('drop table t')",
    ),
    ("duckdb.register('v', pd.DataFrame({'a': [1]}));", "view v", "duckdb.unregister('v');"),
    ("duckdb.sql('create macro abs(x) as 1')", "function memory.abs", "duckdb.close()"),
    ("duckdb.sql('set integer_division = true')", "integer_division", "duckdb.sql('reset integer_division')"),
    (
        "duckdb.sql('select now()::text').fetchall(); os.environ['TZ'] = 'Asia/Tokyo'",
        "setting TimeZone",
        "del os.environ['TZ']",
    ),
    ("duckdb.begin();", "an open transaction", "duckdb.commit();"),
    ("duckdb.execute('select 7');", "middle of a result", "assert duckdb.fetchall() == [(7,)]"),
    (
        "threading.Timer(99, print).start()",
        "the thread Thread-1",
        "[(thread.cancel(), thread.join()) for thread in threading.enumerate()[1:]];",
    ),
    (
        "asyncio.create_task(asyncio.sleep(99), name='nap'); await asyncio.sleep(0)",
        "the task nap",
        "[task.cancel() for task in asyncio.all_tasks() if task.get_name() == 'nap']; await asyncio.sleep(0.01)",
    ),
    ("part = memoryview(bytearray(4))", "part: a view", "del part"),
    (
        "open('locked.py', 'w').write('import threading; lock = threading.Lock()'); import locked",
        "the workspace's modules: they would be imported anew",
        "del locked.lock",
    ),
]


@pytest.fixture(scope="module")
def reused(blobs):
    box = LocalSandbox().provision(blobs)
    run(box, "import asyncio, duckdb, os, threading, pandas as pd")
    yield box
    box.close()


@pytest.mark.parametrize(("source", "named", "undo"), NAMED, ids=[named for _, named, _ in NAMED])
def test_what_cannot_be_kept_is_named_while_it_lasts(reused, source, named, undo):
    run(reused, source)
    for _ in range(2):
        [(name, why)] = reused.snapshot().lost.items()
        assert named in f"{name}: {why}"
    run(reused, undo)
    assert reused.snapshot().lost == {}


def test_a_background_process_is_named_while_it_runs(start, backend):
    box = start(backend)
    run(box, "(setsid tail -f /dev/null & echo $! > pid)", "bash")
    eventually(lambda: list(box.snapshot().lost) == ["the process tail"])
    assert list(start(backend, box.snapshot().digest).unrestored) == ["the process tail"]
    run(box, "kill $(cat pid)", "bash")
    eventually(lambda: box.snapshot().lost == {})


def test_what_cannot_be_checked_is_named_only_by_a_restore(start):
    box = start()
    run(box, "import sqlite3, yaml; sqlite3.register_adapter(complex, str)")
    snapshot = box.snapshot()
    assert snapshot.lost == {}
    assert list(start(snapshot=snapshot.digest).unrestored) == [
        "what register_adapter set",
        "any settings made inside yaml",
    ]


def test_modules_that_cannot_be_kept_are_imported_anew(start):
    box = start()
    run(box, "open('m.py', 'w').write('import threading; lock = threading.Lock(); n = 1'); import m; m.n = 2")
    restored = start(snapshot=box.snapshot().digest)
    assert run(restored, "m.n, m.lock.locked()") == "(1, False)"
    assert list(restored.unrestored) == ["the state of the workspace's modules"]


def test_the_time_zone_is_kept(start):
    box = start()
    run(box, "import os, time; os.environ['TZ'] = 'JST-9'; time.tzset()")
    assert run(start(snapshot=box.snapshot().digest), "time.timezone, time.localtime(0).tm_hour") == "(-32400, 9)"


def test_the_last_result_is_kept_if_it_is_small(start):
    box = start()
    run(box, "[6]")
    assert run(start(snapshot=box.snapshot().digest), "_[0] * 7") == "42"
    run(box, "list(range(10**5))")
    restored = start(snapshot=box.snapshot().digest)
    assert "restored, but without `_`" in restored.execute("python", "len(_)").error


WRITERS = {
    "left open": ("m = np.memmap('f', 'u1'); m[0] = 1", "m[0] = 2"),
    "by native code": ("m = pa.memory_map('f', 'r+'); m.write(b'\\1')", "m.seek(0); m.write(b'\\2')"),
    "closed again": ("", "m = np.memmap('f', 'u1'); m[0] += 2; del m"),
    "by another process": (
        "",
        """!python -c "import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 2" """,
    ),
}


@pytest.mark.parametrize("folder", [None, "/dev/shm"])
def test_a_file_that_is_written_through_a_mapping_is_kept(start, blobs, monkeypatch, folder):
    monkeypatch.setattr("tempfile.tempdir", folder)
    box = start()
    run(box, "import numpy as np, pyarrow as pa")
    for way, (first, second) in WRITERS.items():
        run(box, f"m = None; open('f', 'wb').write(bytes(1))\n{first}")
        time.sleep(0.06)  # after which a file's times are trusted
        box.snapshot()
        run(box, second)
        [file] = [entry for entry in State.load(blobs, box.snapshot().digest).entries if entry.names == ["f"]]
        assert blobs.get(*file.chunks()) == b"\2", way


def test_paths_in_variables_and_files_times_hold_wherever_the_folders_lie(start, backend):
    box = start(backend)
    source = """
        import os, pathlib, tempfile
        text, path = os.path.abspath('a'), pathlib.Path(tempfile.mkdtemp(), 'b')
        open(text, 'w').write('1'), path.write_text('2'), open('m.py', 'w').write('')
        import logging, m
        logging.basicConfig(filename='log')
        times = os.stat(text).st_mtime_ns, path.stat().st_mtime_ns
    """
    run(box, source)
    restored = start(backend, box.snapshot().digest)
    question = "open(text).read(), path.read_text(), times == (os.stat(text).st_mtime_ns, path.stat().st_mtime_ns)"
    assert run(restored, question) == "('1', '2', True)" and restored.unrestored == {}
    assert run(restored, "logging.error('3'); open('log').read()") == r"'ERROR:root:3\n'"
    shown = run(box, "pwd", "bash")
    again = start(backend, box.snapshot().digest)
    assert run(again, "pwd", "bash") == shown or "absolute paths" in next(iter(again.unrestored))


def test_moving_to_read_a_file_in_place_names_what_it_loses(start, blobs, tmp_path):
    (original := tmp_path / "big").write_text("rows")
    box = start()
    run(box, "numbers = (n for n in [1])")
    assert list(box.receive([share(blobs, "big", ShareManifest(in_place={"big": str(original)}))])) == ["numbers"]
