import io

import pytest

import agentnb as nb


def double(number: int) -> int:
    """Twice a number."""
    return 2 * number


AGENT = nb.Agent(nb.HumanModel(), system="Count well.", tools=[double], sandbox=False)


def test_a_person_sees_the_request_and_plays_the_turns(session, monkeypatch, capsys):
    typed = ["", "/triple 1", "/double {oops", '/double {"number": 4}', "/double 21", "It is 42."]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    run = session.run("Twice 21?", AGENT)
    assert (run.text, run.cost) == ("It is 42.", 0)
    assert [event.payload["output"] for event in session if event.kind == "tool_completed"] == ["8", "42"]
    shown = capsys.readouterr().out
    for part in ("Count well.", "double: Twice a number.", "Twice 21?", "]\n42", "no tool called triple", "not JSON"):
        assert part in shown


def test_with_no_input_it_says_so_and_the_run_can_resume(session, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with pytest.raises(nb.ModelError, match="nothing here takes input"):
        session.run("Hello?", AGENT)
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello."))
    assert session.wake(AGENT).text == "Hello."
