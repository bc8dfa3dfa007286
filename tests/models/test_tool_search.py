import anthropic
import pytest

from agentnb.errors import UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from tests.models.helpers import ADD, KEY, Chat, catalogue
from tests.standin import call, search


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


@pytest.mark.parametrize(
    ("model", "tools", "reason"),
    [
        (Claude("claude-sonnet-4-20250514"), catalogue(), "no hosted tool search"),
        (Claude("qwen3"), catalogue(), "no hosted tool search"),
        (OpenAI("gpt-5.2"), catalogue(), "no hosted tool search"),
        (OpenAI(store=False), catalogue(), "store=True"),
        (OpenAI(extra_body={"store": False}), catalogue(), "store=True"),
        (Claude(), catalogue() + catalogue("regex"), "one ToolSearch"),
        (Claude(), catalogue()[1:], "needs a ToolSearch"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(api, model, tools, reason):
    with pytest.raises(UsageError, match=reason):
        model.check(tools)
    assert api.requests == []


def test_bedrock_searches_only_by_regex(api):
    model = Claude(client=anthropic.AnthropicBedrock(api_key=KEY, aws_region="us-east-1", base_url=api.url))
    model.check(catalogue("regex"))
    with pytest.raises(UsageError, match='strategy="regex"'):
        model.check(catalogue("bm25"))
