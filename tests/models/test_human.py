import io

import pytest

import agentnb as nb
from tests.helpers import add, agent, blocks, echo


@pytest.fixture
def type_in(monkeypatch):
    return lambda *lines: monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))


def test_only_what_is_new_is_printed_until_the_history_changes(session, type_in, capsys):
    me = agent(add, model=nb.HumanModel(), system="Count well.")
    type_in('/add {"a": 20, "b": 22}', '/add {"a": 1, "b": 1}', "Done.", "Yes.")
    session.run("Two sums.", me)
    shown = capsys.readouterr().out
    assert [shown.count(part) for part in ("Count well.", "Add two numbers.", "Two sums.", "]\n42")] == [1] * 4
    session.drop("1:5")
    session.run("Sure?", me)
    assert "Count well." in capsys.readouterr().out


@pytest.mark.parametrize(("strategy", "query"), [("bm25", "two Numbers"), ("regex", "numb.rs")])
@pytest.mark.parametrize("successor", ["claude-sonnet-5-6", "openai:gpt-5.4"])
def test_a_person_searches_for_tools_and_a_model_takes_over(api, session, type_in, capsys, strategy, query, successor):
    me = agent(nb.ToolSearch([add, echo], strategy), model=nb.HumanModel())
    type_in("/? (", "/missing", f"/? {query}", '/add {"a": 1, "b": 2}')
    session.run("Go.", me, steps=1)
    shown = capsys.readouterr().out
    assert "add: Add two numbers." in shown and "echo" not in shown
    found = blocks(session.context(), "tool_search_tool_result")[-1]["content"]["tool_references"]
    assert [reference["tool_name"] for reference in found] == ["add"]
    api.script("It is 3.")
    assert session.wake(me.replace(model=successor)).text == "It is 3."
