"""Whatever is done to a history, the next request is one that the API accepts, and the log can rebuild it."""

import contextlib
import io
import os
import random

import pytest
from PIL import Image

import agentnb as nb
from agentnb.context.edits import ranges_in
from tests.helpers import add, assert_all_closed, echo, without_markers
from tests.standin import call, cut_stream, say, search, think, turn

SEEDS = int(os.environ.get("HISTORY_SEEDS", 5))
WEB = {"type": "web_search_20250305", "name": "web_search"}


def picture() -> object:
    """Draw."""
    return Image.open(io.BytesIO(b"P5 1 1 255 x"))


def refuse() -> str:
    """Fail."""
    raise nb.ToolError("no")


def random_agent(rng):
    plain = rng.sample([add, picture, refuse], rng.choice([3, 3, 2]))
    extra = rng.choice([[echo], [echo], [nb.ToolSearch([echo])], [nb.ToolSearch([echo]), WEB], []])
    models = ["claude-sonnet-5-6"] * 4 + ["claude-opus-5-6"] + ["openai:gpt-5.4"] * (WEB not in extra)
    tools = [*sorted(plain, key=lambda tool: tool.__name__), *extra]
    return nb.Agent(
        rng.choice(models), tools=tools, system=rng.choice("AAAB"), sandbox=False, approve=rng.random() < 0.1
    )


def random_reply(rng, body):
    can_search = any("search" in tool.get("type", "") for tool in body["tools"])
    parts = [think(f"thought {rng.random()}")] * (rng.random() < 0.7) + [say("Well.")] * (rng.random() < 0.3)
    parts += [search("echo say back")] * (can_search and rng.random() < 0.5)
    calls = [call("add", a=1, b=2), call("echo", text=rng.choice(["", " ", "x" * 99])), call("picture"), call("refuse")]
    roll = rng.random()
    if roll < 0.55:
        return turn(*parts, *rng.choices(calls, k=rng.randint(1, 3)))
    if roll < 0.62 and can_search and "messages" in body:
        return turn(*parts, search("echo"), stop_reason="pause_turn")
    if roll < 0.68:
        return turn(*parts, rng.choice([say("Cut"), calls[0]]), stop_reason="max_tokens")
    if roll < 0.72:
        return cut_stream()
    return turn(*parts, *[say("Done.")] * (roll < 0.95))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_history_gives_a_valid_request(api, log, seed, monkeypatch, tmp_path):
    if seed % 2:  # keeping folds between wakes must change nothing
        monkeypatch.setattr("agentnb.harness.session_cache.LONG_HISTORY", 1)
        monkeypatch.setattr("agentnb.store.store.LONG_HISTORY", 1)
    rng = random.Random(seed)
    api.respond = lambda body: random_reply(rng, body)
    session, agent, sent = log.session("main"), random_agent(rng), []
    log.subscribe(sent.append, "step_started")

    def somewhere():
        return rng.randrange(max(len(session), 1))

    def ranges():
        return ",".join("{}:{}".format(*sorted([somewhere(), somewhere()])) for _ in range(rng.randint(1, 3)))

    def decide():
        for request in session.last_run.approvals[:1] if session.last_run else ():
            rng.choice([session.approve, session.deny])(request["tool_call_id"], agent=agent)

    actions = [
        *[lambda: session.run("Go.", agent, steps=rng.randint(0, 4), fresh=rng.random() < 0.1)] * 4,
        *[lambda: session.wake(agent, steps=rng.randint(1, 3))] * 4,
        lambda: session.retry(somewhere(), agent, steps=2),
        lambda: session.rewind(max(somewhere(), somewhere())),
        lambda: session.slice(ranges()),
        lambda: session.slice(":"),
        lambda: session.drop(rng.choice([somewhere(), ranges()])),
        lambda: session.pin(somewhere()),
        lambda: session.edit(somewhere(), "Edited."),
        lambda: session.undo(),
        lambda: session.compact(agent),
        lambda: session.emit("note", {}),
        lambda: session.preview(),
        decide,
    ]
    for _ in range(50):
        agent = random_agent(rng) if rng.random() < 0.15 else agent
        with contextlib.suppress(nb.UsageError, nb.ModelError):
            rng.choice(actions)()

    assert len(api.requests) == len(sent) > 2
    for step, request in list(zip(sent, api.requests, strict=True))[::3]:
        rebuilt = log.session(step.session_id).request(step.position)["messages"]
        if "messages" in request and "openai" not in str(rebuilt):
            assert rebuilt == without_markers(request["messages"])
    assert_all_closed(log)
    log.export(tmp_path / "export.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_(tmp_path / "export.duckdb")
        assert other["main"].context() == session.context()


def test_any_text_is_ranges_within_the_session_or_a_usage_error():
    rng, accepted = random.Random(0), 0
    for _ in range(5000):
        typed = "".join(rng.choices("0123::,,- ٣x\n", k=rng.randint(0, 7)))
        with contextlib.suppress(nb.UsageError):
            for (start, stop), part in zip(ranges_in(25, typed), typed.split(","), strict=True):
                expected = eval(
                    f"list(range(25))[{':'.join(str(int(n)) if n.strip() else '' for n in part.split(':'))}]"
                )
                assert list(range(start, stop)) == (expected if ":" in part else [expected])
                accepted += 1
    assert accepted > 300
