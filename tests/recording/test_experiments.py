"""Experiments on runs that other frameworks made."""

import agentnb as nb
from tests.recording.loops import SYSTEM, on_messages, script, weather
from tests.standin import call


def test_imported_scores_compare(log, samples):
    result = nb.compare(log.import_(samples / "tau-bench-airline.json").scores)
    assert result.summary["mean"].tolist() == [14 / 40]


def test_a_recording_can_be_ablated(log, api):
    script(api)
    with log.record("mine") as session:
        on_messages()
    api.respond = lambda body: "Cold." if "°C in Rome" in str(body["messages"]) else "Mild."
    cause = session.ablate(nb.Agent(sandbox=False), score=lambda run: run.text == "Mild.")
    assert [session[position].body.output for position in cause.positions] == ["4 °C in Rome"]
    assert {request["system"][0]["text"] for request in api.requests[2:]} == {SYSTEM}


def test_a_recording_can_be_bisected_with_its_own_tool(log, api):
    api.script(call("weather", city="Oslo"), call("weather", city="Atlantis"), call("weather", city="Rome"), "Wrong.")
    with log.record("mine") as session:
        on_messages()
    api.respond = lambda body: (
        call("weather", city="Bern")
        if "°C in Bern" not in str(body["messages"])
        else ("Wrong." if "Atlantis" in str(body["messages"]) else "Right.")
    )
    agent = nb.Agent(tools=[nb.tool(weather, effects=False)], sandbox=False)
    blame = session.bisect(agent, score=lambda run: run.text == "Right.")
    assert (blame.verdict, session[blame.position].body.step) == ("step", 2)
