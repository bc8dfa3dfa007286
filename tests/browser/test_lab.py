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


@pytest.fixture(autouse=True)
def empty_page(lab):
    """Every widget that stays on the page slows the later tests."""
    lab.command("notebook:clear-all-cell-outputs")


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


def test_drag_apply_and_restore(lab, log):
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
    expect(lab.output(-1)).to_contain_text("Restored 6:9")
    assert lab.sources()[-2:] == ["%agent drop -s context 2:9", "%agent restore -s context 6:9"]
    assert [event.body[:2] for event in session[14:]] == [("drop", [[2, 9]]), ("restore", [[6, 9]])]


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
    for tab, title in {"Request": "session.request(4)", "Context": "After position 7"}.items():
        widget.get_by_role("button", name=tab).click()
        expect(widget.locator(".request")).to_contain_text(title)
    widget.get_by_label("Search").fill("<img src")
    expect(widget.locator(".hit").first).to_have_text("<img src")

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


def button(widget, name):
    return widget.get_by_role("button", name=name, exact=True)


def test_the_request_tab_shows_all_of_a_request_and_what_changed(lab, log, api):
    api.script("One.", "Two.")
    session, prompt = log.session("request"), " ".join(f"word{n}" for n in range(7000))
    session.run(prompt, agent := nb.Agent(sandbox=False))
    session.edit(0, prompt + " again")
    session.run("Last", agent)
    timeline = lab.widget("%agent timeline -s request")
    button(timeline, "Request").click()
    request = timeline.locator(".request")
    expect(request).to_contain_text("thinking: adaptive summarized, cache: 5m")
    expect(request).to_contain_text("It stops matching at message 1.")
    first = request.locator(".message").first
    button(first, "Show the rest").click()
    expect(first.locator("pre")).to_have_text(prompt + " again")


def test_errors_and_search_reach_into_sub_agents(lab, log):
    def look_up(city: str) -> str:
        """Look a city up."""
        raise nb.ToolError(f"No {city} here.")

    critic = scripted(call("look_up", city="Atlantis"), "Fine.", name="critic", tools=[look_up])
    log.session("nested").run("Go", scripted(call("critic", prompt="Check"), "Done", tools=[critic]))
    timeline = lab.widget("%agent timeline -s nested")
    timeline.get_by_label("Filter").select_option("Errors")
    expect(timeline.locator("tbody tr")).to_have_text([re.compile("critic › look_up failed No Atlantis here.")])
    expect(timeline.locator(".detail")).to_contain_text('"city": "Atlantis"')
    expect(timeline.get_by_text("Rewind here")).to_be_hidden()
    timeline.get_by_label("Filter").select_option("Everything")
    timeline.get_by_label("Search").fill("no atlantis")
    expect(timeline.locator(".hit")).to_have_text("No Atlantis")
    button(timeline, "Show in place").click()
    expect(timeline.get_by_label("Search")).to_have_value("")
    button(timeline, "nested").click()
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("critic Check")


def test_while_the_kernel_is_busy_it_says_so_and_clicks_act_on_what_shows(lab, log):
    write_steps(log.session("busy"), 3, "run_busy")
    timeline = lab.widget("%agent timeline -s busy")
    with lab.busy():
        timeline.locator("tr[data-value='3']").click()
        lab.page.keyboard.press("ArrowDown")
        button(timeline, "Rewind here").click()
        timeline.locator("tr[data-value='1']").click()
        expect(timeline.locator(".anb-status")).to_contain_text("busy")
    expect(timeline.locator(".head")).to_contain_text("5 events")
    expect(timeline.locator(".anb-status")).to_be_empty()
    assert "%agent rewind -s busy 5" in lab.sources()


def test_fork_after_the_last_row(lab, log):
    write_steps(log.session("whole"), 1, "run_whole")
    button(lab.widget("%agent timeline -s whole"), "Fork after").click()
    expect(lab.output(-1)).to_contain_text("Now in whole-2")
    assert log["whole-2"][:] == log["whole"][:]


def test_a_message_that_gets_no_answer_holds_nothing_up(lab, log):
    write_steps(log.session("lost"), 1, "run_lost")
    editor = lab.widget("%agent context -s lost")
    lab.lose_next("leave")
    editor.get_by_label("Send position 4").click()
    expect(editor.locator(".anb-status")).to_contain_text("did not answer")
    expect(editor.get_by_label("Send position 4")).to_be_checked()
    editor.get_by_label("Edit position 0").click()
    lab.lose_next("type")
    editor.locator("textarea").fill("Kept.")
    editor.get_by_label("Send position 4").click()
    expect(editor.locator(".changes code")).to_have_text(["%agent drop 4", "%agent edit 0 Kept."])


def test_nothing_typed_or_ticked_is_lost(lab, log):
    write_steps(log.session("typed"), 2, "run_typed")
    editor = lab.widget("%agent context -s typed")
    index = len(lab.sources()) - 1
    editor.get_by_label("Edit position 0").click()
    editor.locator("textarea").fill("First.")
    editor.get_by_label("Edit position 4").click()
    box = editor.get_by_label("The text at position 4")
    expect(box).to_be_focused()
    with lab.busy():
        box.fill("Sec")
        box.press_sequentially("ond.")
        editor.get_by_label("Send position 8").click()
    drafted = ["%agent drop 8", "%agent edit 0 First.", "%agent edit 4 Second."]
    lab.act_on(index, "run-cell")
    expect(editor.locator("textarea")).to_have_count(0)
    expect(editor.locator(".changes code")).to_have_text(drafted)


def test_pins_by_keyboard_alone_do_what_is_reported(lab, log):
    write_steps(session := log.session("pins"), 2, "run_pins")
    session.pin(8)
    editor = lab.widget("%agent context -s pins")
    editor.get_by_label("Pin position 4").focus()
    for key in ("Enter", "Shift+Tab", "Space", "Tab", "ArrowDown", "ArrowDown", "Enter"):
        lab.page.keyboard.press(key)
    expect(editor.locator(".changes code")).to_have_text(["%agent unpin 8", "%agent drop 4"])
    for key in ("Tab", "Tab", "Enter"):
        lab.page.keyboard.press(key)
    expect(lab.output(-1)).to_contain_text("Dropped 4")
    assert [(row.position, row.state) for row in session.preview().rows if row.pinned or row.state != "sent"] == [
        (4, "pointer")
    ]


def test_after_a_compaction_the_summary_stays_and_the_preview_reaches_every_message(lab, log):
    write_steps(session := log.session("compacted"), 30, "run_compacted")
    session.compact(scripted("In short."))
    editor = lab.widget("%agent context -s compacted")
    editor.get_by_label("Send position 6", exact=True).click()
    editor.get_by_label("Send position 120").click(modifiers=["Shift"])
    button(editor, "Request preview").click()
    expect(editor.locator(".request")).to_contain_text("Messages 40–59 of 59")
    button(editor, "First").click()
    expect(editor.locator(".message").first).to_contain_text("In short.")
    button(editor, "Apply").click()
    expect(lab.output(-1)).to_contain_text("Restored 6:121")
    assert len(session.context()) == 59 and "In short." in str(session.context()[0])


# Returns what sticks out of the widget, or is cut off with no ellipsis, or lies on another control.
MISPLACED = """widget => {
    const all = [...widget.querySelectorAll("button, input, select, th, .axis span, .facts, .legend small")];
    const boxes = all.filter((node) => node.checkVisibility()).map((node) => [node, node.getBoundingClientRect()]);
    const edge = widget.querySelector(".card").getBoundingClientRect();
    const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
    const collides = (node, box) =>
        boxes.some(([other, its]) => other.parentNode == node.parentNode && other != node && meet(box, its));
    const isCut = (cell) => cell?.scrollWidth > cell?.clientWidth;
    const isWrong = ([node, box]) =>
        box.right > edge.right || isCut(node.closest("th, td.tick, td.right")) || collides(node, box);
    return boxes.filter(isWrong).map(([node]) => node.outerHTML);
}"""


def test_the_widgets_fit_a_narrow_window(lab, log):
    write_steps(log.session(name := "a-session-with-a-name-as-long-as-an-imported-one"), 300, "run_narrow")
    lab.page.set_viewport_size({"width": 700, "height": 1000})
    lab.command("application:toggle-left-area")
    timeline = lab.widget(f"%agent timeline -s {name}")
    button(timeline, "Request").click()
    editor = lab.widget(f"%agent context -s {name}")
    editor.get_by_text("By tool").click()
    button(editor, "Request preview").click()
    for widget in (timeline, editor):
        expect(widget.locator(".request")).to_be_visible()
        assert widget.evaluate(MISPLACED) == []
    button(editor, "Reset").evaluate("button => (button.style.minWidth = '700px')")
    assert len(editor.evaluate(MISPLACED)) == 1
    lab.command("application:toggle-left-area")
    lab.page.set_viewport_size({"width": 1100, "height": 1000})


def test_without_its_kernel_a_widget_gives_way_to_its_saved_view_and_keeps_what_was_typed(lab, log):
    """It shuts the kernel down, so it stands last."""
    write_steps(log.session("gone"), 1, "run_gone")
    output = lab.run("%agent context -s gone")
    output.get_by_label("Edit position 0").click()
    output.locator("textarea").fill("Not yet applied.")
    lab.page.evaluate("async () => void await jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(output.locator(".anb-saved")).to_be_visible()
    expect(output.locator(".anb-gone")).to_contain_text(re.compile("kernel is gone.*Not yet applied."))
    expect(output.locator(".anb-widget")).to_have_count(0)
