"""A snapshot stores what was newly computed."""

import numpy as np
import pandas as pd
import pytest

from agentnb.sandbox.share_manifest import ShareManifest
from tests.sandbox.growth import COLUMNS, WORK, Meter, numbered
from tests.sandbox.helpers import needs_pandas_3, variable

ROWS = 200_000
COLUMN = 8 * ROWS


@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=needs_pandas_3 if name == "pandas" else ()) for name in WORK]
)
def test_a_call_stores_its_new_column_and_no_view_or_copy(start, blobs, library):
    work, meter = WORK[library], Meter(start(), blobs)
    assert meter.added_by(f"ROWS = {ROWS}{COLUMNS}{work.table}") < 15 * COLUMN
    for number in 2, 3:
        for source in work.computing:
            assert meter.added_by(numbered(source, number)) < 1.5 * COLUMN, source
        for source in work.free:
            assert meter.added_by(numbered(source, number)) < 0.2 * COLUMN, source
        if number == 2:
            meter.box = start(snapshot=meter.snapshot.digest)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("df = pd.DataFrame(columns())", "df = df.iloc[1:]"),
        ("df = pd.DataFrame(columns())", "df = df.iloc[ROWS // 2 : -ROWS // 4]"),
        ("df = pl.DataFrame(columns())", "df = df.slice(1)"),
        ("df = pl.DataFrame(columns()).lazy()", "df = df.filter(pl.col('a') > 0)"),
        ("df = pd.DataFrame({n: columns()['text'] for n in range(4)}, dtype=object)", "df = df.iloc[1:]"),
        ("df = [rng.random(1000) for _ in range(2000)]", "df.insert(0, rng.random(7))"),
    ],
)
def test_what_a_name_no_longer_holds_whole_is_not_stored_again(start, blobs, first, then):
    meter = Meter(start(), blobs)
    whole = meter.added_by(f"ROWS = {ROWS}{COLUMNS}{first}")
    assert meter.added_by(then) < whole / 10
    meter.box = start(snapshot=meter.snapshot.digest)
    assert meter.added_by(then) < whole / 10


@needs_pandas_3
def test_a_shared_frame_is_not_stored_again(start, blobs):
    meter = Meter(start(), blobs)
    shared = variable(blobs, "df", pd.DataFrame(np.random.default_rng(0).random((ROWS, 8))))
    meter.box.receive([shared])
    meter.seen |= ShareManifest.load(blobs, shared["parcel"]).chunks()
    assert meter.added_by("copy, rest = df.copy(), df.iloc[1:]") < 0.1 * COLUMN


def test_a_small_view_outlives_a_base_that_is_too_large(start):
    box = start(max_variable=10**6)
    box.execute("python", "import numpy as np; huge = np.arange(10**6); few = huge[:3]")
    snapshot = box.snapshot()
    assert list(snapshot.lost) == ["huge"]
    assert start(snapshot=snapshot.digest).pull("few").tolist() == [0, 1, 2]
