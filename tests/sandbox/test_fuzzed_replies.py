"""Whatever arrives on the pipe gives a checked reply or a `SandboxError`, soon and in little memory."""

import datetime
import decimal
import fractions
import json
import os
import random
import socket
import tracemalloc
import uuid
import warnings
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import contextmanager
from pathlib import Path

import duckdb
import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from agentnb.errors import SandboxError
from agentnb.sandbox.local.channel import MAX_MESSAGE, Channel
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.local.pulling import CONSTRUCTORS, decode
from agentnb.sandbox.local.replies import Executed, Loaded, Probed, Pulled, Saved
from agentnb.sandbox.worker.exporting import export
from agentnb.sandbox.worker.wire import HEADER, frame
from tests.sandbox.test_hostile_replies import png

ROUNDS = int(os.environ.get("PIPE_ROUNDS", 1))  # more make a longer run
MANY = 5_000_000
ODD = [None, True, -1, MANY, 2**70, float("nan"), "", "\ud800", f"1e{MANY}", [], [[]], {}, {"a": 1}, ["a"] * 40]
REPLIES = {
    Probed: {"breaches": ["a"]},
    Executed: {"error": "a", "images": [png((1, 1))], "tables": [{"columns": ["a"], "rows": [["1"]], "shape": [1, 1]}]},
    Loaded: {"failed": {"a": "why"}},
    Saved: {"entries": [{"kind": "file", "names": ["a"], "runs": [["0"]]}], "lost": {}, "workspace_full": False},
    Pulled: {"refusal": None, "sizes": [0]},
}


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MANY
    finally:
        tracemalloc.stop()


def altered(rng, tree, replacements):
    """`tree`, with one of its nodes replaced or removed."""
    if not tree or not isinstance(tree, list | dict) or rng.random() < 0.2:
        return rng.choice(replacements)
    tree, key = tree.copy(), rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if rng.random() < 0.1:
        del tree[key]
    else:
        tree[key] = altered(rng, tree[key], replacements)
    return tree


def noise(rng, reply):
    whole = frame(reply, 0)
    text = rng.choice([rng.randbytes(rng.randrange(50)), b"[" * 20_000, b"1" * 5000])
    at = rng.randrange(len(whole))
    return rng.choice(
        [
            rng.randbytes(rng.randrange(100)),
            whole[:at],
            whole[:at] + rng.randbytes(1) + whole[at + 1 :],
            HEADER.pack(len(text), 0) + text,
            HEADER.pack(rng.choice([MAX_MESSAGE, 2**32 - 1]), 0) + text,
            frame(reply, 2 ** rng.randrange(64)),
        ]
    )


def answer_to(sent, shape, hangs_up):
    """What the kernel makes of `sent`, from a worker that then exits or falls silent."""
    pairs = control, printed, line = [socket.socketpair() for _ in range(3)]
    try:
        control[1].sendall(sent)
        if hangs_up:
            control[1].shutdown(socket.SHUT_WR)
            line[1].sendall(b"1")
        limits = Limits(timeout=60 if hangs_up else 0.01)
        return Channel(control[0], printed[0].fileno(), line[0], limits).ask({}, shape, "timeout", None)
    except SandboxError as error:
        return str(error)
    finally:
        for end in (end for pair in pairs for end in pair):
            end.close()


@pytest.mark.parametrize("shape", REPLIES)
def test_noise_and_wrong_replies(shape):
    rng, reply = random.Random(shape.__name__), {**REPLIES[shape], "id": 0}
    assert isinstance(answer_to(frame(reply, 0), shape, hangs_up=True), shape)
    assert "time limit" in answer_to(frame(reply, 0)[:-1], shape, hangs_up=False)
    endings = set()
    with little_memory():
        for _ in range(100 * ROUNDS):
            for sent in noise(rng, reply), frame(altered(rng, reply, ODD), 0):
                answer = answer_to(sent, shape, hangs_up=True)
                endings |= set() if isinstance(answer, shape) else {answer}
    assert endings == {"The sandbox was stopped: it sent a garbled reply.", "The sandbox died (exit status 1)."}


def nodes(tree):
    if isinstance(tree, list):
        yield tree
        for branch in tree:
            yield from nodes(branch)


def test_wrong_arguments_to_each_constructor_of_pull():
    columns = [pd.Categorical(["a"]), pd.array([1]), pd.array([1], "int8[pyarrow]"), pd.array(["a"], "string[python]")]
    table = pd.DataFrame(dict(enumerate([*columns, pd.arrays.SparseArray([1])])), pd.MultiIndex.from_tuples([(1, 2)]))
    times = [datetime.datetime(2020, 1, 1), datetime.date(2020, 1, 1), datetime.time(), datetime.timedelta(1), pd.NaT]
    plain = [{1: b""}, {2**70}, frozenset([1j]), decimal.Decimal(1), fractions.Fraction(1, 3), uuid.UUID(int=1), Path()]
    arrays = [np.ma.masked_equal([1], 1), np.rec.fromarrays([[None]]), np.dtype(int), pl.Series([1]), pl.DataFrame()]
    plain += [Counter("a"), OrderedDict(a=1), defaultdict(int), deque([1]), namedtuple("Row", "a")(1)]
    arrays += [pd.DataFrame({"a": [1]}).style]
    table.attrs["unit"] = "kg"
    points = geopandas.GeoSeries.from_xy([1], [2], crs=4326)
    arrays += [pl.LazyFrame(), pa.record_batch({"a": [1]}), duckdb.sql("SELECT 1")]
    arrays += [points, points.to_frame()]
    *parts, text = export("x", {"x": [table, pd.Series([1]), *times, *plain, *arrays]}, {"max_variable": MANY})
    calls = [*nodes(json.loads(text)[1])]
    assert {call[0] for call in calls} >= CONSTRUCTORS.keys()

    def pull(tree):
        sent = [*parts, json.dumps(["value", tree]).encode()]
        return decode("x", Pulled(refusal=None, sizes=[*map(len, sent)], data=memoryview(b"".join(sent))))

    assert len(pull(calls[0])) == len(calls[0]) - 1
    span = ["range", 0, MANY, 1]  # a few bytes that stand for many
    huge = [span, ["range_index", span, None], ["list", ["range_index", span, None]], ["tuple", span]]
    rng = random.Random(0)
    for call in {call[0]: call for call in calls}.values():
        trees = [[*call[:at], item, *call[at + 1 :]] for at in range(1, min(len(call), 5)) for item in huge]
        for tree in trees + [altered(rng, call, [*ODD, *huge, *calls]) for _ in range(10 * ROUNDS)]:
            with little_memory(), warnings.catch_warnings(action="ignore"):
                try:
                    pull(tree)
                except SandboxError as error:
                    assert str(error).startswith("Cannot pull x: what the sandbox sent is not valid")
