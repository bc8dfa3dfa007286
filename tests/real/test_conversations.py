"""A real server accepts what the harness sends, and the harness what it answers. Nothing here judges an answer."""

import signal

import pytest
from PIL import Image

import agentnb as nb
from agentnb.messages import THINKING_BLOCKS
from tests.helpers import assert_all_closed, blocks, of_kind, script
from tests.real.models import IS_LIVE, LIVE, WINDOW, chosen

MODELS = chosen()
# What depends on the harness and not on the API is tried through one of the small model's three.
SOME = list(MODELS) if IS_LIVE else ["granite"]
SYSTEM = "Use your tools. Answer in one short sentence."
PROMPT = "What is the weather in Oslo?"

pytestmark = [pytest.mark.xdist_group("real"), pytest.mark.timeout(300)]
each_model = pytest.mark.parametrize("name", MODELS)


def weather(city: str) -> str:
    """Get the weather in a city."""
    return "Snow, -3 C."


def model(name):
    return nb.model(name, **MODELS[name])


def agent(models, tool=weather, system=SYSTEM):
    return nb.Agent(models, tools=[tool], system=system, sandbox=False, max_steps=6, budget=0.05)


def completed(run, session):
    """Check that a run went through with no refusal, even one that was recovered from."""
    assert (run.status, bool(run.text)) == ("completed", True)
    assert [event.body.error for event in of_kind(session, "step_failed")] == []
    return run


@each_model
def test_a_tool_call_a_second_prompt_a_fork_and_a_slice(name, session, log):
    asker, pieces = agent(model(name)), []
    first = completed(session.run(PROMPT, agent=asker, on_text=pieces.append), session)
    (result, *_) = of_kind(session, "tool_completed")
    assert result.body.output == "Snow, -3 C."
    assert "".join(pieces).endswith(first.text)
    steps = [nb.Usage.of(event.body.usage) for event in of_kind(session, "step_completed")]
    assert 0 < steps[0].context_tokens < steps[1].context_tokens
    assert all(step.output_tokens for step in steps)

    second_prompt = len(session)
    completed(session.run("Thank you. Is that cold?", agent=asker), session)

    fork = session.fork(result.position + 1)
    completed(fork.wake(agent=asker), fork)

    session.slice(slice(second_prompt, None))
    completed(session.run("Say goodbye.", agent=asker), session)
    assert PROMPT not in str(session.request(of_kind(session, "step_started")[-1].position))
    assert_all_closed(log)


@pytest.mark.parametrize("name", SOME)
def test_a_run_that_is_killed_in_a_tool_resumes(name, tmp_path):
    code = f'''
        @nb.tool(idempotent=True)
        def weather(city: str) -> str:
            """Get the weather in a city."""
            os.kill(os.getpid(), signal.SIGKILL)

        agent = nb.Agent(nb.model({name!r}, **{MODELS[name]!r}), tools=[weather], system={SYSTEM!r}, sandbox=False)
        log.session("main").run({PROMPT!r}, agent=agent)
    '''
    assert script(code, tmp_path).wait() == -signal.SIGKILL
    with nb.Log(tmp_path / "log.duckdb") as log:
        session = log.session("main")
        (asked,) = of_kind(session, "step_completed")
        completed(session.wake(agent=agent(model(name), nb.tool(weather, idempotent=True))), session)
        assert of_kind(session, "tool_completed")[0].position < of_kind(session, "step_started")[1].position
        assert of_kind(session, "step_completed")[0].body == asked.body


@each_model
def test_a_prompt_past_the_window_is_an_overflow_and_the_session_goes_on(name, session):
    asker = agent(model(name))
    asker.check()
    window = asker.models[0].context_window
    assert IS_LIVE or window == WINDOW
    with pytest.raises(nb.ContextOverflow):
        session.run("1 2 " * window, agent=asker)
    if name in SOME:
        assert session.run(PROMPT, agent=asker).status == "completed"


@each_model
def test_an_image_is_shown_or_has_a_note_in_its_place(name, session):
    def camera(city: str):
        """Get the weather in a city."""
        return Image.new("RGB", (64, 64), "white")

    completed(session.run(PROMPT, agent=agent(model(name), nb.tool(camera, name="weather"))), session)
    sent = session.request(of_kind(session, "step_started")[1].position)["messages"]
    shown = [part["type"] for part in blocks(sent, "tool_result")[0]["content"]]
    assert ("image" in shown) != ("cannot be shown images" in str(sent))
    assert IS_LIVE or "image" not in shown


@each_model
def test_another_api_takes_over_in_the_middle_of_a_run(name, session):
    names = list(MODELS)
    first, second = model(name), model(names[names.index(name) - 1])
    answer = first.complete

    def once(request, on_delta):
        if len(request.messages) > 1:
            raise nb.ModelUnavailable("It has gone away.", retry=False)
        return answer(request, on_delta)

    first.complete = once
    assert session.run(PROMPT, agent=agent([first, second])).status == "completed"
    assert [event.body.model for event in of_kind(session, "step_started")][:3] == [first.name] * 2 + [second.name]
    assert len(of_kind(session, "step_failed")) == 1


@pytest.mark.skipif(not IS_LIVE, reason="the small model does not think: make test-live")
@each_model
def test_thinking_is_accepted_back_and_the_prompt_is_cached(name, session):
    if name not in LIVE:
        pytest.skip("it is not known to think or to cache")
    rules = "\n".join(f"Rule {number}: never invent a reading for station {number * 7}." for number in range(450))
    asker = agent(model(name), system=f"{SYSTEM}\n{rules}")
    completed(session.run(f"Work out the capital of the country west of Sweden. {PROMPT}", agent=asker), session)
    run = completed(session.run("And the day after, if it warms by 17% of 23 degrees?", agent=asker), session)
    replies = [event.body for event in of_kind(session, "step_completed")]
    assert run.cost
    assert any(reply.usage["cache_read_tokens"] for reply in replies)
    if not name.startswith("openai-chat:"):  # that API returns none of OpenAI's reasoning
        assert any(block["type"] in THINKING_BLOCKS for reply in replies for block in reply.content)
