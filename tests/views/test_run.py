import re

import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.harness.toolbox import record_use
from agentnb.state.trace import Trace
from agentnb.views.markup import markdown
from agentnb.views.run import Annotations, Draft, run_view
from tests import standin
from tests.views.helpers import PNG, call, echo, scripted, words, write, write_steps


def both(run, **options):
    view = run_view(run.trace(), **options)
    return words(view["text/html"]), view["text/plain"]


def test_the_answer_comes_before_the_steps_and_is_markdown(session):
    run = session.run("Go", scripted(call("echo", text="ping"), "It is **done**.", tools=[echo]), variables={"n": 3})
    html = run._repr_mimebundle_()["text/html"]
    assert html.index("<strong>done</strong>") < html.index("Step 1")
    for shown in both(run, annotations=Annotations(["A remark."]), replayed=True):
        for expected in ("A remark.", "@n: int", "replayed", "scripted model", "2 steps", "positions 0–7", "ping"):
            assert expected in shown


def test_retries_failovers_thinking_and_searches_show(api, session):
    api.script(
        standin.http_error(429, headers={"retry-after": "0.01"}),
        standin.http_error(402),
        [standin.think("Let me look."), standin.search("echo"), standin.call("echo", text="x")],
        "Done.",
    )
    agent = nb.Agent(["claude-sonnet-5-6", "claude-haiku-4-5"], tools=[nb.ToolSearch([echo])], sandbox=False)
    for shown in both(session.run("Go", agent)):
        for expected in ("retry in 10 ms", "claude-sonnet-5-6 → claude-haiku-4-5", "Let me look.", "Loaded: echo"):
            assert expected in shown


def test_nested_runs_show_own_and_inclusive_cost(api, session):
    api.script(standin.call("critic", prompt="Check."), "Fine.", "Done.")
    run = session.run("Go", nb.Agent(tools=[nb.Agent(name="critic", sandbox=False)], sandbox=False))
    for shown in both(run):
        assert re.search(rf"\${run.cost:.4f} · with 1 nested run: [^$]*\${run.total_cost:.4f}", shown)
        assert "Fine." in shown


def test_an_imported_run_has_no_invented_figures(session):
    reply = ev.StepCompleted(1, 1, [{"type": "text", "text": "Hi"}], "end_turn", None, None, None, None)
    write(session, ev.RunStarted("Go"), ev.StepStarted(1, None, None, 0), reply, ev.RunCompleted("Hi", None))
    for shown in both(session.last_run):
        assert "cost unknown" in shown
        assert not re.search(r"\$|None|\d ms|tokens", shown)


def test_an_approval_shows_the_whole_call_with_nothing_hidden(session):
    code = "a = 1\n" * 3000 + "harmless()\x1b[8m\rhidden()\u202e"
    run = session.run("Go", scripted(call("python", code=code), "Done.", sandbox=True, approve=True))
    call_id = run.approvals[0]["tool_call_id"]
    for shown in both(run):
        assert shown.count("a = 1") >= 3000
        assert r"harmless()\x1b[8m\rhidden()\u202e" in shown
        assert f"%agent approve {call_id}" in shown and f"%agent deny {call_id}" in shown


def test_an_approval_shows_arguments_beside_the_code(session):
    run = session.run("Go", scripted(call("python", code="1", extra="more"), "Done.", sandbox=True, approve=True))
    assert all('"extra": "more"' in shown for shown in both(run))


@pytest.mark.parametrize(("limit", "told"), [({"max_steps": 1}, "step limit"), ({"budget": 0}, "budget")])
def test_a_pause_gives_its_reason_and_the_way_on(session, limit, told):
    run = session.run("Go", scripted(call("echo", text="x"), "Done.", tools=[echo], **limit))
    assert all(told in shown and "%agent resume" in shown for shown in both(run))


def test_a_broken_stream_leaves_no_answer(api, session):
    api.script(standin.cut_stream("The heaviest species is surely the first one"))
    with pytest.raises(nb.StreamError):
        session.run("Go", nb.Agent(sandbox=False))
    assert all("failed" in shown and "heaviest" not in shown for shown in both(session.last_run))


def test_a_draft_is_marked_as_one():
    view = run_view(Trace(is_live=True), draft=Draft(text="So far"))
    assert "Writing…So far" in words(view["text/html"]) and "(writing) So far" in view["text/plain"]


def test_plots_tables_and_the_sandboxs_notices_need_no_unfolding(session):
    sandbox = {"confinement": "unconfined", "notice": "[Restored without: file.]", "lost": {"file": "it is open"}}
    shown = ([{"media_type": "image/png", "data": PNG}], [{"columns": ["mass"], "rows": [["5076"]], "shape": [1, 1]}])
    head = ("call_1", 1, 0, "python")
    write(session, ev.RunStarted("Go"), ev.ToolStarted(*head, {"code": "import os"}))
    write(session, ev.ToolCompleted(*head, "", 5, *shown, sandbox=sandbox), ev.RunCompleted("Done.", 9))
    html = session.last_run._repr_mimebundle_()["text/html"]
    folded = re.sub(r"</summary>.*?</details>", "", html, flags=re.DOTALL)
    assert words(folded).count("rom the python call at position 1") == 2
    assert PNG in folded and "<td>5076</td>" in folded
    assert "Restored without: file." in folded and ">unconfined</mark>" in folded
    assert "it is open" in html and '<span class="kn">import</span>' in html
    assert "unconfined" in session._repr_mimebundle_()["text/plain"]


def test_a_nested_runs_plot_goes_by_the_call_that_the_reader_can_see():
    def outline(started, *bodies):
        return Trace.of(ev.new_event("s", n, "r", body) for n, body in enumerate([started, *bodies]))

    plot = ev.ToolCompleted("inner", 1, 0, "python", "", 5, [{"media_type": "image/png", "data": PNG}])
    parent = outline(ev.RunStarted("Go"), ev.ModelReminded("…"), ev.ToolStarted("outer", 1, 0, "artist", {}))
    parent.adopt(outline(ev.RunStarted("Draw", parent_tool_call_id="outer"), plot))
    assert "From the artist call at position 2" in words(run_view(parent)["text/html"])


@pytest.mark.parametrize("status", ["unknown", "skipped", "interrupted", "denied", "failed"])
def test_only_a_call_that_went_wrong_is_called_failed(session, status):
    head = ("call_1", 1, 0, "order")
    write(session, ev.RunStarted("Go"), ev.ToolStarted(*head, {}), ev.ToolFailed(*head, "No.", None, outcome=status))
    view = run_view(Trace.of(session[:]))
    assert f"({status})" in view["text/plain"] and f">{status}</b>" in view["text/html"]


def test_a_call_tells_of_the_credentials_that_it_used(session):
    def fetch() -> str:
        """Fetch."""
        for page_number in range(3):
            record_use(nb.current_call(), {"credential": "forge", "action": f"GET /issues/{page_number}"})
        return "Fetched."

    run = session.run("Go", scripted(call("fetch"), "Done.", tools=[fetch]))
    assert all("Used the credential forge in 3 requests" in shown for shown in both(run))
    assert "forge: GET /issues/2" in both(run)[0] and "credential_used" not in both(run)[1]
    assert "Credential  forge: GET /issues/2" in session._repr_mimebundle_()["text/plain"]


def test_a_markdown_image_is_a_link_that_says_so():
    html = markdown("![chart](https://example.org/a.png) ![](plot.png) ![<b>](data:image/png;base64,AAAA)")
    assert words(html) == "[Image: chart] [Image: plot.png] [Image: <b>]"
    assert re.findall(r'href="(.*?)"', html) == ["https://example.org/a.png"] and "<img" not in html


def test_a_cell_shows_only_its_own_steps(session):
    write_steps(session, 3)
    for shown in both(session.last_run, first=9):
        assert "count(3)" in shown and "count(2)" not in shown and "4 earlier lines" in shown


def test_saved_views_are_bounded_and_a_page_is_whole(log, session, tmp_path):
    write_steps(session, 400)
    for shown in (session.last_run, session, session[:]):
        assert sum(map(len, shown._repr_mimebundle_().values())) < 150_000
    whole = words(log.export(tmp_path / "birds.html").path.read_text())
    assert all(f"count({step})" in whole for step in range(1, 401))
