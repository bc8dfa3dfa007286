"""The Request tab, against what the server was sent and what its cache did."""

import html
import itertools
import json
import random
import re

import agentnb as nb
from agentnb.notebook.widgets.timeline import Timeline
from agentnb.views.request_changes import changes_between
from tests.helpers import add, echo, without_markers
from tests.standin import call, think, turn
from tests.views.helpers import click, scripted, write_steps


def steps_of(session):
    return [event for event in session if event.kind == "step_started"]


def test_every_message_and_character_can_be_reached(api, session, notebook):
    api.script(*(turn(think("Hm."), call("add", a=n, b=1)) for n in range(15)), "Done.")
    agent = nb.Agent(nb.Claude(effort="low", cache="1h"), tools=[add], sandbox=False)
    session.run("".join(f"<{n}> é\x1b[0m" for n in range(25_000)), agent)
    timeline = Timeline(notebook, "main")
    shown = click(timeline, "turn_to", "Request")
    assert "thinking: adaptive summarized, output_config: low, cache: 1h" in shown
    assert session.request(-3)["parameters"]["thinking"] == api.requests[-1]["thinking"]
    assert "Messages 12–31 of 31" in click(timeline, "show_as", "JSON")
    seen = {}
    for start in (20, 0):
        click(timeline, "turn_page", f"messages:{start}")
        while more := re.search(r'"read_on" data-value="([^"]*)"', timeline.frame.html):
            click(timeline, "read_on", more[1])
        found = re.findall(
            r'class="line message[^>]*data-key="(\d+).*?<pre[^>]*>(.*?)</pre>', timeline.frame.html, re.S
        )
        seen |= {int(index): json.loads(html.unescape(re.sub("<[^>]*>", "", text))) for index, text in found}
    assert [seen[index] for index in sorted(seen)] == without_markers(api.requests[-1]["messages"])


def test_the_cache_stops_matching_when_the_servers_does(api, session):
    rng, options, stops = random.Random(1), {"system": "Be brief. " * 2000, "tools": [add], "model": nb.Claude()}, set()
    for lap in range(14):
        changes = {
            1: {"system": "Be long. " * 2000},
            3: {"tools": [add, echo]},
            5: {"model": nb.Claude(effort="low")},
            7: {"model": nb.Claude("claude-opus-5-6", effort="low")},
        }
        options |= changes.get(lap, {})
        if lap > 8 and lap % 2:
            session.edit(rng.choice([e.position for e in session if e.kind == "tool_completed"]), f"Edit {lap}")
        api.script(turn(think(f"Hm {lap}"), call("add", a=lap, b=1)), "Done.")
        session.run(f"Lap {lap}", nb.Agent(sandbox=False, **options))
    steps = steps_of(session)
    for before, after in itertools.pairwise(steps):
        changes = changes_between(session.request(before.position), session.request(after.position))
        earlier, usage = (nb.Usage.of(session[step.position + 1].body.usage) for step in (before, after))
        assert (usage.cache_read_tokens == earlier.context_tokens) == (not changes.stops_at)
        stops.add(changes.stops_at.rstrip(" 0123456789"))
    assert stops == {"", "the system prompt", "the tools", "the settings", "the model", "message"}


def test_it_says_what_changed_and_why(api, session, notebook):
    api.script(call("echo", text="one\ntwo"), turn(think("Hm."), call("add", a=1, b=1)), "Done.", "Again.")
    session.run("Go", agent := nb.Agent(tools=[add, echo], sandbox=False))
    session.edit(4, "one\nthree")
    session.run("More", agent)
    shown = click(Timeline(notebook, "main"), "turn_to", "Request")
    assert "2 messages added. 1 message changed. Thinking left out of 1 message. At position 12: Edit" in shown
    assert "It stops matching at message 3." in shown and "-two +three" in shown
    assert re.search("2 assistant.*The cache stops matching here ?3 user changed", shown)


def test_a_nested_run_opens_with_its_own_requests(session, notebook):
    critic = scripted("All fine", name="critic", system="Find fault.")
    session.run("Go", scripted(nb.ScriptedModel.call("critic", prompt="Check"), "Done", tools=[critic]))
    timeline = Timeline(notebook, "main")
    click(timeline, "select", 3)
    child = re.search(r'"enter" data-value="(\w+)"', timeline.frame.html)[1]
    assert click(timeline, "enter", child).startswith("main › critic")
    click(timeline, "next")
    assert "Find fault." in click(timeline, "turn_to", "Request") and "data-before" not in timeline.frame.html
    click(timeline, "enter")
    assert timeline.inside is None and timeline.selected.position == 3


def test_every_match_can_be_reached_in_either_direction(session, notebook, monkeypatch):
    monkeypatch.setattr("agentnb.views.search.FIRST_BATCH", 50)
    write_steps(session, 160)
    timeline = Timeline(notebook, "main")
    assert "at most 161 found" in click(timeline, "search", search="birds")
    for move, positions in ((timeline.next, range(3, 640, 4)), (timeline.previous, [*range(635, 0, -4), 0])):
        assert [move(None) or timeline.selected.position for _ in positions] == [*positions]
    assert "· 161 found" in click(timeline, "seek", 401) and timeline.selected.position == 403
