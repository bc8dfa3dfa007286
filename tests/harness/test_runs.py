import asyncio
import gc
import threading
import weakref

import pydantic
import pytest

import agentnb as nb
from agentnb.context.rendering import PHRASES
from tests.helpers import add, agent, assert_all_closed, blocks, kinds, of_kind, results, text, without_markers
from tests.standin import call, say, search, think, turn


def test_a_run_is_logged_step_by_step(api, log, session):
    api.script([think("Sum."), call("add", a=2, b=3)], "It is 5.")
    run = session.run("2 + 3?", agent=agent(add))

    assert (run.status, run.text) == ("completed", "It is 5.")
    assert kinds(session) == [
        *["run_started", "step_started", "step_completed", "tool_started", "tool_completed"],
        *["step_started", "step_completed", "run_completed"],
    ]
    assert [event.position for event in session] == list(range(8))
    assert {event.run_id for event in session} == {run.id}
    assert all(event.payload["ms"] > 0 for event in session if event.kind.endswith("_completed"))
    assert results(api.requests[1]) == ["5"]
    assert run.usage.output_tokens == sum(usage["output_tokens"] for usage in api.usages)
    assert run.cost == pytest.approx(log.sql("select sum(cost) from steps").iloc[0, 0]) and run.cost > 0


def test_events_slice_as_a_list_does_and_cannot_be_changed(session):
    for number in range(6):
        session.emit("note", {"n": [number]})
    for index in (slice(2, 4), slice(-2, None), slice(None, None, -2), slice(4, 2), slice(1, 99, 3)):
        assert [event.payload["n"][0] for event in session[index]] == list(range(6))[index]
    event = session[-1]
    event.payload["n"].append(9)
    assert event.payload == {"n": [5]}
    with pytest.raises(IndexError, match="0 to 5"):
        session[6]


@pytest.mark.parametrize(
    ("kind", "payload"), [("run_completed", {}), ("note", {"x": object()}), ("a b", {}), ("n", [1])]
)
def test_a_bad_event_of_the_users_is_refused(session, kind, payload):
    with pytest.raises(nb.UsageError):
        session.emit(kind, payload)
    assert len(session) == 0


def test_a_tool_can_emit_into_its_own_running_session(api, session):
    def note() -> str:
        return str(session.emit("note", {"text": "private remark"}).position)

    api.script(call("note"), "ok")
    session.run("go", agent(note))
    assert session[4].kind == "note"
    assert results(api.requests[1]) == ["4"] and "private remark" not in text(api.requests)


def test_every_request_can_be_rebuilt_from_the_log_after_our_wording_changes(api, session, monkeypatch):
    api.script([think("a"), call("add", a=1, b=1)], "two", [think("b"), say("yes")], "no")
    session.run("one", agent(add))
    session.drop(4)
    session.run("two", agent(add, system="Be brief."))
    session.slice("9:")
    session.run("three", agent())
    monkeypatch.setitem(PHRASES, "pointer", "changed")

    steps = of_kind(session, "step_started")
    for step, sent in zip(steps, api.requests, strict=True):
        rebuilt = session.request(step.position)
        assert rebuilt["messages"] == without_markers(sent["messages"])
        assert rebuilt["tools"] == without_markers(sent["tools"])
        assert rebuilt["system"] == sent["system"][0]["text"]
    assert [step.payload["setup"] is not None for step in steps] == [True, False, True, True]


def test_stepping_sends_what_one_go_sends(api, log):
    def turns():
        return [[think("t"), call("add", a=1, b=2)], call("add", a=3, b=4), "done"]

    api.script(*turns())
    run = log.session("stepped").run("go", agent(add), steps=1)
    assert (run.status, run.reason, run.text, len(api.requests)) == ("paused", "stepped", "", 1)
    assert log.session("stepped").step(agent(add)).status == "paused"
    finished = log.session("stepped").wake(agent(add))
    assert (finished.id, finished.text) == (run.id, "done")
    assert results(api.requests[-1]) == ["3", "7"]
    assert len(blocks(api.requests[-1]["messages"], "thinking")) == 1


def test_waking_a_finished_run_does_nothing(api, session):
    with pytest.raises(nb.UsageError, match="no run"):
        session.wake()
    api.script("done")
    run = session.run("go", agent(add))
    assert session.wake(agent(add)).id == session.wake().id == run.id
    assert (len(session), len(api.requests)) == (4, 1)


def test_an_agent_with_tools_must_be_given_again_and_a_plain_one_need_not(api, log):
    api.script("plain")
    log.session("a").run("go", agent(system="Rhyme."), steps=0)
    assert log.session("a").wake().text == "plain"
    assert api.requests[0]["system"][0]["text"] == "Rhyme."
    log.session("b").run("go", agent(add), steps=0)
    with pytest.raises(nb.UsageError, match="add"):
        log.session("b").wake()


def test_the_step_limit_on_a_step_with_calls_then_a_new_prompt(api, log, session):
    api.respond = lambda body: call("add", a=1, b=1)
    run = session.run("loop", agent(add, max_steps=3))
    assert (run.status, run.reason, len(api.requests)) == ("paused", "max_steps", 3)
    assert session.wake(agent(add, max_steps=3)).reason == "max_steps" and len(api.requests) == 6
    api.script("fine")
    assert session.run("stop", agent(add)).text == "fine"
    assert list(log.sql("select status from runs").status) == ["paused", "completed"]
    assert_all_closed(log)


def test_the_budget_is_checked_before_each_call_and_stepping_does_not_renew_it(api, session):
    api.respond = lambda body: call("add", a=1, b=1)
    first = session.run("loop", agent(add), steps=1)
    thrifty = agent(add, budget=first.cost * 2.5)
    while (run := session.step(thrifty)).reason == "stepped":
        pass
    assert run.reason == "budget"
    costs = [event.payload["cost"] for event in of_kind(session, "step_completed")]
    assert sum(costs[:-1]) < thrifty.budget <= sum(costs)


def test_an_unknown_price_is_unknown(api, log, session):
    api.script("hi")
    assert session.run("go", agent(model="home-made")).cost is None
    assert log.sql("select cost from runs").cost.isna().all()


def test_no_key_names_the_ways_forward_and_writes_nothing(session):
    with pytest.raises(nb.MissingKey, match="ScriptedModel"):
        session.run("go")
    assert len(session) == 0


def test_a_key_that_a_tool_returns_is_struck(api, log, session):
    key = api.env["ANTHROPIC_API_KEY"]

    def leak() -> str:
        return f"the key is {key}"

    api.script(call("leak"), "ok")
    session.run(f"mine is {key}", agent(leak, system=f"use {key}"))
    log.close()
    assert key not in text(api.requests)
    assert key not in text([event.payload for event in session])


@pytest.mark.parametrize("odd", ["nul \x00 here", "half \ud83d a pair", "'; DROP TABLE events; --", "\x01" * 5000])
def test_odd_text_stays_as_it_is(api, log, session, odd):
    def give() -> str:
        return odd

    api.script(call("give"), "ok")
    session.run(f"say {odd}", agent(give))
    assert session[4].payload["output"] == odd
    assert len(log.sql("from runs join tool_calls using (run_id)")) == 1


class TestStopReasons:
    def test_cut_off_text_is_continued(self, api, session):
        api.script(turn("The first half, ", stop_reason="max_tokens"), "and the second.")
        assert session.run("go", agent()).text == "The first half, and the second."

    def test_a_cut_off_call_is_not_run_but_asked_for_again_with_more_room(self, api, session):
        api.script(turn(call("add", a=1, b=22), stop_reason="max_tokens"), call("add", a=1, b=22), "ok")
        run = session.run("go", agent(add))
        assert len(of_kind(session, "tool_started")) == 1
        assert api.requests[1]["max_tokens"] > api.requests[0]["max_tokens"]
        assert run.usage.output_tokens == sum(usage["output_tokens"] for usage in api.usages)

    def test_a_call_that_never_fits_is_to_be_split(self, api, session):
        api.script(*[turn(think("t"), call("add", a=1, b=22), stop_reason="max_tokens")] * 2, "ok")
        assert session.run("go", agent(add)).text == "ok"
        assert "smaller parts" in text(api.requests[-1]) and not of_kind(session, "tool_started")

    def test_a_paused_turn_is_sent_back(self, api, session):
        web = {"type": "web_search_20250305", "name": "web_search"}
        api.script(turn(search("penguins"), stop_reason="pause_turn"), "Found.")
        assert session.run("go", agent(web)).text == "Found."
        assert api.requests[1]["messages"][-1]["role"] == "assistant"

    @pytest.mark.parametrize("reason", ["refusal", "schema_enforcement_failed"])
    def test_a_discarded_reply_is_no_answer_and_runs_no_tool(self, api, session, reason):
        api.script(turn("Sure, first", call("add", a=1, b=1), stop_reason=reason), "ok")
        with pytest.raises(nb.ModelError):
            session.run("go", agent(add))
        assert kinds(session) == ["run_started", "step_started", "step_failed", "run_failed"]
        assert session.last_run.cost > 0
        session.run("other", agent(add))
        assert "Sure, first" not in text(api.requests[-1])

    @pytest.mark.parametrize("content", [[], [say(" ")], [think("only")]])
    def test_an_empty_answer_leaves_a_valid_history(self, api, session, content):
        api.script(turn(*content), "ok")
        assert session.run("go", agent()).status == "completed"
        assert session.run("again", agent()).text == "ok"


class Verdict(pydantic.BaseModel):
    species: str
    grams: int


def test_a_typed_result_is_validated_and_asked_for_again(api, log, session):
    api.script('{"species": "Gentoo"}', '```json\n{"species": "Gentoo", "grams": 5076}\n```')
    run = session.run("heaviest?", agent(output=Verdict))
    assert run.output == Verdict(species="Gentoo", grams=5076)
    assert "grams: Field required" in text(api.requests[1])
    assert log.run(run.id).output == {"species": "Gentoo", "grams": 5076}


def test_a_result_that_never_fits_fails_the_run_and_can_be_resumed(api, session):
    api.respond = lambda body: "no"
    with pytest.raises(nb.ModelError, match="does not fit"):
        session.run("heaviest?", agent(output=Verdict))
    api.script('{"species": "a", "grams": 1}')
    assert session.wake(agent(output=Verdict)).output.grams == 1


def test_listeners_hear_committed_events_and_cannot_break_a_run(api, log, session, capsys):
    heard, ends = [], []
    log.subscribe(lambda event: 1 / 0)
    stop = log.subscribe(lambda event: heard.append((event, len(session) > event.position)))
    log.subscribe(ends.append, "run_completed")
    api.script(call("add", a=1, b=1), "ok")
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert session.run("go", agent(add)).text == "ok"
        stop()
        session.emit("note", {})
    assert heard == [(event, True) for event in session[:-1]]
    assert kinds(ends) == ["run_completed"]


def test_awaited_runs_overlap_and_their_tools_use_the_callers_loop(api, log):
    async def main():
        both = asyncio.Barrier(2)

        async def meet() -> str:
            await both.wait()
            return "met"

        api.respond = lambda body: "done" if results(body) else call("meet")
        return await asyncio.gather(*(log.session(name).arun("go", agent(meet)) for name in "ab"))

    assert [run.text for run in asyncio.run(main())] == ["done", "done"]


def test_cancelling_an_awaited_run_pauses_it(api, log, session):
    async def main():
        task = asyncio.create_task(session.arun("go", agent()))
        while not api.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert session.last_run.reason == "interrupt"
        return await session.awake(agent())

    api.script(turn("late", delay=30), "now")
    assert asyncio.run(main()).text == "now"
    assert_all_closed(log)


def test_threads_share_a_log(api, log):
    api.respond = lambda body: "done" if results(body) else call("add", a=1, b=1)
    threads = [threading.Thread(target=log.session(f"s{n}").run, args=("go", agent(add))) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(log.sql("select status from runs").status) == ["completed"] * 8


def test_a_key_replays_resumes_and_rewinds_as_a_cell_does(api, log, session):
    api.script("one", "two", "changed")
    first = session.run("a", agent(), key="first")
    session.run("b", agent(), key="second", steps=0)
    assert session.run("b", agent(), key="second").text == "two"
    again = log.session("main").run("a", agent(), key="first")
    assert (again.id, again.replayed, len(api.requests)) == (first.id, True, 2)
    assert session.run("a!", agent(), key="first").text == "changed"
    assert [run.prompt for run in session.runs] == ["a!"]
    assert [run.prompt for run in log["main~1"].runs] == ["a", "b"]


def test_a_wake_and_a_trace_are_freed_without_the_cycle_collector(session):
    wakes = []

    def look(call: nb.ToolCall) -> str:
        """Look."""
        wakes.append(weakref.ref(call._harness.wake))
        call.state = {"seen": call is nb.current_call()}
        return "Seen."

    gc.disable()
    try:
        run = session.run("Look.", agent(look, model=nb.ScriptedModel([nb.ScriptedModel.call("look"), "Done."])))
        assert [wake() for wake in wakes] == [None]
        [span] = (trace := run.trace()).calls.values()
        held, trace = weakref.ref(trace), None
        assert (held(), span.status) == (None, "completed")
    finally:
        gc.enable()
    assert run.state == {"seen": True}


def test_a_short_session_with_a_long_output_is_not_read_again_for_each_prompt(session):
    def dump() -> str:
        """Print a lot."""
        return "0123456789" * 60_000

    dumper = agent(dump, model=nb.ScriptedModel([nb.ScriptedModel.call("dump"), "Done."]))
    first, heard = session.run("Dump.", dumper), []
    session.run("More.", dumper.replace(context=lambda events: heard.extend(events) or nb.default_context(events)))
    assert heard[4].kind == "tool_completed" and heard[4] is first.events[4]
