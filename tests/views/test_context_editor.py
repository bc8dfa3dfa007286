"""The editor's preview is the next request, whatever the history and the draft."""

import contextlib
import os
import random

import pytest

import agentnb as nb
from agentnb.context.preview import preview
from agentnb.context.transcript import Transcript
from agentnb.notebook.widgets.context import ContextEditor
from agentnb.views.context import by_kind, by_tool
from tests.context.test_random_histories import picture, refuse
from tests.helpers import add, echo, without_markers
from tests.standin import call, say, think, turn
from tests.views.helpers import click, run_commands, scripted, words, write_steps

SEEDS = int(os.environ.get("HISTORY_SEEDS", 6))
TEXTS = [
    "New.",
    "Why?",
    "a\\",
    "-s other",
    " two\n\n  lines ",
    "$x {y} 'q\" # é",
    ">>> 1\n... 2",
    "%time 1\n!ls?",
    "??",
]


def random_reply(rng, body):
    calls = [call("add", a=1, b=2), call("echo", text="x" * 99), call("picture"), call("refuse")]
    thought = [think(f"thought {rng.random()}")] if rng.random() < 0.7 else []
    if "You summarise" not in str(body["system"]) and rng.random() < 0.6:
        return turn(*thought, *rng.choices(calls, k=rng.randint(1, 3)))
    return turn(*thought, say("Done."))


def states(rows):
    return {row.position: (row.state == "sent", row.pinned) for row in rows if row.kind != "summary"}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_preview_is_the_next_request(api, session, notebook, seed):
    rng = random.Random(seed)
    api.respond = lambda body: random_reply(rng, body)
    agent = nb.Agent(tools=[add, echo, picture, refuse], sandbox=False)
    session.run("Start.", agent)
    for lap in range(4):
        session.run("Go.", agent, steps=rng.randint(1, 3))
        with contextlib.suppress(nb.UsageError):
            somewhere = f"{rng.randrange(len(session))}:"
            rng.choice([session.slice, session.pin, session.drop])(somewhere)
        with contextlib.suppress(nb.UsageError):
            if lap % 2 == seed % 2:
                session.compact(agent)

        editor = ContextEditor(notebook, "main")
        request, had_summary = editor.draft.request, any(row.kind == "summary" for row in session.preview().rows)
        click(editor, "poll")
        for _ in range(rng.randint(1, 10)):
            at, other = rng.choice([*request.items]), rng.choice([*request.items])
            operation = rng.choice(["keep", "keep", "leave", "leave", "pin", "unpin", "type", "drag"])
            before = states(map(request.row, request.positions()))
            if operation == "type":
                click(editor, "type", **{editor.field_of(at): rng.choice(TEXTS)})
            elif operation == "drag":
                click(editor, rng.choice(["keep", "leave"]), f"{min(at, other)}:{max(at, other)}")
            else:
                click(editor, operation, at)
                after = states(map(request.row, request.positions()))
                shown, pinned = before[at]
                wanted = {"keep": (True, pinned), "leave": (False, False), "pin": (True, True), "unpin": (shown, False)}
                assert after[at] == wanted[operation]
                assert all(request.items[p][0] is request.items[at][0] for p in after if after[p] != before[p])
            assert not editor.message

        shown, messages = request.preview(request.positions()), list(request.messages)
        if editor.draft.changes:
            click(editor, "apply")
            run_commands(editor)
        assert not editor.draft.changes and messages == session.context()
        done = session.preview()
        assert {**vars(shown), "edits": 0} == {**vars(done), "edits": 0}
        assert any(row.kind == "summary" for row in done.rows) == (
            had_summary and any(row.state == "summarised" for row in done.rows)
        )

        transcript = Transcript.of(session[:])
        (layout := transcript.layout()).messages()
        assert done.tokens == round(layout.tokens * transcript.tokens_per_estimate)
        assert sum(done.uses.values()) == pytest.approx(done.tokens, abs=len(done.uses) / 2)
        assert done.sent_items == sum(row.state == "sent" for row in done.rows)
        asked = len(api.requests)
        session.run("Next.", agent, steps=1)
        assert without_markers(api.requests[asked]["messages"])[: len(messages)] == messages


def test_a_draft_outlasts_its_widget_and_new_events_but_is_not_saved_as_done(session, notebook):
    write_steps(session, 2)
    editor = ContextEditor(notebook, "main")
    click(editor, "leave", 4)
    click(editor, "type", **{editor.field_of(8): "Typed."})
    write_steps(session, 1, "run_2")
    assert "nothing was done" in click(editor, "apply")
    for each in (editor, ContextEditor(notebook, "main")):
        assert "holds 7 of 8 items" in (shown := click(each, "poll")) and "%agent drop 4 %agent edit 8 Typed." in shown
        assert "holds 8 of 8 items" in words(each.html(interactive=False))
    session.rewind(5)
    write_steps(session, 2, "run_3")
    assert [change.command for change in ContextEditor(notebook, "main").draft.changes] == ["%agent drop 4"]


def test_while_a_run_is_at_work_the_editor_says_that_it_is_behind(session, notebook):
    editor = ContextEditor(notebook, "main")
    run = session.run("Go", scripted(lambda request: str("A run is at work" in click(editor, "poll"))))
    assert run.text == "True" and "holds 2 of 2 items" in (shown := click(editor, "poll")) and "at work" not in shown


def test_the_window_is_divided_by_kind_and_by_tool(api, session, notebook):
    api.script(turn(think("Hm."), call("echo", text="x" * 4000), call("picture"), call("add", a=1, b=2)), "Done.")
    session.run("Go.", nb.Agent(tools=[add, echo, picture], sandbox=False))
    shown = preview(session[:])
    assert [*by_kind(shown)] == ["system", "tools", "prompts", "replies", "thinking", "calls", "results", "images"]
    tools = {tool.name: tool.kinds for tool in by_tool(shown)}
    assert [*tools][:2] == ["echo", "picture"] and "images" in tools["picture"]
    assert tools["echo"]["calls"] == pytest.approx(tools["echo"]["results"], rel=0.05)
    editor = ContextEditor(notebook, "main")
    click(editor, "list_tool", "echo")
    click(editor, "leave", ":")
    request = editor.draft.request
    assert [row.label for row in map(request.row, request.positions()) if row.state != "sent"] == ["result of echo"]
