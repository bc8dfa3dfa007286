"""A view has two outputs, the saved one and the widget. Each front end must show one of them at a time."""

import os

import pytest
from playwright.sync_api import expect

from tests.browser.lab import CHROMIUM, jupyterlab

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("front ends")]

CELLS = [
    """%load_ext agentnb
import agentnb as nb

def send(to: str) -> str:
    return "sent"

script = nb.ScriptedModel([nb.ScriptedModel.call("send", to="Ada"), "It is on its way."])
mailer = nb.Agent(script, tools=[send], sandbox=False)""",
    "%%agent -a mailer --approve\nSend it.",
    "%agent timeline",
    "%agent context",
]


class Notebook7:
    cell = ".jp-Notebook .jp-Cell"

    def __init__(self, lab):
        self.lab = lab
        lab.start("seven", CELLS, app="notebooks")

    def run_all(self):
        self.lab.command("notebook:run-all-cells")

    def restart_kernel(self):
        self.lab.restart_kernel()

    def save_and_reload(self):
        self.lab.command("docmanager:save")
        self.lab.reload()


class Classic:
    cell = "#notebook .cell"

    def __init__(self, lab):
        self.page = lab.page
        lab.write("classic", CELLS)
        self.page.goto(lab.address("nbclassic/notebooks/classic.ipynb"))
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self.page.wait_for_function(
            "'jupyter.widget' in (window.Jupyter?.notebook?.kernel?.comm_manager.targets ?? {})"
        )
        self.page.wait_for_function("Jupyter.notebook.kernel.info_reply.status == 'ok'")

    def run_all(self):
        self.page.evaluate("Jupyter.notebook.execute_all_cells()")

    def restart_kernel(self):
        self.page.evaluate("Jupyter.notebook.restart_kernel({confirm: false}).then(() => {})")

    def save_and_reload(self):
        self.page.evaluate("Jupyter.notebook.save_notebook().then(() => {})")
        self.page.reload()
        self._wait_for_kernel()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with jupyterlab(tmp_path_factory.mktemp("front-ends")) as lab:
        yield lab
        assert lab.foreign_requests == []


@pytest.mark.parametrize("front_end", [Notebook7, Classic])
def test_each_view_shows_once(lab, front_end):
    notebook = front_end(lab)
    notebook.run_all()
    run, *panels = (lab.page.locator(notebook.cell).nth(index) for index in (1, 2, 3))

    def expect_only(form):
        for panel in panels:
            expect(panel.locator(form)).to_be_visible()
            expect(panel.locator(".anb:visible")).to_have_count(1)

    expect_only(".anb-widget")
    cells = lab.page.locator(notebook.cell).count()
    expect(run.get_by_role("button", name="Approve send")).to_be_visible()
    expect(run.locator(".callout:visible")).to_have_count(1)
    run.get_by_label("Reason for denying").press_sequentially("add")  # the notebook's shortcuts to add and delete cells
    expect(run.get_by_label("Reason for denying")).to_have_value("add")
    expect(lab.page.locator(notebook.cell)).to_have_count(cells)

    notebook.save_and_reload()
    expect_only(".anb-widget")
    expect(run.locator(".anb-whole")).to_be_visible()
    expect(run.locator(".anb-paused:visible")).to_have_count(1)
    expect(run.locator(".callout:visible")).to_have_count(1)
    run.get_by_role("button", name="Approve send").click()
    expect(run.locator(".answer:visible")).to_have_text(["It is on its way."])

    notebook.restart_kernel()
    expect_only(".anb-saved")

    notebook.save_and_reload()
    expect_only(".anb-saved")
    for panel in panels:
        assert "widget" not in panel.inner_text().lower()  # as in "Error displaying widget"


def test_a_widget_hides_its_saved_view_whatever_the_outputs_are_wrapped_in(lab):
    """VS Code and Colab have none of Jupyter's classes."""
    lab.start("bare", [*CELLS[:1], "%agent context"], app="notebooks")
    lab.command("notebook:run-all-cells")
    expect(lab.page.locator(".anb-widget")).to_be_visible()
    lab.page.locator(".jp-OutputArea-child").evaluate_all("all => all.forEach((output) => (output.className = ''))")
    expect(lab.page.locator(".anb-saved")).to_have_count(1)
    expect(lab.page.locator(".anb:visible")).to_have_count(1)
