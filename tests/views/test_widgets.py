import gc
import re
import weakref

import pytest
from IPython.core.interactiveshell import ExecutionInfo

from agentnb import events as ev
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.widgets.context import ContextEditor
from agentnb.notebook.widgets.timeline import Timeline
from agentnb.notebook.widgets.tree import Tree
from agentnb.views.diff import diff_view
from agentnb.views.formatting import quoted
from agentnb.views.lines import line_of
from agentnb.views.waterfall import Waterfall, rows_of
from tests.views.helpers import call, click, echo, run_commands, scripted, words, write, write_steps


def test_parallel_calls_overlap_and_a_pause_takes_no_room():
    timed = [
        (0, ev.RunStarted("Go")),
        (0, ev.ToolStarted("a", 1, 0, "f", {})),
        (0, ev.ToolStarted("b", 1, 1, "f", {})),
        (1, ev.ToolCompleted("a", 1, 0, "f", "", 1000)),
        (2, ev.ToolCompleted("b", 1, 1, "f", "", 2000)),
        (2, ev.RunPaused("stepped", 2000)),
        (9000, ev.StepStarted(2, "m", 1, 1)),
        (9002, ev.StepCompleted(2, 6, [], "end_turn", None, None, 500, 2000)),
    ]
    events = [ev.new_event("s", n, "r", body)._replace(timestamp=at) for n, (at, body) in enumerate(timed)]
    lines = [*map(line_of, rows_of(events))]
    assert list(filter(None, map(Waterfall(events, lines).bar, lines))) == [(0, 25, 0), (0, 50, 0), (50, 50, 25)]


def test_a_step_that_died_is_not_running_when_its_session_is():
    bodies = [ev.RunStarted("Go"), ev.StepStarted(1, "m", 1, 1)] * 2  # as in a fork from the middle of a step
    events = [ev.new_event("s", n, f"run {n // 2}", body) for n, body in enumerate(bodies)]
    assert [line_of(row).status for row in rows_of(events, is_live=True)[1::2]] == ["paused", "running"]


@pytest.mark.parametrize("name", ["plain", "two words", 'the "best" one', "'quoted'", "-m"])
def test_a_name_in_a_command_to_paste_reads_back(name):
    assert Arguments(quoted(name), "use NAME", ()).word() == name


def test_the_timeline_reaches_and_finds_everything_in_a_long_session(session, notebook):
    write_steps(session, 500)
    timeline = Timeline(notebook, "main")
    assert "count(7)" not in click(timeline, "poll") and len(timeline.frame.html) < 100_000
    assert "7 birds." in click(timeline, "seek", 28)
    click(timeline, "seek", 0)
    visited = set()
    for _ in range(70):  # past the end of what was read at first
        timeline.next(None)
        visited.add(timeline.selected.position)
    assert visited >= set(range(1, 130, 2))
    assert "1 found" in click(timeline, "search", search="COUNT(321)", only="Tool calls")
    assert timeline.selected.position == 4 * 321 - 1
    assert "Nothing matches" in click(timeline, "search", search="", only="Errors")


def test_a_search_finds_text_as_it_was_written(session, notebook):
    session.run("First", scripted(call("echo", text='say "hi" to C:\\Users'), "Said.", tools=[echo]))
    session.emit("note", {"text": "Remember"})
    timeline = Timeline(notebook, "main")
    found = {'say "HI" to c:\\users': 1, "echo": 2, "said.": 2, "first": 1, "remember": 1, "tool_use": 0}
    for typed, count in found.items():
        assert f"· {count} found" in click(timeline, "search", search=typed)


def test_a_call_is_whole_however_many_events_it_spans(session, notebook):
    head, between = ("call_1", 1, 0, "fetch"), [ev.ModelReminded("Still here.")] * 400
    write(session, ev.RunStarted("Go"), ev.ToolStarted(*head, {"site": "birds"}), *between)
    write(session, ev.ToolCompleted(*head, "All pages.", 5))
    timeline = Timeline(notebook, "main")
    for position in (402, 1):
        shown = click(timeline, "seek", position)
        assert '"site": "birds"' in shown and "All pages." in shown


def test_running_a_cell_again_frees_its_widgets(session, notebook):
    def shown():
        (editor := ContextEditor(notebook, "main")).open()
        return weakref.ref(editor)

    notebook.executions.begin(ExecutionInfo("", True, False, True, "a cell"))
    earlier = shown()
    notebook.shell.execution_count += 1
    later = [shown(), shown()]
    gc.collect()
    assert earlier() is None and all(editor() for editor in later)


def test_the_scrubber_shows_the_request_the_context_and_the_variables_as_they_were(session, notebook):
    session.run("Go", scripted(call("python", code="early = 1"), call("python", code="late = 2"), "Ok", sandbox=True))
    timeline = Timeline(notebook, "main")

    def detail(tab, position):
        click(timeline, "turn_to", tab)
        return click(timeline, "select", position).partition("Fork here")[2]

    assert "early" in detail("Variables", 3) and "late" not in detail("Variables", 3)
    assert "late" in detail("Variables", 7)
    assert "early" in detail("Context", 3) and "late" not in detail("Context", 3)
    assert "session.request(5)" in detail("Request", 5) and "Call of pythonearly = 1" in detail("Request", 5)


def test_the_timeline_follows_the_session_and_shows_nested_runs(session, notebook):
    timeline = Timeline(notebook, "main")
    assert "no events yet" in click(timeline, "poll")
    session.run("Go", scripted(call("critic", prompt="Check"), "Done", tools=[scripted("All fine", name="critic")]))
    assert "8 events" in click(timeline, "poll")
    assert "scripted model 1 step" in click(timeline, "select", 3)
    assert re.search(r"0  Go .*\n +3  critic: Check .*completed", Tree(notebook, "main").plain())


def test_a_click_counts_once_and_only_for_what_was_drawn(session, notebook, log):
    write_steps(session, 3)
    timeline = Timeline(notebook, "main")
    timeline.open()
    ticket = timeline.frame.ticket
    assert "below the last agent cell: %agent rewind 9" in click(timeline, "rewind", 9, ticket)
    click(timeline, "rewind", 5, ticket)
    assert len(session) == 14 and "9 events" in run_commands(timeline)
    assert (len(session), len(log["main~1"])) == (9, 14)
    session.emit("note")
    assert "nothing was done" in click(timeline, "rewind", 5)
    ticket = timeline.frame.ticket
    session.emit("note")
    click(timeline, "poll")
    assert "nothing was done" in click(timeline, "rewind", 5, ticket)
    assert "nothing was done" in click(timeline, "select", 1, ticket)  # made before the refusal could be read
    assert len(session) == 11


@pytest.mark.parametrize("operation", ["propose", "_look_at", "__init__", "save", "notebook"])
def test_the_browser_can_call_only_operations(session, notebook, operation):
    write_steps(session, 1)
    timeline = Timeline(notebook, "main")
    assert click(timeline, "poll") == click(timeline, operation, "other")
    assert notebook.name == "main"


def test_forking_switches_and_the_tree_switches_back(session, notebook):
    write_steps(session, 3)
    timeline = Timeline(notebook, "main")
    assert "already a session" in click(timeline, "fork", 5, fork="main")
    assert '%agent fork "my idea" --at 5' in click(timeline, "fork", 5, fork="my idea")
    assert run_commands(timeline).startswith("my idea")
    tree = Tree(notebook, notebook.name)
    assert tree.plain().startswith("  main: 14 events\n*   my idea: 5 events, forked at 5")
    assert "no session called" in click(tree, "switch", "gone")
    assert "%agent use main" in click(tree, "switch", "main")
    assert "main current" in run_commands(tree) and notebook.name == "main"


def test_the_editor_previews_what_its_commands_then_do(session, notebook):
    write_steps(session, 4)
    twin, editor = session.fork(name="twin"), ContextEditor(notebook, "main")
    assert "holds 5 of 9 items" in click(editor, "leave", "2:8") and len(session) == 18
    assert "Positions 1:9 of this session are left out" in click(editor, "toggle_request")
    click(editor, "pin", 12)
    click(editor, "open_editor", 0)
    assert "An empty text changes nothing" in click(editor, "type", **{editor.field_of(0): " "})
    click(editor, "close_editor", **{editor.field_of(0): "Count\nagain."})
    click(editor, "apply")
    assert editor.commands == ["%agent pin 12", "%agent drop 2:9", "%%agent edit 0\nCount\nagain."]
    run_commands(editor)
    assert [e.body for e in session[18:]] == [
        e.body for e in (twin.pin(12), twin.drop("2:9"), twin.edit(0, "Count\nagain."))
    ]
    assert "holds 7 of 9 items" in click(editor, "keep", 4)
    click(editor, "apply")
    assert "holds 7 of 9 items" in run_commands(editor) and session[-1].body.operation == "restore"
    click(editor, "undo", editor.undoable.position)
    assert "holds 5 of 9 items" in run_commands(editor)


def test_a_widget_outlives_a_fault_in_drawing_it(session, notebook, monkeypatch):
    write_steps(session, 1)
    timeline = Timeline(notebook, "main")
    before = click(timeline, "poll")
    with monkeypatch.context() as patch:
        patch.setattr(Timeline, "parts", lambda self: 1 / 0)
        assert click(timeline, "turn_to", "Details") == f"{before} ZeroDivisionError: division by zero"
    assert click(timeline, "poll") == before


def test_unticking_some_parallel_results_spares_the_others(session, notebook):
    session.run("Go", scripted([call("echo", text=text) for text in "abcd"], "Done", tools=[echo]))
    results = [event.position for event in session if event.kind == "tool_completed"]
    editor = ContextEditor(notebook, "main")
    click(editor, "leave", f"{results[0]}:{results[2]}")
    click(editor, "apply")
    run_commands(editor)
    assert [row.position for row in session.preview().rows if row.state != "sent"] == results[:3]


def test_a_diff_starts_where_the_branches_part(session, notebook):
    session.run("Shared", scripted("Common"))
    fork = session.fork(name="b")
    session.run("Left", scripted("One"))
    fork.run("Right", scripted("Two"))
    view = diff_view(notebook.store, ("main", session._head), ("b", fork._head))
    for shown in (view["text/plain"], words(view["text/html"])):
        assert re.search("part at position 4.*Left.*One.*Right.*Two", shown, re.DOTALL) and "Common" not in shown
