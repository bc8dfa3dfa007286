"""The run, tree, diff and jobs' views and the HTML export, in one JupyterLab that is 700 pixels wide."""

import os
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.browser.lab import CHROMIUM, jupyterlab
from tests.helpers import results
from tests.standin import StandIn, call, http_error

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("views")]

SET_UP = """%load_ext agentnb
import agentnb as nb
from PIL import Image
%config AgentMagics.sandbox = False
swatch = Image.new("RGB", (40, 20), "red")
def draw():
    return Image.new("RGB", (900, 60), "blue")
critic = nb.Agent(name="critic", system="Doubt it all.", tools=[draw], sandbox=False)
log = nb.Log()"""
# Every element that sticks out of its view sideways, unless something around it scrolls or clips.
OVERFLOWING = """views => views.flatMap((view) => [...view.querySelectorAll("*")].filter((element) => {
    const box = element.getBoundingClientRect();
    return element.checkVisibility() && !element.closest(".scroll, .prose, pre, .facts, .verdict")
        && box.right > view.getBoundingClientRect().right + 1;
}).map((element) => element.outerHTML.slice(0, 80)))"""
rows_may_answer = threading.Event()


def respond(body):
    said = [block["text"] for m in body["messages"] if m["role"] == "user" for block in m["content"] if "text" in block]
    if said[-1].startswith("Row"):
        rows_may_answer.wait(60)
        return http_error(400, "a bad row") if said[-1] == "Row 2" else "Rated."
    if said[-1] in ("Ask the critic", "Look") and not results(body):
        return call("draw") if said[-1] == "Look" else call("critic", prompt="Look")
    return "Fine."


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    size = {"width": 700, "height": 1000}
    with StandIn() as api, jupyterlab(tmp_path_factory.mktemp("views"), api.env, viewport=size) as lab:
        api.respond = respond
        lab.start("story")
        lab.command("application:toggle-left-area")
        lab.run(SET_UP)
        lab.run("print('forty' + '-two')")
        lab.run("%%agent --cells 1\nName the colour of @swatch")
        yield lab
        assert lab.foreign_requests == [] and api.refused == []


def languages(lab):
    """The language that each editor has."""
    return lab.page.locator(".jp-Notebook .cm-content").evaluate_all("all => all.map((e) => e.dataset.language)")


def test_an_agent_cell_is_coloured_as_its_body_until_the_magic_goes(lab):
    editor = lab.page.locator(".jp-Notebook .cm-content").first
    sources = {"%%agent -s sql\nHi": "markdown", "%%agent sql\nfrom runs": "sql", "%%agent record\nx = 1": "python"}
    for source, language in [*sources.items(), ("\n%%agent", "markdown"), ("%%agents\nx", "python"), ("", "python")]:
        lab.edit(0, source)
        expect(editor).to_have_attribute("data-language", language)


def test_a_tree_follows_a_fork_and_a_diff_counts_sub_agents(lab):
    tree = lab.widget("%agent tree")
    lab.run("%agent fork idea")
    expect(tree).to_contain_text(re.compile(r"idea\s+current"))
    lab.run("%%agent -t critic\nAsk the critic")
    expect(tree).to_contain_text(re.compile("Runs of idea.*critic.*Look", re.DOTALL))
    lab.run("log['idea'].fork(name='from Python');")
    expect(tree.get_by_role("button", name="from Python")).to_be_visible()
    diff = lab.run("%agent diff story")
    expect(diff).to_contain_text(re.compile(r"4 steps · 2 calls · .* counting 1 nested run"))

    nested = diff.locator(".nested > summary")
    nested.focus()
    for key in ("Enter", "Tab", "Space"):
        lab.page.keyboard.press(key)
    expect(diff.locator(".nested .inside").first).to_be_visible()


def test_a_map_has_a_bar_at_once_a_readable_cost_and_one_line(lab):
    output = lab.send("rated = log.map(['Row 0', 'Row 1', 'Row 2'], nb.Agent(sandbox=False), name='rate', score=bool)")
    expect(output).to_contain_text("0 of 3 runs")
    rows_may_answer.set()
    expect(output).to_contain_text(re.compile(r"3 of 3 runs · \$0\.00\d[1-9]? ?.*1 failed"))
    sessions = lab.widget("%agent sessions")
    expect(sessions.locator(".job > summary")).to_contain_text("a job of 3 rows")
    expect(sessions.get_by_text("rate/0")).to_be_hidden()
    expect(lab.run("%%agent sql\nselect error[-9:] from runs")).to_contain_text("a bad row")
    expect(lab.run("nb.compare(rated)")).to_contain_text("Agents compared")
    expect(lab.run("%agent summary")).to_contain_text("Cost by model")


def test_a_person_sees_the_request_then_the_box_then_the_result(lab):
    output = lab.send("%%agent -m human -s person\nWhat is 2 + 2?")
    box = output.locator(".jp-Stdin-input")
    expect(box).to_be_visible()
    expect(output).to_contain_text(re.compile(r"What is 2 \+ 2\?.*Your turn", re.DOTALL))
    expect(output.locator(".anb")).to_have_count(0)
    box.fill("Four")
    box.press("Enter")
    expect(output).to_contain_text(re.compile(r"What is 2 \+ 2\?.*Your turn:\s+Four.*Four.*completed", re.DOTALL))


def test_the_export_is_the_whole_story_on_a_narrow_dark_screen_and_on_paper(lab):
    for source in ("%agent drop 0", "%agent compact", "%agent export story.html"):
        lab.run(source)
    context = lab.page.context.browser.new_context(viewport={"width": 700, "height": 900}, color_scheme="dark")
    page, requests = context.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (lab.folder / "story.html").as_uri())
    for said in ("Dropped from the context", "Compacted", "It shares its first 4 events with story", "rate/2"):
        expect(page.get_by_text(said).first).to_be_visible()
    assert page.locator("img:visible").evaluate_all("all => all.map((image) => image.naturalWidth)") == [40, 900]
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"

    folded = [page.locator("pre", has_text=said).first for said in ("forty-two", "Doubt it all.")]
    for unfold in (
        lambda: page.get_by_label("Unfold everything").press("Space"),
        lambda: page.emulate_media(media="print"),
    ):
        page.reload()
        assert not any(part.evaluate("part => part.checkVisibility()") for part in folded)
        unfold()
        assert all(part.evaluate("part => part.checkVisibility()") for part in folded)
        assert page.locator("body").evaluate_all(OVERFLOWING) == []
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(0, 0, 0)"
    assert {url for url in requests if not url.startswith("data:")} == {address}
    context.close()


def test_with_no_kernel_every_view_is_there_and_fits(lab):
    lab.saved("story")
    lab.restart_kernel()
    lab.reload()
    notebook = lab.page.locator(".jp-Notebook")
    for said in ("Runs of idea", "counting 1 nested run", "3 of 3 runs", "a job of 3 rows", "Cost by model"):
        expect(notebook.get_by_text(said).first).to_be_visible()
    assert notebook.locator(".anb").evaluate_all(OVERFLOWING) == []
    wanted = [
        "sql" if source.startswith("%%agent sql") else "markdown" if source.startswith("%%agent") else "python"
        for source in lab.sources()
    ]
    assert languages(lab) == wanted
