"""`context=`, `middleware=` and `sandbox=`."""

import dataclasses

import pytest

import agentnb as nb
from tests.helpers import add, agent, assert_all_closed, blocks, of_kind, results, text, without_markers
from tests.standin import call, think


def thoughtful(api, steps):
    api.script(*([think(f"t{n}"), call("add", a=n, b=n)] for n in range(steps)), "done")


def assert_rebuildable(api, session):
    for step, sent in zip(of_kind(session, "step_started"), api.requests, strict=True):
        assert session.request(step.position)["messages"] == without_markers(sent["messages"])


def test_our_own_context_goes_through_the_door_unchanged(api, session):
    thoughtful(api, 3)
    session.run("go", agent(add, context=lambda events: nb.default_context(events)))
    assert len(blocks(api.requests[-1]["messages"], "thinking")) == 3
    assert not any(step.payload["sent"] for step in of_kind(session, "step_started"))


def test_a_sliding_window_gives_valid_requests_that_the_log_can_rebuild(api, session):
    def last_two_steps(events):
        messages = nb.default_context(events)
        return messages[:1] + messages[1:][-4:]

    thoughtful(api, 5)
    sliding = agent(add, context=last_two_steps)
    session.run("go", sliding)
    assert results(api.requests[-1]) == ["6", "8"]
    assert len(session.context(sliding)) == 5
    assert_rebuildable(api, session)
    api.script("ok")
    session.run("with the default again", agent(add))
    assert len(results(api.requests[-1])) == 5


def test_middleware_wraps_in_order_and_its_changes_keep_thinking_and_a_small_log(api, session):
    order = []

    def outer(request, call_next):
        order.append("outer")
        request.messages[0]["content"][0]["text"] += " (politely)"
        return call_next(dataclasses.replace(request, system="Changed."))

    def inner(request, call_next):
        order.append(request.system)
        return call_next(request)

    thoughtful(api, 4)
    session.run("go", agent(add, middleware=[outer, inner]))
    assert order[:2] == ["outer", "Changed."]
    assert api.requests[-1]["messages"][0]["content"][0]["text"] == "go (politely)"
    assert len(blocks(api.requests[-1]["messages"], "thinking")) == 4
    assert max(len(step.payload["sent"]["added"]) for step in of_kind(session, "step_started")) == 2
    assert_rebuildable(api, session)


def test_middleware_can_answer_by_itself_or_ask_twice(api, log):
    cached = agent(middleware=[lambda request, call_next: nb.Reply([{"type": "text", "text": "cached"}])])
    assert log.session("a").run("go", cached).text == "cached" and not api.requests

    api.script("first", "second")
    run = log.session("b").run("go", agent(middleware=[lambda request, ask: ask(request) and ask(request)]))
    assert run.text == "second"
    assert run.usage.output_tokens == sum(usage["output_tokens"] for usage in api.usages)
    assert_all_closed(log)


def test_middleware_that_returns_nothing_is_told_so(api, log, session):
    api.script("lost")
    with pytest.raises(nb.UsageError, match="return call_next"):
        session.run("go", agent(middleware=[lambda request, call_next: call_next(request) and None]))
    assert_all_closed(log)


class Tape:
    """A sandbox whose state is the list of what it was told."""

    isolated = alive = True
    confinement = "tape"

    def __init__(self, blobs=None, lines=()):
        self.blobs, self.lines, self.unrestored, self.provisioned = blobs, list(lines), {}, 0

    def provision(self, blobs, snapshot):
        self.provisioned += 1
        return Tape(blobs, blobs.get(snapshot).decode().split() if snapshot else [])

    def execute(self, language, source):
        self.lines.append(source)
        return nb.Execution(" ".join(self.lines))

    def snapshot(self):
        return nb.Snapshot(self.blobs.put(" ".join(self.lines).encode()))

    def close(self):
        pass


def test_a_sandbox_of_ones_own_is_started_lazily_and_restored_in_a_fork(api, session):
    tape = Tape()
    api.script("no code", call("python", code="a"), call("bash", command="b"), "ok", call("python", code="c"), "ok")
    session.run("talk", nb.Agent(sandbox=tape))
    assert tape.provisioned == 0
    session.run("work", nb.Agent(sandbox=tape))
    session.fork(of_kind(session, "tool_completed")[0].position + 1).wake(nb.Agent(sandbox=tape))
    assert (results(api.requests[3]), results(api.requests[-1]), tape.provisioned) == (["a", "a b"], ["a", "a c"], 2)
    assert "python" in text(api.requests[0]["tools"])
