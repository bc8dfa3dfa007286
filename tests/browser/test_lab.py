"""One server, one page and one kernel for all, as they are slow to start. Each test works in a session of its own."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest
from nbconvert import HTMLExporter
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

import agentnb as nb
from tests.browser.lab import CHROMIUM, jupyterlab
from tests.views.helpers import call, echo, scripted, words, write_attacks, write_steps

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("browser")]

SET_UP = """%load_ext agentnb
import agentnb as nb

def send(to: str) -> str:
    "Send the report."
    return "sent"

mailer = nb.Agent(nb.ScriptedModel([nb.ScriptedModel.call("send", to="Ada"), "It is on its way."]), tools=[send],
                  sandbox=False)"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start()
        lab.run(SET_UP)
        yield lab
        assert lab.foreign_requests == []


@pytest.fixture
def log(lab):
    with nb.Log(lab.folder / ".agentnb" / "log.duckdb") as log:
        yield log


@pytest.fixture
def trap():
    """A server that nothing should ask for anything."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_scrub_rewind_fork_and_switch(lab, log):
    write_steps(log.session("birds"), 3)
    lab.run("%agent use birds")
    output = lab.run("%agent timeline")
    timeline = output.locator(".anb-widget")
    timeline.locator("tr[data-value='7']").click()
    expect(timeline.locator(".detail")).to_contain_text("2 birds.")
    expect(output.locator("style + .anb")).to_be_hidden()
    lab.page.keyboard.press("ArrowDown")
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("Step 3")
    timeline.get_by_role("button", name="Rewind here").click()
    expect(lab.output(-1)).to_contain_text("Rewound birds")
    expect(output.locator("style + .anb")).to_contain_text("9 events")
    assert (len(log["birds"]), len(log["birds~1"])) == (9, 14)

    timeline.locator("tr[data-value='5']").click()
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("Step 2")
    timeline.get_by_label("The fork's name").fill("idea")
    timeline.get_by_role("button", name="Fork here").click()
    expect(lab.output(-1)).to_contain_text("Now in idea")
    assert log["idea"][:] == log["birds"][:5]

    tree = lab.widget("%agent tree")
    tree.get_by_role("button", name="birds", exact=True).click()
    expect(lab.output(-1)).to_contain_text("Now in the session birds")
    assert lab.sources()[-4:] == ["%agent rewind 9", "%agent fork idea --at 5", "%agent tree", "%agent use birds"]
    expect(lab.run("%agent")).to_contain_text("Session birds: 9 events")


def test_the_timeline_follows_another_process_plays_and_searches(lab, log):
    session = log.session("elsewhere")
    timeline = lab.widget("%agent timeline -s elsewhere")
    timeline.scroll_into_view_if_needed()

    def look(request):
        expect(timeline.locator(".head")).to_contain_text("running")
        return "Seen."

    session.run("Go", scripted(call("echo", text="needle"), look, tools=[echo]))
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("Answer")
    timeline.get_by_label("Position").fill("4")
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("needle")
    timeline.get_by_role("button", name="Play").click()
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("Answer")
    timeline.get_by_label("Search").press_sequentially("needle")
    expect(timeline.locator("tbody tr")).to_have_count(1)


def test_drag_apply_and_slice(lab, log):
    write_steps(session := log.session("context"), 3, "run_context")
    editor = lab.widget("%agent context -s context")
    editor.locator("[data-item='2'] .gist").drag_to(editor.locator("[data-item='8'] .gist"))
    expect(editor).to_contain_text("holds 3 of 7 items")
    assert len(session) == 14
    editor.get_by_role("button", name="Apply").click()
    expect(lab.output(-1)).to_contain_text("Dropped 2:9")
    expect(editor.get_by_role("button", name="Undo")).to_be_visible()
    editor.get_by_label("Send position 8").click()
    expect(editor).to_contain_text("holds 5 of 7 items")
    editor.get_by_role("button", name="Apply").click()
    expect(lab.output(-1)).to_contain_text("Sliced to 0,6:13")
    assert lab.sources()[-2:] == ["%agent drop -s context 2:9", "%agent slice -s context 0,6:13"]
    assert [event.body[:2] for event in session[14:]] == [("drop", [[2, 9]]), ("slice", [[0, 1], [6, 13]])]


def test_resume_and_approve(lab, log):
    output = lab.run("%%agent -a mailer -s mail --approve --steps 0\nSend it.")
    output.get_by_role("button", name="Resume").click()
    expect(output).to_contain_text('"to": "Ada"')
    output.get_by_role("button", name="Approve send").dblclick()
    expect(output.locator(".answer")).to_have_text("It is on its way.")
    expect(output.get_by_role("button")).to_have_count(0)
    assert [event.kind for event in log["mail"]].count("tool_completed") == 1
    assert "It is on its way." in lab.saved().cells[-1].outputs[0].data["text/html"]


def test_hostile_content_does_nothing_live_or_reopened(lab, log, trap):
    url, asked = trap
    write_attacks(log.session("hostile"), url)
    runs = lab.run("display(*nb.Log()['hostile'].runs)\n%agent diff hostile")
    expect(runs.locator(".answer")).to_contain_text("From $5 to $6.")
    for command in ("tree", "context", "timeline"):
        widget = lab.widget(f"%agent {command} -s hostile")
    widget.locator("tr[data-value='6']").click()
    expect(widget.locator(".detail img")).to_have_count(1)

    cells = lab.saved().cells[-4:]
    exported = words(HTMLExporter().from_notebook_node(nbformat.v4.new_notebook(cells=cells))[0])
    assert "From $5 to $6." in exported and "The next request holds" in exported
    lab.write("untrusted", cells)
    lab.write("trusted", ["# A signature goes by content, so this one must differ.", *cells])
    signed = lab.folder / "trusted.ipynb"
    notary = NotebookNotary(data_dir=str(lab.folder / ".jupyter" / "jupyter_data_dir"))
    notary.sign(nbformat.read(signed, 4))
    for name in ("trusted", "untrusted"):
        reopened = lab.open(name)
        expect(reopened.get_by_text("From $5 to $6.").first).to_be_visible()
        expect(reopened.locator("img[src^='data:image/png']").first).to_be_visible()
        expect(reopened.locator(".jp-Cell").last.locator("table")).to_be_visible()
        assert bool(reopened.locator(".jp-OutputArea style").count()) == (name == "trusted")
        assert not re.search("model not found|Loading widget", reopened.inner_text())
    lab.command("docmanager:open", path="analysis.ipynb")

    outputs = lab.page.locator(".jp-OutputArea-output")
    assert outputs.locator("script, iframe, svg, mjx-container, a[href^='javascript']").count() == 0
    assert lab.page.evaluate("window.attacked") is None and asked == []


def test_after_a_restart_a_widget_gives_way_to_its_saved_view(lab):
    output = lab.run("%agent context")
    expect(output.locator(".anb-widget")).to_be_visible()
    lab.restart_kernel()
    expect(output.locator(".anb-saved")).to_be_visible()
    expect(output.locator(".anb-widget")).to_have_count(0)
    lab.run(SET_UP)
