"""The real frameworks, against the stand-in. What is recorded must agree with what is imported of the same run."""

import asyncio

import pytest

from tests.formats.transcripts import totals
from tests.recording.loops import STORY, SYSTEM, script, story, weather
from tests.standin import call


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    import agents

    agents.set_tracing_disabled(True)


def langgraph(api_name, stream):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if api_name == "messages":
        model = ChatAnthropic(model="claude-sonnet-5-6", max_tokens=500, streaming=stream)
    else:
        model = ChatOpenAI(
            model="gpt-5.4", use_responses_api=api_name == "responses", streaming=stream, stream_usage=True
        )
    return create_agent(model, [weather], system_prompt=SYSTEM).invoke({"messages": [("user", "Weather?")]})


def pydantic_ai(api_name, stream):
    from pydantic_ai import Agent

    async def drain(context, events):
        async for _ in events:
            pass

    models = {"messages": "anthropic:claude-sonnet-5-6", "responses": "openai-responses:gpt-5.4"}
    agent = Agent(models.get(api_name, "openai-chat:gpt-5.4"), instructions=SYSTEM, tools=[weather])
    return asyncio.run(agent.run("Weather?", event_stream_handler=drain if stream else None))


def agents_sdk(api_name, stream):
    import agents
    import openai

    async def run():
        kind = agents.OpenAIResponsesModel if api_name == "responses" else agents.OpenAIChatCompletionsModel
        settings = agents.ModelSettings(include_usage=True if stream else None)
        model, tools = kind("gpt-5.4", openai.AsyncOpenAI()), [agents.function_tool(weather)]
        agent = agents.Agent("a", instructions=SYSTEM, model=model, tools=tools, model_settings=settings)
        if not stream:
            return await agents.Runner.run(agent, "Weather?")
        result = agents.Runner.run_streamed(agent, "Weather?")
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(run())


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("framework", "api_name"),
    [(f, name) for f in (langgraph, pydantic_ai, agents_sdk) for name in ("responses", "chat", "messages")][:-1],
)
def test_a_frameworks_run_is_recorded_replayed_and_imported(log, api, framework, api_name, stream):
    script(api)
    for _ in range(2):
        with log.record("mine", replay=True) as session:
            result = framework(api_name, stream)
    tokens = sum(usage["output_tokens"] for usage in api.usages)
    assert story(session) == STORY and session.request(1)["system"] == SYSTEM
    assert totals(log) == (2, 2, tokens) and len(api.requests) == 2
    imported = log.import_(result)
    assert [story(each) for each in imported] == [STORY] and not imported.skipped
    assert totals(log) == (4, 4, tokens if framework is agents_sdk else 2 * tokens)


def test_a_sub_agent_has_its_own_session_and_a_handoff_does_not(log, api):
    import agents

    helper = agents.Agent("helper", instructions="Help.", model="gpt-5.4")
    closer = agents.Agent("closer", instructions="Close.", model="gpt-5.4")
    lead = agents.Agent("lead", model="gpt-5.4", tools=[helper.as_tool("helper", "Ask.")], handoffs=[closer])
    api.script(call("helper", input="Sum it."), "It is 3.", call("transfer_to_closer"), "Bye.")
    with log.record("team") as session:
        asyncio.run(agents.Runner.run(lead, "Go."))
    assert story(log["team-2"]) == ["Sum it.", "It is 3."] and len(log.sessions().items) == 2
    assert session.last_run.text == "Bye." and session.request(-3)["system"] == "Close."


def test_every_way_of_saving_langchain_messages_reads_the_same(log, api):
    from langchain_core.load import dumpd
    from langchain_core.messages import messages_to_dict

    script(api)
    messages = langgraph("messages", False)["messages"]
    for saved in (messages_to_dict(messages), dumpd(messages), [message.model_dump() for message in messages]):
        assert [story(session) for session in log.import_(saved)] == [STORY]
    assert len(log.sessions().items) == 1
