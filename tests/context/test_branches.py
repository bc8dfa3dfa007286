import pytest

import agentnb as nb
from tests.helpers import add, agent, assert_all_closed, blocks, kinds, of_kind, results, text, without_markers
from tests.standin import call, think


@pytest.fixture
def worked(api, session):
    """0 prompt; 1-4 and 5-8 a step with its call; 9-10 the answer; 11 the end."""
    api.respond = lambda body: [
        think("t"),
        call("add", a=len(results(body)), b=1) if len(results(body)) < 2 else "done",
    ]
    session.run("go", agent(add))
    return session


def test_a_fork_copies_nothing_and_counts_shared_work_once(log, worked):
    fork = worked.fork(5, name="b")
    assert fork[:] == worked[:5]
    assert len(log.sql("from events")) == 12
    run = fork.wake(agent(add))
    assert run.continues_run_id == worked[0].run_id != run.id
    assert len(log.sql("from steps")) == 3 + 2
    assert list(log.sql("from history(?)", [fork.id]).kind) == kinds(fork)
    assert log.sql("from sessions where name = 'b'").loc[0, ["parent_session_id", "forked_at"]].tolist() == [
        worked.id,
        5,
    ]


def test_a_fork_at_any_position_goes_on_from_exactly_its_parents_prefix(api, log, worked):
    parent = without_markers(api.requests[-1])
    for position in range(1, len(worked) + 1):
        del api.requests[:], api.usages[:]
        assert worked.fork(position).wake(agent(nb.tool(add, idempotent=True))).text == "done"
        for request in api.requests[:1]:
            shared = 1 + 2 * len(of_kind(worked[:position], "step_completed"))
            assert without_markers(request)["messages"][:shared] == parent["messages"][:shared]
            assert without_markers(request)["tools"] == parent["tools"]
        assert worked.fork(position).run("instead", agent(add)).status == "completed"
    assert_all_closed(log)


def test_a_rewind_moves_the_name_and_keeps_what_it_left(log, worked):
    other_handle, old_id = nb.Log(log.path).session("main"), worked.id
    worked.rewind(-3)
    assert len(other_handle) == 9 and other_handle.id != old_id
    assert (log["main~1"].id, len(log["main~1"]), len(log.session(old_id))) == (old_id, 12, 12)
    worked.rewind(5)
    assert set(log.sql("select name from sessions").name.dropna()) == {"main", "main~1"}


@pytest.mark.parametrize(
    ("position", "kept", "requests", "calls"), [(None, 0, 3, 2), (6, 5, 2, 1), (8, 7, 1, 1), (11, 0, 3, 2)]
)
def test_retry_forks_before_a_run_a_step_or_a_call(api, log, worked, position, kept, requests, calls):
    del api.requests[:]
    run = worked.retry(position, agent(add, model="claude-opus-5-6"))
    assert (run.text, run.events[0].position, len(of_kind(run.events, "tool_started"))) == ("done", kept, calls)
    assert [request["model"] for request in api.requests] == ["claude-opus-5-6"] * requests
    assert len(log["main~1"]) == 12


def test_a_slice_marks_its_gaps_and_can_be_taken_back(api, worked):
    whole = worked.context()
    worked.slice("0,9:")
    assert [message["role"] for message in worked.context()] == ["user", "user", "assistant"]
    assert "Positions 1:9" in text(worked.context())
    worked.slice(":")
    assert worked.context() == whole


def test_a_result_brings_its_call_and_a_call_leaves_a_pointer(worked):
    worked.slice("0,2,8")
    assert len(blocks(worked.context(), "tool_use")) == 2
    assert results({"messages": worked.context()}) == ["[Left out; recall position 4]", "2"]


def test_invalid_thinking_stays_out_for_good(api, worked):
    worked.drop(4)
    assert worked.preview().thinking_lost == 2 and worked.preview().uncached_tokens > 0
    api.script("ok")
    worked.run("next", agent(add))
    worked.undo()
    assert results({"messages": worked.context()}) == ["1", "2"]
    assert len(blocks(worked.context(), "thinking")) == 1


@pytest.mark.parametrize("changed", [agent(add, system="New."), agent(add, nb.tool(len, name="size")), agent()])
def test_other_tools_or_instructions_in_the_middle_of_a_run(api, worked, changed):
    changed.tools[1:] = [nb.tool(lambda: 0, name="zero")] * len(changed.tools[1:])
    assert worked.fork(9).wake(changed).text == "done"
    assert not blocks(api.requests[-1]["messages"], "thinking")


def test_an_edit_changes_what_the_model_sees_and_not_what_happened(log, worked):
    worked.edit(8, "what if 42")
    worked.edit(0, "another prompt")
    assert results({"messages": worked.context()}) == ["1", "what if 42"]
    assert worked.context()[0]["content"] == [{"type": "text", "text": "another prompt"}]
    assert worked[8].payload["output"] == "2"
    worked.undo(12)
    assert "what if" not in text(worked.context()) and "another prompt" in text(worked.context())


def test_pins_outlast_slices_and_compaction(api, log, worked):
    worked.pin(4)
    worked.slice("9:")
    assert results({"messages": worked.context()}) == ["1"]
    api.script("We added things.")
    worked.compact(agent(add))
    assert "done" in text(api.requests[-1])
    assert text(worked.context()).count("We added things.") == 1 and "done" not in text(worked.context())
    assert results({"messages": worked.context()}) == ["1"]
    assert len(log.sql("from steps")) == 4
    worked.undo()
    assert "done" in text(worked.context()) and "We added" not in text(worked.context())


def test_a_summary_that_a_pin_splits_names_all_that_it_stands_for(api, worked):
    worked.pin(4)
    api.script("We added things.")
    worked.compact(agent(add))
    told = [message["content"][0].get("text") for message in worked.context() if message["role"] == "user"]
    assert told[0].startswith("[A summary of positions 0:11 ") and told[2].startswith("[Positions 5:11 ")
    *before, summary = worked
    old = summary._replace(body=summary.body._replace(names_first_gap=True))
    assert nb.default_context([*before, old])[0]["content"][0]["text"].startswith("[A summary of positions 0:1 ")


def test_compacting_an_unfinished_run_keeps_its_prompt_and_its_open_call(api, worked):
    fork = worked.fork(7)
    api.script("Summary.", "ok")
    fork.compact(agent(add))
    fork.wake(agent(add))
    assert results(api.requests[-1]) == ["2"]
    assert "Summary." in text(api.requests[-1]) and '"go"' in text(api.requests[-1])


def test_a_fresh_run_sees_no_history_and_the_next_sees_it_all(api, worked):
    api.script("alone", "together")
    worked.run("fresh", agent(add), fresh=True)
    worked.run("again", agent(add))
    assert [len(request["messages"]) for request in api.requests[-2:]] == [1, 9]


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda s: s.fork(13), "0 to 12"),
        (lambda s: s.rewind(-13), "0 to 12"),
        (lambda s: s.rewind("x"), "whole number"),
        (lambda s: s.fork(1, name="main"), "already"),
        (lambda s: s.slice("3:1"), "0 to 11"),
        (lambda s: s.slice("1-3"), "0:4,7,20:"),
        (lambda s: s.slice(""), "not a range"),
        (lambda s: s.slice("1:2:3"), "not a range"),
        (lambda s: s.slice("0:99"), "0 to 12"),
        (lambda s: s.drop("11"), "0, 2, 4, 6, 8, 10"),
        (lambda s: s.edit(11, "x"), "0, 2, 4, 6, 8, 10"),
        (lambda s: s.edit(0, " "), "drop"),
        (lambda s: s.undo(), "none"),
        (lambda s: s.retry(99, agent(add)), "0 to 11"),
        (lambda s: s.request(0), "1, 5, 9"),
        (lambda s: s.run(" \n", agent()), "empty"),
        (lambda s: s.pull("x"), "no code has run"),
    ],
)
def test_a_mistake_says_what_is_valid_in_one_line_and_writes_nothing(log, worked, mistake, says):
    with pytest.raises(nb.UsageError, match=says) as raised:
        mistake(worked)
    assert "\n" not in str(raised.value)
    assert (len(log.sql("from events")), len(log.sql("from sessions"))) == (12, 1)


@pytest.mark.parametrize("retried", [0, 1])
def test_retrying_one_call_leaves_its_siblings_alone(api, log, session, retried):
    made = []
    marker = agent(nb.tool(lambda n: made.append(n) or len(made), name="mark"))
    api.script([call("mark", n=0), call("mark", n=1)], "ok", "ok")
    session.run("go", marker)
    start = next(event for event in of_kind(session, "tool_started") if event.payload["slot"] == retried)
    session.retry(start.position, marker)
    assert made[2:] == [retried] and results(api.requests[2])[1 - retried] == results(api.requests[1])[1 - retried]
    assert_all_closed(log)


def test_retry_shows_the_effect_of_an_edit(api, worked):
    worked.edit(8, "what if 42")
    worked.retry(9, agent(add))
    assert results(api.requests[-1]) == ["1", "what if 42"]
    worked.edit(0, "another prompt")
    assert worked.retry(agent=agent(add)).prompt == "another prompt"


def test_a_summary_covers_what_a_fresh_run_did_not_see_and_goes_through_middleware(api, worked):
    seen = []
    api.script("alone", "Summary.")
    worked.run("fresh", agent(add), fresh=True)
    worked.compact(agent(middleware=[lambda request, ask: seen.append(text(request.messages)) or ask(request)]))
    assert "calls add" in seen[0] and "alone" in seen[0]


@pytest.mark.parametrize(
    ("before", "after", "is_sent"),
    [
        (lambda s: None, lambda s: s.slice("4:"), False),
        (lambda s: s.drop("0:4"), lambda s: s.undo(), True),
        (lambda s: s.drop("0:4"), lambda s: s.restore("0"), True),
        (lambda s: None, lambda s: (s.drop("0:4"), s.restore("0")), True),
        (lambda s: s.pin("0"), lambda s: (s.unpin("0"), s.slice("4:")), False),
    ],
)
def test_a_retry_keeps_each_edit_of_what_came_before_it(api, session, before, after, is_sent):
    api.respond = lambda body: "Fine."
    session.run("Earlier.", agent())
    before(session)
    session.run("Later.", agent())
    after(session)
    session.retry(agent=agent())
    assert ("Earlier." in text(api.requests[-1])) == is_sent
