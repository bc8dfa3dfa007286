"""Each view says what it leaves out and where the rest is, and its totals reach into sub-agents."""

import re

from agentnb import events as ev
from agentnb.notebook.widgets.tree import Tree
from agentnb.views import tree
from agentnb.views.diff import diff_view
from agentnb.views.text import sentence
from tests.views.helpers import call, scripted, words, write, write_steps


def both(view):
    if isinstance(view, Tree):
        return view.plain(), words(view.html(interactive=False))
    return view["text/plain"], words(view["text/html"])


def test_a_long_diff_names_the_session_that_has_the_rest(session, notebook):
    other = session.fork(name="my idea")
    write_steps(other, 40)
    for shown in both(diff_view(notebook.store, ("main", session._head), ("b", other._head))):
        assert '42 more events: see %agent timeline -s "my idea"' in shown


def test_a_tree_counts_what_it_leaves_out(log, session, notebook, monkeypatch):
    for name in ("MOST_BRANCHES", "MOST_RUNS", "MOST_NODES"):
        monkeypatch.setattr(tree, name, 3 if name == "MOST_NODES" else 2)
    for number in range(3):
        helper = scripted("One.", "Two.", name="helper")
        turns = [call("helper", prompt="A"), call("helper", prompt="B"), "Done."]
        session.run(f"Run {number}", scripted(*turns, tools=[helper]))
        session.fork(name=f"fork {number}")
    for shown in both(Tree(notebook, "main")):
        assert "1 older: see %agent sql from sessions" in shown and "fork 0" not in shown
        assert "1 older run and 3 nested runs left out: see %agent timeline -s main" in shown
        assert "Run 1" in shown and "Run 2" in shown


def test_a_tree_lists_a_compaction_only_in_the_branch_that_made_it(session, notebook):
    session.run("Go.", scripted("Done."))
    session.fork(name="before")
    session.compact(scripted("A summary."))
    assert ["compact" in Tree(notebook, name).plain() for name in ("main", "before")] == [True, False]


def test_a_jobs_rows_take_one_line_but_for_one_with_forks(log, session, notebook):
    log.map([f"Row {number}" for number in range(23)], scripted(*["Fine."] * 23), name="rows", progress=False)
    log["rows/5"].fork(name="closer look")
    listing = Tree(notebook, "main", everything=True)
    assert [line.split(":")[0].strip() for line in listing.plain().splitlines()] == [
        *("* main", "rows", "rows/5", "closer look")
    ]
    assert "a job of 22 rows" in both(listing)[1] and "2 more rows: see %agent sql" in both(listing)[1]


def test_a_tree_of_a_chosen_session_stays_with_it_until_it_is_forgotten(log, session, notebook):
    write_steps(log.session("other"), 1)
    shown = Tree(notebook, "other")
    notebook.shell.run_cell("%agent new third").raise_error()
    shown.is_current()
    assert "Runs of other" in both(shown)[1]
    log.forget("other", confirm=True)
    assert not shown.is_current() and shown.plain() == "* third: 0 events"


def test_a_summary_counts_the_bars_and_the_prices_that_it_lacks(log, session):
    for number in range(10):
        step = ev.StepStarted(1, f"model {number}", 1, 1)
        end = ev.StepCompleted(1, len(session) + 1, [], "end_turn", None, 0.5 if number else None, 1, 1)
        write(session, ev.RunStarted("Go."), step, end, ev.RunCompleted("", 1), run_id=f"run_{number}")
    for shown in both(log.summary()._repr_mimebundle_()):
        assert "2 more in .cost_by_model · without 1 step of unknown price" in shown


def test_a_long_child_names_its_own_session(session):
    helper = scripted(*[call("recall", position=0)] * 40, "Read.", name="helper", max_steps=None)
    run = session.run("Go.", scripted(call("helper", prompt="Read."), "Done.", tools=[helper]))
    for shown in both(run._repr_mimebundle_()):
        assert re.search(rf"\d+ more lines: see %agent timeline -s {run.children[0].session_id}", shown)


def test_a_quotation_is_not_given_a_second_stop():
    assert [sentence(f"From “{text}”") for text in ("A", "A.", "A?")] == ["From “A”.", "From “A.”", "From “A?”"]
