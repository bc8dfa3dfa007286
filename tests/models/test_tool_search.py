import anthropic
import pytest

import agentnb as nb
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from tests.models.helpers import ADD, KEY, Chat, catalogue
from tests.standin import call, http_error, search


@pytest.fixture(params=[Claude, OpenAI])
def model(request):
    return request.param()


@pytest.mark.parametrize(("strategy", "argument"), [("bm25", "query"), ("regex", "pattern")])
def test_a_search_looks_the_same_from_either_provider(api, model, strategy, argument):
    api.script([search("weather"), call("weather", city="Oslo")], "Cold.")
    chat = Chat(tools=catalogue(strategy))
    model.check(chat.tools)
    use, result, _ = chat.step(model).content
    assert (use["type"], use["name"]) == ("server_tool_use", f"tool_search_tool_{strategy}")
    assert use["input"] == {argument: "weather"}
    assert (result["type"], result["tool_use_id"]) == ("tool_search_tool_result", use["id"])
    assert result["content"]["tool_references"] == [{"type": "tool_reference", "tool_name": "weather"}]
    assert chat.step(model).text == "Cold."


def test_deferred_tools_stay_out_of_the_context(api, model):
    api.respond = lambda body: "Hi."
    deferred = catalogue(size=200)
    loaded = [{key: value for key, value in tool.items() if key != "defer_loading"} for tool in deferred[1:]]
    small, large = (Chat(tools=tools).step(model).usage.context_tokens for tools in (deferred, loaded))
    assert small < large / 50


@pytest.mark.parametrize("later_tools", [[ADD], [catalogue()[0], catalogue()[2]]])
def test_a_history_outlives_the_tool_that_it_found(api, model, later_tools):
    api.script([search("weather"), call("weather")], "Cold.")
    chat = Chat(tools=catalogue())
    chat.step(model)
    chat.tools = later_tools
    assert chat.step(model).text == "Cold."


def get_weather(city: str) -> str:
    """Look up the forecast for a city."""
    return f"Cold in {city}."


def exchangeRate(currency: str) -> float:
    """Convert money."""
    return 1.1


def offered(body):
    tools = body.get("tools", [])
    tools = tools[0].get("functionDeclarations", tools)
    return {tool.get("function", tool)["name"] for tool in tools} - {"recall"}


@pytest.mark.parametrize(
    "model",
    [
        lambda url: Claude("claude-sonnet-4-20250514"),
        lambda url: Claude(
            client=lambda: anthropic.AnthropicBedrock(api_key=KEY, aws_region="us-east-1", base_url=url)
        ),
        lambda url: OpenAI(store=False),
        lambda url: "qwen3",
        lambda url: "openai:qwen3",
        lambda url: "openai-chat:qwen3",
        lambda url: "google:gemini-3-pro-preview",
    ],
)
def test_a_model_with_no_hosted_search_gets_ours(api, session, model):
    agent = nb.Agent(model(api.url), tools=[nb.ToolSearch([get_weather, exchangeRate])], sandbox=False)
    api.script(call("tool_search", query="weather forecasts"), call("get_weather", city="Oslo"), "Cold.", "Yes.")
    session.run("Weather?", agent=agent, steps=1)
    assert session.wake(agent=agent).text == "Cold."
    session.fork().run("Sure?", agent=agent)
    assert [offered(body) for body in api.requests] == [{"tool_search"}, *[{"tool_search", "get_weather"}] * 3]
    assert "Cold in Oslo." in str(api.requests[2])
    assert "defer_loading" not in str(api.requests)


def test_what_a_hosted_search_found_stays_on_offer_after_failover(api, session):
    tools = [nb.ToolSearch([get_weather, exchangeRate])]
    api.script([search("weather"), call("recall", query="x")], http_error(402), "Cold.")
    session.run("Weather?", agent=nb.Agent(["claude-sonnet-5-6", "openai-chat:qwen3"], tools=tools, sandbox=False))
    assert offered(api.requests[-1]) == {"tool_search", "get_weather"}


@pytest.mark.parametrize(
    ("strategy", "query", "told"),
    [
        ("bm25", "the exchange rates", "- exchangeRate"),
        ("bm25", "zebra", "No tool matches"),
        ("regex", "^get_", "- get_weather"),
        ("regex", "(", "not a regular expression"),
        ("regex", None, "must be a string"),
    ],
)
def test_what_our_search_says(api, session, strategy, query, told):
    agent = nb.Agent("qwen3", tools=[nb.ToolSearch([get_weather, exchangeRate], strategy)], sandbox=False)
    api.script(call("tool_search", query=query), "Done.")
    session.run("Go.", agent=agent)
    assert told in api.requests[1]["messages"][-1]["content"][0]["content"]
