"""The page as our extension sends it: nothing is saved unless a test says so. Each test has a notebook of its own."""

import os
import re

import pytest
from playwright.sync_api import expect

import agentnb as nb
from tests.browser.lab import CHROMIUM, jupyterlab
from tests.helpers import results, wait_until
from tests.replay.book import ask, prompts
from tests.standin import StandIn, call, turn

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("page")]

SET_UP = """%load_ext agentnb
import agentnb as nb
%config AgentMagics.sandbox = False
@nb.tool(approve=True)
def pay(n: int) -> str:
    with open("paid.txt", "a") as file:
        file.write(str(n))"""


def respond(body):
    """It answers with the prompts that it was sent."""
    said = [block["text"] for m in body["messages"] if m["role"] == "user" for block in m["content"] if "text" in block]
    if said[-1] == "Pay" and len(results(body)) < 3:
        return call("pay", n=len(results(body)) + 1)
    return "Saw " + "+".join(said) + "."


@pytest.fixture(scope="module")
def server():
    with StandIn() as api:
        api.respond = respond
        yield api
        assert api.refused == []


@pytest.fixture(scope="module")
def browser(server, tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with jupyterlab(tmp_path_factory.mktemp("page"), server.env) as lab:
        yield lab
        assert lab.foreign_requests == []


@pytest.fixture
def lab(browser):
    (browser.folder / "paid.txt").write_text("")
    yield browser
    browser.page.evaluate("async () => void await jupyterapp.shell.currentWidget.sessionContext.shutdown()")


def session(lab, name):
    return nb.Log(lab.folder / ".agentnb" / "log.duckdb")[name]


def run_all(lab, server):
    """After a restart. Returns the number of requests."""
    asked = len(server.requests)
    lab.restart_kernel()
    lab.command("notebook:run-all-cells")
    return len(server.requests) - asked


def test_unsaved_inserts_moves_edits_and_deletions_count(lab, server):
    lab.start("edits", [SET_UP])
    lab.act_on(0, "run-cell")
    lab.run(*ask("A")), lab.run(*ask("C"))
    lab.insert(2, *ask("B"))
    shown = lab.act_on(2, "run-cell")
    for said in ("Saw A+B.", "1 cell below is now out of date", "Continues from “A”"):
        expect(shown).to_contain_text(said)
    expect(shown).not_to_contain_text("The page is")
    lab.insert(4, *ask("D"))
    expect(lab.act_on(4, "run-cell")).to_contain_text("“C” was answered from another start")
    assert run_all(lab, server) == 2
    expect(lab.output(4)).to_contain_text("Saw A+B+C+D.")

    lab.act_on(2, "change-cell-to-markdown")
    expect(lab.act_on(3, "run-cell")).to_contain_text(re.compile(r"Saw A\+C\..*replayed", re.DOTALL))
    lab.act_on(2, "delete-cell"), lab.act_on(3, "move-cell-up")
    expect(lab.act_on(2, "run-cell")).to_contain_text("Saw A+D.")
    lab.edit(1, *ask("A2"))
    expect(lab.act_on(2, "run-cell")).to_contain_text("“A2” has been edited")
    lab.edit(2, "%%agent --anyway\nD")
    expect(lab.act_on(2, "run-cell")).to_contain_text("taken as last answered")

    lab.act_on(1, "run-cell").get_by_role("button", name="Keep that in a cell above").click()
    expect(lab.output(1)).to_contain_text(re.compile(r"Saw A\..*replayed", re.DOTALL))
    assert lab.sources()[1:3] == ask("A", "A2")

    lab.saved("edits"), lab.reload()
    lab.insert(2, *ask("E"))
    expect(lab.act_on(2, "run-cell")).to_contain_text("Saw A+E.")
    assert prompts(session(lab, "edits")) == ["A", "E"]


def test_a_click_becomes_a_cell_below_the_last_agent_cell(lab, server):
    lab.start("clicks", [SET_UP, *ask("A"), "%agent timeline", *ask("B"), "1 + 1"])
    lab.command("notebook:run-all-cells")
    timeline = lab.output(2).locator(".anb-widget")
    timeline.scroll_into_view_if_needed()
    timeline.locator("tr[data-value='4']").click()
    expect(timeline.locator("[aria-selected=true]")).to_contain_text("B")
    timeline.get_by_role("button", name="Rewind here").dblclick()
    expect(lab.output(4)).to_contain_text("Rewound clicks")
    expect(lab.run(*ask("C"))).to_contain_text("Saw A+C.")
    assert lab.sources()[3:] == [*ask("B"), "%agent rewind 4", "1 + 1", *ask("C")]
    assert run_all(lab, server) == 0 and prompts(session(lab, "clicks")) == ["A", "C"]


def test_buttons_decide_on_the_call_that_they_show_once_and_extend_their_cell(lab, server):
    paid = lab.folder / "paid.txt"
    lab.start("buttons", [SET_UP, "%%agent -t pay\nPay", *ask("Next")])
    lab.command("notebook:run-all-cells")
    expect(lab.output(2)).to_contain_text("A call above waits for your approval")
    output = lab.output(1)
    deciding = output.locator(".anb-deciding")
    expect(deciding).to_contain_text('"n": 1')
    lab.saved("buttons")
    output.get_by_role("button", name="Approve").focus()
    lab.page.keyboard.press("Enter")
    expect(deciding).to_contain_text('"n": 2')
    lab.page.keyboard.press("Enter")

    lab.reload()
    output = lab.output(1)
    expect(output.locator(".anb-whole")).to_be_visible()
    assert '"n": 2' in output.inner_text() and '"n": 1' not in output.inner_text() and paid.read_text() == "1"
    output.get_by_role("button", name="Approve").dblclick()
    expect(output.locator(".anb-deciding")).to_contain_text('"n": 3')
    output.get_by_label("Reason for denying").fill("Enough")
    output.get_by_role("button", name="Deny").click()
    expect(output.locator(".anb-whole .answer")).to_have_text("Saw Pay.")
    expect(output.get_by_role("button")).to_have_count(0)
    assert run_all(lab, server) == 1 and paid.read_text() == "12"
    expect(lab.output(1)).to_contain_text(re.compile("replayed.*4 steps", re.DOTALL))


def test_buttons_work_after_an_interrupt_and_go_when_they_cannot(lab, server):
    lab.start("interrupts", [SET_UP])
    lab.act_on(0, "run-cell")

    def interrupt(asked):
        wait_until(lambda: lab.page.wait_for_timeout(10) or len(server.requests) > asked)
        lab.command("notebook:interrupt-kernel")

    server.script(turn("Late.", delay=100), turn("Late.", delay=100))
    asked, output = len(server.requests), lab.send(*ask("A"))
    interrupt(asked)
    expect(output.locator("[data-mime-type$=stderr]")).to_have_text(re.compile("^Interrupted, and paused[^\n]*\n?$"))
    output.get_by_role("button", name="Resume").click()
    interrupt(asked + 1)
    output.get_by_role("button", name="Resume").click()
    expect(output.locator(".answer")).to_have_text("Saw A.")

    for make_them_useless in (lambda: lab.run("%agent resume"), lab.restart_kernel):
        output = lab.run("%%agent --steps 0\nB")
        expect(output.get_by_role("button", name="Resume")).to_be_visible()
        make_them_useless()
        expect(output.get_by_role("button")).to_have_count(0)
        expect(output.locator("code", has_text="%agent resume")).to_be_visible()


def test_notebook_7_sends_the_page_and_inserts_cells(lab):
    lab.start("seven", [SET_UP, *ask("A", "C")], app="notebooks")
    lab.command("notebook:run-all-cells")
    lab.insert(2, *ask("B"))
    expect(lab.act_on(2, "run-cell")).to_contain_text(re.compile(r"below is now out of date.*Saw A\+B\.", re.DOTALL))
    lab.insert(3, "%agent timeline")
    lab.act_on(3, "run-cell").get_by_role("button", name="Fork here").click()
    expect(lab.output(5)).to_contain_text("out of date, so nothing was done")
    assert lab.sources()[5].startswith("%agent fork seven-2 --at")
