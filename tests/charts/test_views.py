import json
import re

import pytest
from nbconvert import HTMLExporter
from nbformat import v4

import agentnb as nb
from agentnb import events as ev
from agentnb.charts.chart import LIBRARIES
from agentnb.views.charts import chart_bundle
from agentnb.views.exhibits import Exhibits
from agentnb.views.report import Report
from tests.views.helpers import PNG, attack, words, write

PLOTLY = LIBRARIES["Plotly"].mime_type
IMAGE = {"media_type": "image/png", "data": PNG}
PLOT = {"images": [IMAGE]}
UNSHOWN = {"charts": [{"kind": "HTML", "refusal": "no"}]}
DRAWER = """
code = "import plotly.express as px; px.bar(x=['a', 'b'], y=[1, 2], title={!r})".format
drawer = nb.ScriptedModel([*(nb.ScriptedModel.call("python", code=code(t)) for t in ("Draft", "Sales")), "Drawn."])"""


def table(*cells):
    return {"tables": [{"columns": ["a"], "rows": [[cell] for cell in cells], "shape": [len(cells), 1]}]}


def chart(title, **more):
    spec = json.dumps({"data": [{"y": [1]}], "layout": {"title": {"text": title}}})
    return {"charts": [{"kind": "Plotly", "title": title, "spec": spec, "image": IMAGE} | more]}


def run_of(log, steps, answer="Done."):
    """A run whose calls showed these things. A list is the calls of one step."""
    session, bodies = log.session(), [ev.RunStarted("Look.")]
    for step, calls in enumerate(steps, 1):
        calls = calls if isinstance(calls, list) else [calls]
        uses = [{"type": "tool_use", "id": f"t{step}_{n}", "name": "draw", "input": {}} for n in range(len(calls))]
        bodies += [
            ev.StepStarted(step, "m", 1, 1),
            ev.StepCompleted(step, len(bodies), uses, "tool_use", None, 0, 1, 1),
        ]
        for slot, shown in enumerate(calls):
            head = (f"call_{step}_{slot}", step, slot, "draw")
            closing = ev.ToolFailed if "error" in shown else ev.ToolCompleted
            bodies += [ev.ToolStarted(*head, {}), closing(*head, output="", ms=1, **shown)]
    write(session, *bodies, ev.RunCompleted(answer, 1))
    return log.run("run_1")


@pytest.mark.parametrize(
    ("steps", "answer", "standing", "folded"),
    [
        ([table("1"), PLOT, PLOT], "", [3], "1 plot, 1 table"),
        ([PLOT, table("1"), table("2")], "", [1, 3], "1 table"),
        ([PLOT, [PLOT, PLOT]], "", [2, 2], "1 plot"),
        ([table("3,700.66", "5076.02"), table("7", "8"), PLOT], "From 3,701 g to 5076 g; 7 or 8.", [1, 3], "1 table"),
        ([chart("Sales"), chart("Sales"), chart("Costs"), chart("Staff")], "See **sales**.", [2, 4], "2 plots"),
        ([PLOT, PLOT | {"error": "Wrong."}], "", [1], "1 plot"),
        ([UNSHOWN, PLOT, UNSHOWN], "", [2, 3], "1 other output"),
        ([UNSHOWN, UNSHOWN], "", [1, 2], ""),
    ],
)
def test_scratch_work_folds_away_and_is_counted(log, steps, answer, standing, folded):
    run = run_of(log, steps, answer)
    exhibits = Exhibits(Report(run.trace()))
    assert [run.events[line.position].body.step for line in exhibits.standing] == standing
    assert exhibits.folded_count == folded
    html = run._repr_mimebundle_()["text/html"]
    fold = "".join(re.findall(r'<details class="scratch">.*?</details>', html, re.DOTALL))
    assert folded in words(fold) and html.count("<figure") - fold.count("<figure") == len(standing)
    assert html.count("<figure") == sum(len(step) if isinstance(step, list) else 1 for step in steps)


def test_past_the_views_room_it_says_where_the_rest_is(log):
    html = run_of(log, [PLOT] * 20)._repr_mimebundle_()["text/html"]
    assert "19 plots" in words(html) and "For what 7 earlier calls showed, see %agent timeline" in words(html)


def test_an_imported_chart_is_rebuilt_and_its_words_stay_text(log, tmp_path):
    bad = attack("http://127.0.0.1:9").replace("\ud800", "")
    spec = json.dumps({"layout": {"images": [{"source": "http://127.0.0.1:9"}]}})
    grid = table(bad)["tables"][0] | {"caption": bad}
    odd = {"charts": [{"kind": bad, "description": bad, "refusal": bad, "spec": "[", "table": grid}], "tables": [grid]}
    run_of(log, [[chart(bad, spec=spec), odd]])
    log.export(tmp_path / "out.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_(tmp_path / "out.duckdb")
        run = other.run("run_1")
        first, second = (chart_bundle(one) for event in run.events for one in getattr(event.body, "charts", ()))
        other.export(tmp_path / "out.html")
        for html in run._repr_mimebundle_()["text/html"], (tmp_path / "out.html").read_text():
            assert html.count("<figure") >= 3 and not re.search(r"<(script|iframe|svg onload|img src=')", html)
    assert set(first) == {"image/png", "text/plain"} and "from a URL" in first["text/plain"]
    assert set(second) == {"text/plain"} and "\x1b" not in second["text/plain"]


def test_an_import_refuses_a_chart_of_another_shape(log, tmp_path):
    run_of(log, [chart("Sales", image={"media_type": "image/svg+xml", "data": PNG})])
    log.export(tmp_path / "out.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other, pytest.raises(nb.UsageError, match="charts"):
        other.import_(tmp_path / "out.duckdb")


def test_the_answers_chart_is_an_output_of_its_cell_live_and_replayed(start_kernel):
    kernel = start_kernel()
    kernel.run(DRAWER)
    live, replayed = (kernel.run("%%agent -m drawer\nDraw.", cell="one") for _ in range(2))
    assert "replayed" in replayed.text and live.outputs[1:] == replayed.outputs[1:]
    view, shown = live.outputs
    assert shown[PLOTLY]["layout"]["title"]["text"] == "Sales" and "image/jpeg" in shown
    assert "bar; x: x (a, b); y: y (1 to 2)" in shown["text/plain"] and "[Plotly chart “Draft”]" in view["text/plain"]
    assert view["text/html"].count("<img") == 1 and "From earlier steps: 1 plot" in words(view["text/html"])
    cell = v4.new_code_cell(outputs=[v4.new_output("display_data", shown)])
    assert "data:image/jpeg" in HTMLExporter(template_name="basic").from_notebook_node(v4.new_notebook(cells=[cell]))[0]
