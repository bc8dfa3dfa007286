"""Random programs of everyday data work, as lists of calls."""

import random
import re
from typing import NamedTuple

PRELUDE = """
import collections, decimal, functools, json, math, os, pathlib, random, sqlite3, tempfile, threading, time, warnings
import numpy as np, pandas as pd, polars as pl, pyarrow as pa
random.seed(0); np.random.seed(0); rng = np.random.default_rng(0)
def new_frame(n):
    words = rng.choice(["ant", "bee", "a word that is not short", "cat"], n)
    return pd.DataFrame({
        "x": rng.random(n), "y": rng.integers(0, 9, n) * 1.0, "s": words, "k": pd.Categorical(words),
        "o": pd.Series([np.nan if w == "cat" else str(w) for w in words], dtype=object),
        "at": pd.date_range("2020", periods=n, freq="h")})
a0, a1, a2 = rng.random(ROWS), np.arange(24.0), rng.random(ROWS).round(1)
df0, df1, df2 = new_frame(ROWS), new_frame(12), new_frame(30)
c0, c1, c2 = df0.x, df1.y, df2.x.copy()
p0, p1, p2 = (pl.from_pandas(df[["x", "y", "s", "k"]]) for df in (df0, df1, df2))
t0, t1, t2 = (pa.table(df[["x", "y", "s"]]) for df in (df0, df1, df2))
l0, l1, l2 = [1, np.nan], [], ["a"]
s0, s1, s2 = {"a", "b"}, set(range(20)), set(df2.s)
d0, d1, d2 = {}, collections.Counter("aab"), collections.defaultdict(int)
scratch = pathlib.Path(tempfile.mkdtemp())
open("tools.py", "w").write("seen = []\\nscale = 1\\ndef note(x):\\n    seen.append(x * scale)\\n    return len(seen)")
import tools
def f(x): return x
def show():
    for a in a0, a1, a2: print(a.shape, a.size and a.strides, a.flags.writeable, a.sum(), a.ravel()[:3])
    for df in df0, df1, df2: print(df.head(3), df.dtypes.tolist(), df.shape, df.x.sum(), hash(df.tail(40).to_csv()))
    for c in c0, c1, c2: print(c.tail(2), c.sum())
    for p in p0, p1, p2: print(p.tail(3), p.select(pl.selectors.numeric().round(3).max()).row(0), p.height)
    for t in t0, t1, t2: print(t.slice(0, 2).to_pylist(), t.num_rows)
    print(l0, l1, l2, list(s0), list(s1), list(s2), d0, d1, d2, tools.seen, f(2))
    print({path.name: path.read_bytes()[-9:] for top in (".", scratch) for path in sorted(pathlib.Path(top).glob("*"))})
"""

# Each `#` is 0, 1 or 2, and each `N` a number from 1 to 9.
STATEMENTS = """
a# = a#[N:]
a# = a#[::-1]
a# = a#.ravel()[:8].reshape(2, -1).T
a# = a#[::2]
a# = a# * N
a# = np.sort(rng.random(ROWS))[:20]
a#[0] = N
a# += N
a# = np.lib.stride_tricks.sliding_window_view(a#.ravel(), 2)
a# = df#.x.to_numpy()
a# = p#["x"].to_numpy()
a# = np.memmap(scratch / "map#", "f8", "r+" if (scratch / "map#").exists() else "w+", shape=16)
print(np.shares_memory(a#, a#), a# is a#)
df# = df#.iloc[1:]
df# = df#
df# = df#.copy()
df# = df#[df#.y > 1]
df# = df#.sort_values("x").iloc[:20]
df# = df#.assign(zN=lambda df: df.x * N)
df# = df#.set_index("at", drop=False)
df# = df#.set_index(["k", "y"], drop=False)
df# = df#.reset_index(drop=True)
df# = pd.concat([df#, df#.head(N)])
df# = df#.astype({"y": "Float64"})
df# = new_frame(N + 9)
df#["y"] = df#.y + N
df#.iloc[0, 0] = N
df#.iloc[1] = df#.iloc[0]
df#.loc[df#.x > 0.5, "o"] = np.nan
df#.rename_axis(columns="nameN", inplace=True)
print(df#.reset_index(drop=True).groupby("k").x.mean(), df#.o.tolist().count(np.nan), df#.o.unique())
c# = df#.x
c# = c#.iloc[1:]
c# = pd.Series(a#.ravel(), copy=False)
c#.iloc[0] = N
p# = p#.slice(1)
p# = p#.with_columns(zN=pl.col("x") * N)
p# = p#.filter(pl.col("y") > 1)
p# = p#.sort("x").tail(20)
p# = p#.with_columns(pl.col("s").str.to_uppercase())
p# = pl.concat([p#, p#.head(N)], how="diagonal_relaxed", rechunk=False)
p# = p#.lazy().with_columns(pl.col("y") + N).collect()
p#[0, "y"] = N
print(p#.group_by("k").len().sort("k"))
t# = t#.slice(1)
t# = p#.select("x", "y", "s").to_arrow()
t# = t#.sort_by("x")[-9:]
l#.append(N)
l# = l#
l#.append(float("nan"))
l# = l#[:] + l#[-1:]
print(np.nan in l#, l#[-1:] == l#[-1:], len(set(l#)))
s# |= {f"w{n}" for n in range(N * N)}
s# -= {f"w{n}" for n in range(N)}
s# = s# ^ s# | {"N"}
l#.append(s#.pop())
d#["kN"] = len(l#)
d# = d#
print(random.random(), np.random.rand(), rng.random(), hash("N"))
def f(x, before=f): return before(x) + len(l#)
f = functools.lru_cache(N)(lambda x: random.random())
tools.note(N)
tools.scale = N
l# = tools.seen
df#.head().to_csv("table#.csv")
open("notes", "a").write("N")
(scratch / "partN").write_text(str(l#))
pd.set_option("display.precision", N)
np.set_printoptions(precision=N)
pl.Config.set_float_precision(N)
decimal.getcontext().prec = N
os.environ["TZ"] = "Etc/GMT+N"; time.tzset()
warnings.simplefilter("ignore")
math.factor = N
print(decimal.Decimal(1) / 7, time.ctime(0), getattr(math, "factor", None), np.log(np.zeros(1)))
import matplotlib.pyplot as plt; plt.rcParams.update({"lines.linewidth": N, "figure.dpi": 20}); c#.head().plot()
from sklearn.linear_model import Ridge; model = Ridge(N).fit(df#[["x"]], df#.y)
print(model.predict(df#[["x"]].head(2)))
import duckdb; print(duckdb.sql("select count(*) from t#").fetchall())
""".strip().splitlines()

# What cannot be kept, by the name that a notice must give it: how it is made, and how it is used.
UNKEPT = {
    "numbers": ("numbers = (n for n in range(99))", "next(numbers)"),
    "db": (
        "db = sqlite3.connect(':memory:'); db.execute('pragma user_version = N');",
        "db.execute('select 1').fetchall()",
    ),
    "DuckDB": ("import duckdb; duckdb.sql('create or replace table kept as select N')", "duckdb.sql('from kept')"),
    "thread": (
        "threading.Thread(target=time.sleep, args=[999], name='nap').start()",
        "'nap' in str(threading.enumerate())",
    ),
}


class Call(NamedTuple):
    source: str
    needs: str | None = None  # the thing that cannot be kept, if it uses one


def program(seed, length):
    rng = random.Random(seed)

    def filled(template):
        text = re.sub(r"#", lambda _: str(rng.randrange(3)), template)
        return re.sub(r"(?<![A-Z])N(?![A-Za-z])", lambda _: str(rng.randint(1, 9)), text)

    def attempt(template):
        return f"try:\n    {filled(template)}\nexcept Exception as error:\n    print(repr(error))\n"

    calls = [Call(f"ROWS = {rng.choice([40, 3000, 40_000])}{PRELUDE}")]
    while len(calls) < length:
        source = "".join(map(attempt, rng.choices(STATEMENTS, k=8))) + "show()\n"
        name = rng.choice([*UNKEPT, *[None] * 16])
        calls += [Call(source + filled(UNKEPT[name][0])), Call(UNKEPT[name][1], name)] if name else [Call(source)]
    return calls
