import agentnb as nb
from tests.charts.gallery import made


def test_a_tool_returns_charts_and_stylers_alone_or_inside_its_result(session):
    figure, chart, styler = map(made, ["px.bar(y=[1], title='One')", "points", "df.head(2).style.format('{}!')"])
    tools = [nb.tool(lambda: figure, name="one"), nb.tool(lambda: {"plot": chart, "more": [styler]}, name="many")]
    turns = [*map(nb.ScriptedModel.call, ["one", "many"]), "Done."]
    session.run("Draw.", nb.Agent(nb.ScriptedModel(turns), tools=tools, sandbox=False))
    one, many = session[4].body, session[8].body
    assert one.output.startswith("[Plotly chart “One”: bar") and "spec" in one.charts[0]
    assert "Altair chart: point" in many.output and "spec" in many.charts[0] and many.tables[0]["rows"][0][2] == "f!"
