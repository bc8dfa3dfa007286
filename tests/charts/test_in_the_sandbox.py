import pandas as pd
import pytest

from agentnb.tools.charts import chart_result
from tests.charts.gallery import SET_UP, made
from tests.sandbox.helpers import run

STYLED = """pd.DataFrame({'share': [0.256, 0.5], 'note': ['<b>', None], 'id': [1, 2]}, pd.Index(['a', 'b'], name='k'))
    .style.format({'share': '{:.1%}'}, na_rep='-').hide(['id'], axis=1).highlight_max('share').set_caption('Shares')"""


@pytest.fixture(scope="module", autouse=True)
def with_libraries(box):
    run(box, SET_UP + "from IPython.display import *")


@pytest.mark.parametrize("ending", ["c.show()", "c", "display(c)", "c.show(); c"])
@pytest.mark.parametrize("expression", ["px.pie(df, 'kind', title='Birds')", "points.properties(title='Birds')"])
def test_a_chart_comes_back_once_and_as_a_function_tool_gives_it(box, expression, ending):
    done = box.execute("python", f"print('before', end=''); c = {expression}\n{ending}")
    (chart,), returned = done.charts, chart_result(made(expression))
    assert done.error is None and chart["title"] == "Birds" and "spec" in chart
    assert done.output == f"before\n{returned.output}" and chart["spec"] == returned.charts[0]["spec"]


def test_a_chart_is_kept_when_its_call_fails_and_a_wrong_one_is_an_error(box):
    done = box.execute("python", "points.show(); 1 / 0")
    assert "ZeroDivisionError" in done.error and len(done.charts) == 1
    done = box.execute("python", "base.mark_bar().encode(x='absent')")
    assert "absent" in done.error and not done.charts


def test_altair_takes_more_than_its_own_5000_rows_up_to_a_limit(box):
    code = "alt.Chart(pd.DataFrame({{'a': range({})}})).mark_tick().encode(x='a')"
    assert "6,000 points" in run(box, code.format(6000))
    assert "Not shown: it has over 100,000 rows" in run(box, code.format(100_001))


def test_a_styler_is_a_table_of_its_formatted_values(box):
    done = box.execute("python", f"({STYLED})")
    rows = [["a", "25.6%", "<b>"], ["b", "50.0%", "-"]]
    assert done.tables == [{"columns": ["k", "share", "note"], "rows": rows, "shape": [2, 2], "caption": "Shares"}]
    assert "25.6%" in done.output and done.output.strip() == chart_result(made(STYLED)).output and not done.charts


@pytest.mark.parametrize(
    ("styler", "columns", "first", "rows"),
    [
        (pd.DataFrame({"a": range(500)}).style.hide(), ["a"], ["0"], 20),
        (pd.DataFrame({"a": range(50)}).style.hide(range(25)), ["", "a"], ["25", "25"], 20),
        (pd.DataFrame({"a": [1]}).style.hide(axis=1), ["", ""], ["0", "1"], 1),
        (pd.DataFrame({("a", "x"): {("p", 1): 2}}).style, ["", "a, x"], ["p, 1", "2"], 1),
        (pd.DataFrame({"a": [1]}).style.concat(pd.DataFrame({"a": [9]}).style), ["", "a"], ["0", "1"], 2),
        (pd.DataFrame([range(40)]).style, ["", *map(str, range(30))], ["0", *map(str, range(30))], 1),
    ],
)
def test_stylers_of_other_shapes(styler, columns, first, rows):
    (table,) = chart_result(styler).tables
    assert (table["columns"], table["rows"][0], len(table["rows"])) == (columns, first, rows)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("HTML('<b>a</b>')", "HTML"),
        ("display(SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>'))", "SVG"),
        ("Math('x^2')", "LaTeX"),
        ("Javascript('1')", "JavaScript"),
        ("import ipywidgets; ipywidgets.IntSlider()", "Widget"),
        ("display({'application/vnd.bokehjs_exec.v0+json': '', 'application/javascript': ''}, raw=True)", "Bokeh"),
        ("display({'audio/wav': ''}, raw=True)", "audio/wav"),
    ],
)
def test_what_cannot_be_shown_says_so(box, source, kind):
    done = box.execute("python", source)
    assert [chart["kind"] for chart in done.charts] == [kind] and f"[{kind} output. Not shown: " in done.output


@pytest.mark.parametrize(
    "source", ["df.mass", "df", "class A:\n    def _repr_html_(self): 1 / 0\nA()", "Markdown('a')", "{'a': 1}"]
)
def test_what_is_shown_needs_no_word(box, source):
    done = box.execute("python", source)
    assert done.error is None and done.output and not done.charts


@pytest.mark.parametrize("module", ["tqdm", "tqdm.auto", "tqdm.notebook"])
def test_nested_progress_bars_leave_the_outer_ones_last_line(box, module):
    code = f"""
        from {module} import tqdm
        for i in tqdm(range(30), 'outer', mininterval=0):
            for j in tqdm(range(3), 'inner', mininterval=0, leave=False): pass
        """
    (line,) = run(box, code).splitlines()
    assert line.startswith("outer: 100%") and "30/30" in line


def test_what_a_loop_prints_between_redraws_stays(box):
    code = "from tqdm import tqdm\nfor i in tqdm(range(4), mininterval=0): {}('row', i)"
    for say in "print", "(lambda *words: tqdm.write('%s %s' % words))":
        *rows, bar = run(box, code.format(say)).splitlines()
        assert rows == [f"row {i}" for i in range(4)] and "4/4" in bar


def test_bash_and_updated_displays_collapse_too(box):
    assert run(box, r"for i in $(seq 100); do printf '\rcopying %d%%' $i; done", "bash") == "copying 100%"
    assert run(box, "shown = display(0, display_id=True)\nfor i in range(9): shown.update(i)") == "8"
