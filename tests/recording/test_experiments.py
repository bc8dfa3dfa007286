"""Experiments on runs that other frameworks made."""

import agentnb as nb
from tests.recording.loops import SYSTEM, on_messages, script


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
