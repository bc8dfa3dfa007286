"""Each value that must stay behind holds the word "planted"."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import agentnb as nb
from agentnb.sharing import offer_variable, offer_variables
from tests.helpers import every_byte, results
from tests.sharing.test_variables import unpack
from tests.standin import call

SETTINGS = '''
"""The planted docstring."""
import dataclasses, threading
from os import environ

RATE, LIMIT, PASSWORD, lock = 3, 1, "planted-password", threading.Lock()

class Defaults:
    RATE, TOKEN = 3, "planted-token"

@dataclasses.dataclass(slots=True)
class Database:
    port: int
    password: str

database = Database(3, "planted-login")

def scaled(x):
    return x * RATE + len(environ.get("SHOP_NOTE", ""))

def count_above(frame):
    return len(frame.query("n > @LIMIT"))
'''


@pytest.fixture
def project(tmp_path, monkeypatch):
    (package := tmp_path / "project" / "shop").mkdir(parents=True)
    (package / "__init__.py").write_text("from shop import settings\nOWNER = 'planted-owner'")
    (package / "settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("SHOP_NOTE", "planted-variable")
    yield
    for name in ("shop", "shop.settings"):
        sys.modules.pop(name, None)


def evaluated_elsewhere(blobs, share, expression):
    script = f"import pickle, sys; f = pickle.load(sys.stdin.buffer); print({expression})"
    command = [sys.executable, "-I", "-c", script]
    done = subprocess.run(command, input=unpack(blobs, share)[0], capture_output=True, env={})
    return (done.stdout or done.stderr).decode().splitlines()[-1]


@pytest.mark.parametrize(
    ("cell", "caption"),
    [
        ("f = lambda: settings.RATE", "function; carries settings.RATE"),
        ("f = lambda: [shop.settings.RATE for _ in 'x'][0]", "function; carries shop.settings.RATE"),
        ("f = (lambda s: lambda: s.RATE)(settings)", "function; carries s.RATE"),
        ("f = lambda: settings.scaled(1)", "function; leaves behind os.environ; carries RATE, settings.scaled"),
        ("f = lambda: settings.Defaults.RATE", "function; carries settings.Defaults.RATE"),
        ("f = lambda: settings.database.port", "function; carries settings.database.port"),
        ("f = lambda: getattr(settings, 'RATE')", "function; carries shop.settings.RATE"),
        ("f = lambda s=settings: s.RATE", "function; carries shop.settings.RATE"),
        ("from os import environ\nf = lambda: int(environ.get('SHOP_NOTE', 3))", "function; leaves behind os.environ"),
        (
            """
            @dataclasses.dataclass
            class Till:
                config: object
                env: object
                def __call__(self, env=os.environ):
                    return self.config.RATE
            f = Till(settings, os.environ)
            """,
            "Till; leaves behind os.environ; carries shop.settings.RATE",
        ),
    ],
    ids=lambda value: value[:40].strip(),
)
def test_code_takes_only_the_names_that_it_uses(project, notebook, blobs, cell, caption):
    cells = notebook("import dataclasses, os, shop\nfrom shop import settings", cell)
    offer = offer_variable("f", cells["f"])
    share = offer.store(blobs)
    assert offer.caption == caption
    assert b"planted" not in blobs.join(blobs) + share["summary"].encode()
    assert "environ(" not in share["summary"]
    assert evaluated_elsewhere(blobs, share, "f()") == "3"
    cells["settings"].RATE = cells["settings"].Defaults.RATE = cells["settings"].database.port = 4
    assert offer.fingerprint is not None
    assert (offer_variable("f", cells["f"]).fingerprint == offer.fingerprint) == ("carries" not in caption)


def test_what_is_needed_whole_is_one_object_and_is_listed(project, notebook, blobs):
    cells = notebook("""
        from shop import settings
        def move():
            settings.database.port += 1
        def f():
            move()
            return settings.database.port
    """)
    offer = offer_variable("f", cells["f"])
    listed = "Database.password, Database.port, settings.database, settings.database.port, move"
    assert offer.caption == f"function; carries {listed}"
    assert evaluated_elsewhere(blobs, offer.store(blobs), "f()") == "4"


def test_a_computed_name_is_never_silently_missing(project, notebook, blobs):
    cells = notebook(
        "from shop import settings\nf = lambda name: getattr(settings, name, 0)\ng = lambda: vars(settings)"
    )
    share = offer_variable("f", cells["f"]).store(blobs)
    assert evaluated_elsewhere(blobs, share, "f('RATE')").startswith("RuntimeError: shop.settings.RATE is not here")
    assert evaluated_elsewhere(blobs, share, "f('ABSENT')") == "0"
    with pytest.raises(nb.UsageError, match=r"all of the module shop\.settings"):
        offer_variable("g", cells["g"]).store(blobs)

    del cells["settings"].lock
    function, module = offer_variables({"f": cells["f"], "settings": cells["settings"]})
    assert evaluated_elsewhere(blobs, function.store(blobs), "f('RATE')") == "3"
    assert "shop.settings.PASSWORD" in module.caption and "shop.settings.PASSWORD" in function.caption
    assert b"planted-variable" not in blobs.join(blobs)


def test_a_name_in_a_query_goes_along(project, notebook, blobs):
    offer = offer_variable("f", notebook("from shop.settings import count_above")["count_above"])
    assert offer.caption == "function; carries LIMIT"
    assert evaluated_elsewhere(blobs, offer.store(blobs), "f(__import__('pandas').DataFrame({'n': [1, 2]}))") == "1"


def test_the_environment_is_refused_by_name():
    with pytest.raises(nb.UsageError, match="whole environment"):
        offer_variable("environ", os.environ)


NAMES = ["planted name of one who declined", "Zoë, who agreed to take part", "planted too", "Ann", None]
AGREED = [False, True, False, True, True]
NUMBER = int.from_bytes(b"planted.", "little")


def people():
    frame = pd.DataFrame({"name": pd.Categorical(NAMES), "text": NAMES, "n": range(5)})
    return frame.assign(coded=pd.arrays.ArrowExtensionArray(pa.array(NAMES).dictionary_encode()))


def arrived(blobs, offer):
    share = offer.store(blobs)
    assert b"planted" not in blobs.join(blobs) + share["summary"].encode()
    assert share["summary"].startswith(offer.caption)
    stream, buffers = unpack(blobs, share)
    return pickle.loads(stream, buffers=buffers)


@pytest.mark.parametrize(
    ("make", "places"),
    [
        (lambda: people()[AGREED], ["'name'", "'coded'"]),
        (lambda: people().name[AGREED], ["'name'"]),
        (lambda: people().set_index("name")[AGREED].n, ["'name'"]),
        (lambda: people().set_index(["name", "text"])[AGREED].n, ["'name'", "'text'"]),
        (lambda: pd.DataFrame([range(5)], columns=[NAMES, ["n"] * 5]).loc[:, AGREED], ["level 0 of the columns"]),
    ],
)
def test_a_filtered_frame_leaves_the_other_rows_labels_behind(blobs, make, places):
    table = make()
    offer = offer_variable("agreed", table)
    copy = arrived(blobs, offer)
    assert offer.caption.endswith("; leaves behind " + ", ".join(f"2 unused labels of {place}" for place in places))
    assert copy.to_csv() == table.to_csv()
    assert str(copy.dtypes) == str(table.dtypes)
    assert offer_variable("agreed", table).fingerprint == offer.fingerprint == offer_variable("a", make()).fingerprint


def test_a_table_inside_another_value_does_too(blobs):
    frame = people()[AGREED]
    value = {"labels": frame.name.array, "index": pd.Index(frame.name), "groups": frame.groupby("n"), "all": [frame]}
    assert list(arrived(blobs, offer_variable("value", value))["labels"].categories) == ["Ann", NAMES[1]]


def test_labels_that_another_shared_column_uses_stay_and_ordered_ones_go_whole(blobs):
    teams = pd.CategoricalDtype(["a", "b", "c", "planted"])
    games = pd.DataFrame({"home": ["a", "c", "planted"], "away": ["b", "c", "a"]}, dtype=teams)
    games["size"] = pd.Categorical(["s", "s", "l"], ["s", "m", "l"], ordered=True)
    offers = offer_variables({"first": games[:1], "second": games[1:2]})
    first, second = (arrived(blobs, offer) for offer in offers)
    assert offers[0].caption == (
        "DataFrame, 1 × 3; leaves behind 1 unused label of 'home', 1 unused label of 'away'; "
        "carries all 3 ordered labels of 'size'"
    )
    both = pd.concat([first, second])
    assert (list(both.home == both.away), list(both.home.cat.categories)) == ([False, True], ["a", "b", "c"])
    assert both["size"].dtype == games["size"].dtype


def arrow_columns():
    text, coded, lists = pa.string_view(), pa.dictionary(pa.int8(), pa.string()), [[name] for name in NAMES]
    columns = [pa.array(NAMES, kind) for kind in (text, coded)]
    if hasattr(pa, "json_"):  # new in pyarrow 19
        columns.append(pa.array(NAMES, pa.json_(text)))
    for item in (text, coded):
        columns += [pa.array(lists, kind) for kind in (pa.list_(item), pa.large_list(item), pa.list_(item, 1))]
        columns.append(pa.StructArray.from_arrays([pa.array(NAMES, item)], ["name"]))
    columns += [pa.array(lists, pa.list_view(pa.string())), pc.run_end_encode(pa.array(NAMES))]
    columns.append(pa.array([[("name", name)] for name in NAMES], pa.map_(pa.string(), text)))
    columns.append(pa.array([[(name, 1)] if name else None for name in NAMES], pa.map_(pa.string(), pa.int8())))
    columns.append(pa.UnionArray.from_dense(pa.array([0] * 5, "int8"), pa.array(range(5), "int32"), [pa.array(NAMES)]))
    columns += [pa.array([NUMBER] * 3 + [1, 2, NUMBER])[:5], pa.array(AGREED)]
    hidden = pa.array([True, False])
    masked = [pc.if_else(hidden, None, pa.array([NUMBER, 1]))]
    masked.append(pa.StructArray.from_arrays([pa.array(NAMES[:2])], ["name"], mask=hidden))
    return [column[3:] for column in columns] + masked


@pytest.mark.parametrize("column", arrow_columns(), ids=lambda column: str(column.type))
def test_arrow_brings_only_what_it_shows(blobs, column):
    table = pa.table({"name": column})
    copy = arrived(blobs, offer_variable("table", table))
    copy.validate(full=True)
    assert (copy.schema, copy.to_pylist()) == (table.schema, table.to_pylist())


def test_arrow_counts_a_columns_labels_across_its_chunks(blobs):
    coded = pa.array(NAMES).dictionary_encode()
    offer = offer_variable("table", pa.table({"name": pa.chunked_array([coded[1:2], coded[3:]])}))
    assert offer.caption == "Table, 3 × 1; leaves behind 2 unused labels of 'name'"
    assert arrived(blobs, offer)["name"].to_pylist() == [NAMES[1], "Ann", None]


def test_polars_brings_only_what_it_shows(blobs):
    frame = pl.DataFrame({"text": NAMES, "n": [NUMBER, 1, NUMBER, 2, 3], "agreed": AGREED}).with_columns(
        name=pl.col("text").cast(pl.Categorical),
        wide=pl.col("n").cast(pl.Int128),
        size=pl.lit("s", pl.Enum(["s", "l"])),
    )
    frame = frame.with_columns(both=pl.struct("name", "text"), many=pl.concat_list("name"))
    for table in (frame.filter("agreed"), frame[3:], frame.select(pl.when("agreed").then(pl.all()).name.keep())):
        offer = offer_variable("table", table)
        copy = arrived(blobs, offer)
        assert (copy.schema, copy.rows()) == (table.schema, table.rows())
        assert offer.caption.endswith("; carries all 2 ordered labels of 'size'")
    query = frame.lazy().filter("agreed")
    assert arrived(blobs, offer_variable("query", query)).collect().rows() == query.collect().rows()
    with pytest.raises(nb.UsageError, match="type Object"):
        offer_variable("objects", pl.DataFrame({"a": [object()]})).store(blobs)


@pytest.mark.parametrize("column", [pl.Series("a\0", [1]), pl.Series("a", [{"b\0": 1}])])
def test_a_polars_name_that_arrow_cannot_take_is_refused(blobs, column):
    with pytest.raises(nb.UsageError, match="NUL character"):
        offer_variable("table", column.to_frame()).store(blobs)


def test_a_polars_scan_goes_as_its_result(blobs, tmp_path, monkeypatch):
    (path := tmp_path / "planted.csv").write_bytes(text := b"name\nplanted\nkept\n")
    for source, name, rows in (path, "kept", [("kept",)]), (text, "kept", [("kept",)]), (path, "nobody", []):
        copy = arrived(blobs, offer_variable("query", pl.scan_csv(source).filter(name=name))).collect()
        assert (copy.columns, copy.rows()) == (["name"], rows)
    with pytest.raises(nb.UsageError, match=r"absent\.csv"):
        offer_variable("query", pl.scan_csv(tmp_path / "absent.csv")).store(blobs)
    monkeypatch.setattr("agentnb.sharing.trimming.LARGEST_RESULT", 1)
    with pytest.raises(nb.UsageError, match="its result is over"):
        offer_variable("query", pl.scan_csv(path)).store(blobs)


def test_masked_values_and_unselected_fields_stay_behind(blobs):
    masked = pd.Series([NUMBER, 1], dtype="Int64").where(pd.Series([False, True]))
    pd.testing.assert_series_equal(arrived(blobs, offer_variable("masked", masked)), masked)
    records = np.array([(1, b"planted")], [("n", "i4"), ("name", "S8")])[["n"]]
    assert arrived(blobs, offer_variable("records", records)).tolist() == [(1,)]


def test_nothing_else_reaches_the_log_its_exports_or_the_model(api, log, session, project, notebook, tmp_path):
    cells = notebook("from shop import settings\ndef price(n):\n    return settings.scaled(n) + settings.database.port")
    api.script(call("python", code="print(price(agreed.n.sum()), list(agreed.name.cat.categories))"), "Done.")
    run = session.run("Price them.", variables={"price": cells["price"], "agreed": people()[AGREED]})
    assert results(api.requests[-1]) == [f"27 {['Ann', NAMES[1]]}\n"]
    for told in (json.dumps(api.requests[0]), run._repr_mimebundle_()["text/plain"]):
        assert "2 unused labels of 'name'" in told and "RATE, settings.database.port, settings.scaled" in told
    everything = every_byte(log, tmp_path / "exports") + json.dumps(api.requests).encode()
    assert b"who agreed" in everything and b"planted" not in everything
