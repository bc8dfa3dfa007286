import os
import pickle
import sqlite3
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from agentnb.errors import UsageError
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing import offer_variable
from agentnb.sharing.fingerprints import fingerprint
from agentnb.support.blobs import CHUNK_SIZE
from tests.sharing.values import distinct_values


def unpack(blobs, share):
    parcel = ShareManifest.load(blobs, share["parcel"])
    return blobs.join(parcel.pickle), [bytearray(blobs.join(chunks)) for chunks in parcel.buffers]


def test_every_kind_of_value_arrives_whole_with_a_summary(blobs):
    for value in distinct_values():
        offer = offer_variable("value", value)
        share = offer.store(blobs)
        stream, buffers = unpack(blobs, share)
        assert type(pickle.loads(stream, buffers=buffers)) in (type(value), type({}.keys()))
        assert share["summary"].startswith(offer.caption)
        assert "cannot be shown" not in share["summary"] or isinstance(value, int)
        assert share["summary"].encode()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_is_described_and_copied(blobs, make):
    frame = make({"species": ["Adélie", "Gentoo", None], "mass": [3750.0, None, None]})
    offer = offer_variable("penguins", frame)
    share = offer.store(blobs)
    stream, buffers = unpack(blobs, share)
    assert fingerprint(pickle.loads(stream, buffers=buffers)) == offer.fingerprint == share["fingerprint"]
    assert offer.caption.endswith(", 3 × 2")
    assert any(np.float64(3750).tobytes() in buffer for buffer in buffers)  # not copied into the pickle
    assert all(part in share["summary"] for part in ["'species': ", "1 missing", "2 missing", "Adélie | 3750.0"])
    assert (share["kind"], share["name"], offer.attachments()) == ("variable", "penguins", [])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pa.array(columns["name"])])
def test_a_slice_does_not_bring_the_other_rows(blobs, make):
    offer_variable(
        "top", make({"name": ["shown", "withheld " * 3], "note": ["shown " * 5, "withheld " * 3]})[:1]
    ).store(blobs)
    assert b"withheld" not in blobs.join(blobs)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: pd.DataFrame({"n": np.zeros(10_000_000, "i1")}), "10,000,000 × 1"),
        (lambda: pd.DataFrame(np.zeros((3, 5000))), "In all: 5,000 float64"),
        (lambda: pd.DataFrame({"c" * 500 + str(n): ["x\n" * 9000] * 9 for n in range(30)}), "First rows"),
        (lambda: np.zeros((2,) * 16), "float64 array"),
        (lambda: {str(n): list(range(100)) for n in range(1000)}, "{'0': [0, 1, 2"),
        (lambda: "long " * 100_000, "500,000 characters"),
    ],
)
def test_summaries_are_short_whatever_the_size(blobs, make, expected):
    summary = offer_variable("big", make()).store(blobs)["summary"]
    assert expected in summary
    assert len(summary) <= 4000


def test_a_small_change_stores_little(blobs):
    array = np.arange(1_000_000)
    offer_variable("array", array).store(blobs)
    before = sum(map(len, blobs.values()))
    array[500_000] = -1
    offer_variable("array", array).store(blobs)
    assert CHUNK_SIZE <= sum(map(len, blobs.values())) - before < 2 * CHUNK_SIZE


def test_an_offer_describes_nothing_until_it_is_stored(blobs):
    class Broken:
        def __repr__(self):
            raise RuntimeError("no repr")

    offer = offer_variable("thing", Broken())
    assert offer.caption == "Broken"
    assert offer.store(blobs)["summary"].startswith("Broken\n")


SCORING = """
import math
from math import sqrt
salaries, RATE = [100], 2

def helper():
    return sum(salary for salary in salaries) * RATE

def score(x):
    return math.floor(sqrt(x)) + helper()

class Scorer:
    def run(self):
        return score(1)

scorer, in_a_list = Scorer(), [lambda: score(1)]
"""


@pytest.mark.parametrize("name", ["score", "Scorer", "scorer", "in_a_list"])
def test_code_does_not_take_unnamed_variables_along(notebook, name):
    cells = notebook(SCORING)
    with pytest.raises(UsageError, match="@RATE @salaries"):
        offer_variable(name, cells[name])
    with pytest.raises(UsageError, match=r"\(@salaries\)"):
        offer_variable(name, cells[name], ["RATE"])
    assert "carries RATE, salaries, helper" in offer_variable(name, cells[name], ["RATE", "salaries"]).caption


def test_closures_and_defaults_are_listed(notebook, blobs):
    cells = notebook("def make(rows):\n    return lambda n=1, extra=[2]: rows + extra\nlookup = make([1])")
    offer = offer_variable("lookup", cells["lookup"])
    assert offer.caption == "function; carries extra, n, rows"
    assert "rows + extra" in offer.store(blobs)["summary"]


def test_what_an_object_holds_is_listed_but_never_the_whole_notebook(notebook):
    cells = notebook("""
        import functools

        class Report:
            def __init__(self, rows):
                self.rows, self.width = rows, 80

            def show(self):
                return self.rows

        report, greedy = Report([1]), Report(globals())
        bound, partial = report.show, functools.partial(sum, [1], start=0)
    """)
    captions = [offer_variable(name, cells[name]).caption for name in ("report", "bound", "partial")]
    assert captions == [
        "Report; carries Report.rows, Report.width",
        "function; carries Report.rows, Report.width, its Report",
        "partial; carries argument 1, start",
    ]
    with pytest.raises(UsageError, match="every variable"):
        offer_variable("greedy", cells["greedy"])


def test_the_users_code_works_where_it_cannot_be_imported(notebook, blobs, tmp_path, monkeypatch):
    package = tmp_path / "project" / "shapes"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("SIDES = 4\nfrom shapes import square\n")
    (package / "square.py").write_text(
        "import shapes\nclass Square:\n    def around(self, side):\n        return side * shapes.SIDES\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    cells = notebook("""
        import functools, shapes

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        value = shapes.square.Square(), lambda: shapes.square.Square().around(fibonacci(10))
    """)
    offer = offer_variable("value", cells["value"])
    stream, _ = unpack(blobs, offer.store(blobs))
    script = "import pickle, sys; square, f = pickle.load(sys.stdin.buffer); print(square.around(1), f())"
    assert subprocess.check_output([sys.executable, "-I", "-c", script], input=stream).split() == [b"4", b"220"]
    assert offer.fingerprint is not None
    assert not cloudpickle.list_registry_pickle_by_value()


def test_a_key_is_refused_before_anything_is_stored(blobs, key):
    across_chunks = np.frombuffer(b"x" * (CHUNK_SIZE - 10) + key.encode(), "u1")
    holders = [key, {"a": [key]}, pd.DataFrame({"a": [key]}), np.array([key]), across_chunks, lambda: key, os.environ]
    for holder in holders:
        with pytest.raises(UsageError, match="provider's key") as refusal:
            offer_variable("holder", holder).store(blobs)
        assert key not in str(refusal.value)
    assert not blobs


def test_what_cannot_be_copied_is_refused_with_the_reason(blobs):
    connection = sqlite3.connect(":memory:")
    for value, reason in [
        ([connection], "Connection"),
        ((n for n in [1]), "generator"),
        (sys.modules["__main__"], "whole"),
    ]:
        with pytest.raises(UsageError, match=f"Cannot share thing: .*{reason}"):
            offer_variable("thing", value).store(blobs)
    connection.close()
    assert not blobs


@pytest.mark.parametrize("name", ["my frame", "class", "", 1])
def test_a_variable_needs_a_python_name(name):
    with pytest.raises(UsageError, match="not a Python name"):
        offer_variable(name, 1)


def test_a_column_that_was_assigned_from_another_arrives_apart_from_it(blobs):
    frame = pd.DataFrame({"text": ["a", "b"], "kind": pd.Categorical(["a", "b"]), "count": pd.array([1, 2])})
    frame[["text 2", "kind 2", "count 2"]] = frame
    stream, buffers = unpack(blobs, offer_variable("frame", frame).store(blobs))
    copy = pickle.loads(stream, buffers=buffers)
    copy.loc[0, ["text 2", "kind 2", "count 2"]] = ["b", "b", 2]
    assert copy.iloc[0].tolist() == ["a", "a", 1, "b", "b", 2]


def test_methods_that_a_library_wrote_carry_nothing_of_the_notebook(notebook, blobs):
    cells = notebook("""
        import attrs, pandas

        @attrs.frozen
        class Settings:
            rate: int = attrs.field(default=1, validator=attrs.validators.ge(0))

        settings, rows = Settings(), list(pandas.DataFrame({"mass": [1]}).itertuples())
    """)
    offers = [offer_variable(name, cells[name]) for name in ("settings", "rows")]
    assert [offer.caption for offer in offers] == ["Settings; carries Settings.rate", "list, 1 item"]
    assert [offer.store(blobs)["summary"].splitlines()[1] for offer in offers] == [
        "Settings(rate=1)",
        "[Pandas(Index=0, mass=1)]",
    ]
