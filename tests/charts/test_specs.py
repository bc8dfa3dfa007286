import base64
import copy
import io
import json
import os
import random

import pytest
from PIL import Image

from agentnb.charts import chart as charts
from agentnb.charts import plotly_outline, vegalite_outline
from agentnb.charts.chart import chart_of, rebuilt, summary
from agentnb.charts.refusals import NotAllowed
from agentnb.sandbox.worker.charts import chart_json
from agentnb.views.charts import chart_bundle
from tests.charts.gallery import REFUSED, SKETCHED, UNSKETCHED, made, namespace

PLOTLY, VEGA_LITE = (library.mime_type for library in charts.LIBRARIES.values())


def outline_of(expression):
    kind, text = chart_json(made(expression))
    return (plotly_outline if kind == "Plotly" else vegalite_outline).outline(json.loads(text))


@pytest.mark.parametrize("name", SKETCHED | UNSKETCHED)
def test_an_everyday_chart_passes_as_it_is(name):
    kind, text = chart_json(made((SKETCHED | UNSKETCHED)[name]))
    chart, original = chart_of(kind, text), json.loads(text.replace('\\"Mean\\"', "”Mean”"))
    assert "refusal" not in chart and chart["description"] and chart["table"]["rows"]
    spec = chart_bundle(chart)[PLOTLY if kind == "Plotly" else VEGA_LITE]
    assert rebuilt(kind, chart["spec"]) == json.loads(chart["spec"]), "rebuilding it again changes nothing"
    if kind == "Plotly":  # a template loses its defaults for maps
        assert spec["layout"].pop("template")["layout"].items() >= {
            ("paper_bgcolor", original["layout"].pop("template")["layout"]["paper_bgcolor"])
        }
        del spec["config"]
    original.pop("$schema", None)
    assert spec == original
    assert ("image" in chart) == (name in SKETCHED)
    if "image" in chart:
        picture = Image.open(io.BytesIO(base64.b64decode(chart["image"]["data"])))
        assert picture.convert("HSV").getchannel("S").getextrema()[1] > 100, "something is drawn in colour"


@pytest.mark.parametrize("name", REFUSED)
def test_a_chart_that_could_act_is_refused_with_the_reason(name):
    word, expression = REFUSED[name]
    with pytest.raises(NotAllowed, match=word):
        rebuilt(*chart_json(made(expression)))


def test_a_refused_chart_is_a_sketch_or_its_data():
    linked, mapped = (chart_bundle(chart_of(*chart_json(made(REFUSED[name][1])))) for name in ("link", "tiles"))
    assert set(linked) == {"image/png", "text/plain"} and "only as a sketch: it has links" in linked["text/plain"]
    assert mapped["text/plain"].splitlines()[1:] == ["lat  lon", "  1    2"] and len(mapped) == 1
    assert "only as its data: it needs a map" in mapped["text/plain"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("<b>a</b><br>p < 0.05, <5", "<b>a</b><br>p < 0.05, <5"),
        ("<NA> <img src=x>", "&lt;NA> &lt;img src=x>"),
        ("<%{text}>", "&lt;%{text}>"),
        ('<span style="%{text}">', '&lt;span style="%{text}">'),
    ],
)
def test_only_plain_tags_stay_tags_in_plotly(given, kept):
    assert rebuilt("Plotly", json.dumps({"data": [{"hovertemplate": given}]}))["data"] == [{"hovertemplate": kept}]


def test_what_sets_up_the_front_end_is_dropped():
    address = "http://127.0.0.1:9"
    figure = {"config": {"topojsonURL": address}, "layout": {"template": {"layout": {"images": [{"source": address}]}}}}
    spec = {"$schema": address, "usermeta": {"embedOptions": {"patch": address}}, "mark": "bar"}
    assert rebuilt("Plotly", json.dumps(figure)) == {"data": [], "layout": {"template": {"layout": {}}}}
    assert rebuilt("Altair", json.dumps(spec)) == {"mark": "bar"}


def test_the_model_is_told_the_kind_the_axes_and_the_series():
    chart = chart_of(*chart_json(made("px.bar(x=[*'aba'], y=[1, 2.5, 4], color=[*'ppq'], title='<b>Sales</b>')")))
    assert summary(chart) == (
        "Plotly chart “Sales”: bar; x: x (a, b); y: y (1 to 4); 2 series: p (2 points), q (1 point)."
    )
    assert outline_of(UNSKETCHED["filtered"]).description().endswith("90 points before its own transforms")


@pytest.mark.parametrize("function", ["mean", "sum", "median", "min", "max"])
def test_altairs_aggregates_equal_those_of_pandas_through_plotly(function):
    ours = outline_of(f"base.mark_bar().encode(x='kind', y='{function}(mass)', color='sex')")
    theirs = outline_of(f"px.bar(df.groupby(['sex', 'kind']).mass.{function}().reset_index(), 'kind', 'mass', 'sex')")
    assert [(s.name, s.data.values.tolist()) for s in ours.series] == [
        (s.name, s.data.values.tolist()) for s in theirs.series
    ]


def test_a_large_chart_is_only_sketched(monkeypatch):
    monkeypatch.setattr(charts, "MAX_SPEC", 20_000)
    chart = chart_of(*chart_json(namespace()["px"].line(y=list(range(9000)))))
    assert "spec" not in chart and "image" in chart and "the limit is 20 kB" in summary(chart)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield value, key
        if isinstance(item, dict | list) and key not in ("template", "datasets"):
            yield from places(item)


def test_a_damaged_spec_is_refused_or_holds_no_address(monkeypatch):
    monkeypatch.setattr("agentnb.charts.sketch.sketch", lambda *_: None)
    address = "http://127.0.0.1:9"
    acting = [{"url": address}, {"signal": address}, {"expr": address}, f"url({address})", f"<a href='{address}'>"]
    odd = [None, [], {}, [[1]], 1e400, -1, "\ud800", True, [{"a": 1}]]
    specs = [chart_json(made(SKETCHED[name])) for name in ("subplots", "heatmap", "layered", "selected")]
    specs = [(kind, json.loads(text)) for kind, text in specs]
    for seed in range(int(os.environ.get("CHART_SEEDS", 150))):
        choose = random.Random(seed).choice
        kind, spec = copy.deepcopy(choose(specs))
        owner, key = choose(list(places(spec)))
        owner[key] = choose([*(acting if kind == "Plotly" else acting[:-1]), *odd])
        bundle = chart_bundle(chart_of(kind, json.dumps(spec)))
        json.dumps(bundle, allow_nan=False, ensure_ascii=False).encode()
        assert address not in json.dumps(bundle.get(PLOTLY) or bundle.get(VEGA_LITE)), seed
