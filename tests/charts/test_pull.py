import altair as alt
import plotly.graph_objects as go
import pytest

from agentnb.errors import SandboxError
from tests.charts.gallery import REFUSED, SET_UP, SKETCHED, made
from tests.sandbox.helpers import run


@pytest.fixture(scope="module", autouse=True)
def with_libraries(box):
    run(box, SET_UP + "URL = 'http://127.0.0.1:9'")


def pulled(box, expression):
    run(box, f"made = ({expression})")
    return box.pull("made")


def test_a_figure_comes_out_as_a_figure(box):
    figure, original = pulled(box, SKETCHED["line"]), made(SKETCHED["line"])
    assert isinstance(figure, go.Figure) and figure.layout.shapes == original.layout.shapes
    assert list(figure.data[0].y[:2]) == list(original.data[0].y[:2]) and figure.data[1].name == original.data[1].name


@pytest.mark.parametrize("name", ["interactive", "layered", "faceted"])
def test_a_chart_comes_out_as_a_chart(box, name):
    chart, original = pulled(box, SKETCHED[name]), made(SKETCHED[name])
    assert isinstance(chart, alt.TopLevelMixin) and type(chart) is type(original)
    ours, theirs = chart.properties(title="More").to_dict(), original.to_dict()
    assert ours["datasets"] == theirs["datasets"] and ours.keys() - {"title"} == theirs.keys()


def test_a_chart_that_could_act_does_not_come_out(box):
    with pytest.raises(SandboxError, match="Cannot pull made: it has links"):
        pulled(box, REFUSED["link"][1])


def test_a_styler_comes_out_with_its_formats_and_no_html(box):
    table = "pd.DataFrame({'<i>': [0.25, 0.5], 'b': ['<i>', 'x']}, pd.Index(['<i>', 'y'], name='<i>'))"
    styler = pulled(box, f"{table}.style.format({{'<i>': '{{:.0%}}'}}).set_caption('<i>')")
    assert styler.data.equals(made(table)) and ">25%<" in styler.to_html()
    assert "<i>" not in styler.to_html() and styler.to_html().count("&lt;i&gt;") == 5
