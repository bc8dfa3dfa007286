import copy
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from agentnb.sharing import offer_variable
from agentnb.sharing.fingerprints import fingerprint
from tests.sandbox.helpers import needs_pandas_3
from tests.sharing.values import distinct_values


def test_values_that_differ_have_different_fingerprints():
    seen = {None: "no fingerprint"}
    for value in distinct_values():
        digest = fingerprint(value)
        assert digest not in seen, (value, seen[digest])
        seen[digest] = value


def test_another_process_with_another_hash_seed_agrees():
    script = """
import json
from agentnb.sharing.fingerprints import fingerprint
from tests.sandbox.helpers import needs_pandas_3
from tests.sharing.values import distinct_values
print(json.dumps([fingerprint(value) for value in distinct_values()]))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert json.loads(output) == [fingerprint(value) for value in distinct_values()]


def test_fingerprints_in_existing_logs_stay_valid():
    frame = pd.DataFrame({"name": ["é", np.nan], "mass": [1.5, None], "n": [1, 2]})
    assert fingerprint({"frame": frame, "array": np.eye(2), "set": {"a", 1}}) == "dc71b88200dcb03cd69e540ed3dd6e63"


def test_memory_layout_does_not_count():
    grid = np.arange(120_000.0).reshape(300, 400)
    same = [grid, np.asfortranarray(grid), grid.astype(">f8"), np.repeat(grid, 2, axis=1)[:, ::2]]
    assert len(set(map(fingerprint, same))) == 1
    assert fingerprint(np.array([np.nan])) == fingerprint(-np.array([np.nan]))
    frame = pd.DataFrame(grid[:, :3])
    assert fingerprint(frame) == fingerprint(pd.DataFrame({n: grid[:, n] for n in range(3)}, index=list(range(300))))


@needs_pandas_3
def test_the_way_text_is_stored_does_not_count():
    dtypes = [object, "str", pd.StringDtype("python", np.nan)]
    frames = [
        pd.DataFrame([["é"], [np.nan], ["bc"]], columns=pd.Index(["a"], dtype=kind), dtype=kind) for kind in dtypes
    ]
    whole = frames[1]
    frames += [
        pd.concat([whole[:1], whole[1:]]),
        pd.concat([whole, whole], ignore_index=True)[3:].reset_index(drop=True),
    ]
    assert len(set(map(fingerprint, frames))) == 1


def test_chunks_and_slices_do_not_count():
    rows = {"n": [1, None, 3], "s": ["a", None, "ccc"], "l": [[1], None, [2, 3]], "r": [{"x": 1}, None, {"x": 2}]}
    frame, table = pl.DataFrame(rows), pa.table(rows)
    assert fingerprint(frame) == fingerprint(pl.concat([frame, frame[:1], frame[1:]], rechunk=False)[3:]) is not None
    assert fingerprint(table) == fingerprint(pa.concat_tables([table, table[:1], table[1:]])[3:]) is not None


@pytest.mark.parametrize("seed", range(3))
def test_one_changed_cell_in_a_large_frame_counts(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.random(70_000), "n": np.arange(70_000)}).assign(s=lambda frame: frame.n.astype(str))
    for column, value in [("x", np.nan), ("n", -1), ("s", "other")]:
        changed = frame.copy()
        changed.loc[rng.integers(len(frame)), column] = value
        assert fingerprint(changed) != fingerprint(frame) == fingerprint(frame.copy())


def test_what_cannot_be_read_has_no_fingerprint():
    deep = []
    for _ in range(5000):
        deep = [deep]
    for value in [(n for n in [1]), {"lock": threading.Lock()}, eval("lambda: 1"), pl.LazyFrame({"a": [1]}), deep]:
        assert fingerprint(value) is None


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
def test_a_figure_counts_by_its_look_and_its_data(layout):
    def plot(height, title):
        axes = Figure(figsize=(2, 1), layout=layout).add_subplot(title=title)
        axes.plot([0, height, 1])
        return axes

    axes = plot(0.5, "a")
    before = fingerprint(axes)
    assert offer_variable("axes", axes).attachments()
    assert before == fingerprint(axes) == fingerprint(plot(0.5, "a"))
    assert len({None, *map(fingerprint, [axes, plot(0.5 + 1e-12, "a"), plot(0.5, "b")])}) == 4


CELL = """
import dataclasses, enum, functools, typing
import pydantic

RATE = 2
table = [1]

def helper(x):
    return x + 10

def make(offset):
    def score(x, scale=3, *, power=4):
        return helper(x) * RATE + offset + table[0]
    return score

class Colour(enum.Enum):
    RED = 5

class Pair(typing.NamedTuple):
    left: int = 6

class Settings(pydantic.BaseModel):
    depth: int = pydantic.Field(7, gt=0)

@dataclasses.dataclass
class Model:
    weight: float
    tags: list = dataclasses.field(default_factory=lambda: [8])
    LIMIT = 9

    @property
    def double(self):
        return self.weight * 12

@functools.cache
def cached():
    return 13

value = [make(11), Colour, Pair(), Settings, Model(14), cached]
"""


@pytest.mark.parametrize("number", range(1, 15))
def test_every_part_of_the_notebooks_code_and_objects_counts(notebook, number):
    changed = re.sub(rf"\b{number}\b", "99", CELL)
    before = fingerprint(notebook(CELL)["value"])
    assert before == fingerprint(notebook("unrelated = 1", "\n\n" + CELL)["value"])
    assert fingerprint(notebook(changed)["value"]) not in (before, None)


def test_an_object_keeps_its_fingerprint_once_copied(notebook):
    value = notebook(CELL)["value"]
    before = fingerprint(value)
    assert fingerprint(copy.deepcopy(value)) == before == fingerprint(value)
