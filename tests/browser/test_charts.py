"""Charts in JupyterLab, beside a server that must get no request. CHARTS=all draws the whole gallery."""

import os

import nbformat
import pytest
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

from tests.browser.lab import CHROMIUM, jupyterlab
from tests.browser.test_lab import trap  # noqa: F401
from tests.charts.gallery import REFUSED, SET_UP, SKETCHED, UNSKETCHED
from tests.sandbox.helpers import eventually

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("browser")]

EVERYDAY = SKETCHED | UNSKETCHED
ALL = os.environ.get("CHARTS") == "all"
DRAWN = [*EVERYDAY] if ALL else ["scatter", "interactive"]
ACTING = [*REFUSED] if ALL else ["logo", "choropleth", "remote data", "image mark", "thumbnail"]


def cell(name, expressions, url):
    code = "\n".join([SET_UP, f"URL = {url!r}", *(f"({expression}).show()" for expression in expressions)])
    turns = f"[nb.ScriptedModel.call('python', code={code!r}), 'Drawn.']"
    return f"{name} = nb.ScriptedModel({turns})\n%agent ask -m {name} Go"


def expect_drawn(output, names):
    plotly = sum("px." in EVERYDAY[name] or "go." in EVERYDAY[name] or name == "subplots" for name in names)
    expect(output.locator(".jp-RenderedPlotly .plot-container")).to_have_count(plotly)
    expect(output.locator(".vega-embed :is(canvas, svg.marks)")).to_have_count(len(names) - plotly)


def test_charts_are_interactive_live_and_reopened_and_load_nothing(tmp_path, trap):  # noqa: F811
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    url, asked = trap
    with jupyterlab(tmp_path) as lab:
        lab.start()
        lab.run("%load_ext agentnb\nimport agentnb as nb")
        for start in range(0, len(ACTING), 15):
            names = ACTING[start : start + 15]
            refused = lab.run(cell(f"acting{start}", [REFUSED[name][1] for name in names], url))
            expect(refused.locator("figure.chart figcaption b")).to_have_count(len(names))
        batches = [DRAWN[start : start + 15] for start in range(0, len(DRAWN), 15)]
        for number, names in enumerate(batches):
            output = lab.run(cell(f"drawn{number}", [EVERYDAY[name] for name in names], url))
            expect_drawn(output, names)
            if "scatter" in names:
                output.locator(".scatterlayer .point").first.hover(force=True)
                expect(output.locator(".hovertext")).to_contain_text("kind=<5 kg")
        lab.write("reopened", lab.saved().cells)
        notebook = nbformat.read(tmp_path / "reopened.ipynb", 4)
        NotebookNotary(data_dir=str(tmp_path / ".jupyter" / "jupyter_data_dir")).sign(notebook)

        # A figure that was refused does reach the server when the user's own cell shows it.
        lab.run(f"{SET_UP}\nURL = '{url}/control'\n{REFUSED['logo'][1]}")
        eventually(lambda: lab.page.wait_for_timeout(50) or asked)

        reopened = lab.open("reopened")  # with no kernel
        expect(reopened.locator(".vega-embed :is(canvas, svg.marks)").first).to_be_visible()
        # Plotly's extension shows the picture that it saved until the pointer touches it.
        reopened.locator(".jp-RenderedPlotly").first.hover()
        expect(reopened.locator(".jp-RenderedPlotly .plot-container").first).to_be_visible()
        assert set(asked) == {"/control/logo.png"} and lab.foreign_requests == []
