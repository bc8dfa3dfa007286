"""What every model class promises the harness."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import agentnb as nb
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from agentnb.models.protocol import Model, Request
from agentnb.models.scripted import ScriptedModel
from tests.models.helpers import ADD, IMAGE, KEY, PDF, Chat, of_type
from tests.standin import call

HOSTED = {
    "claude": lambda url: Claude(),
    "older claude": lambda url: Claude("claude-haiku-4-5"),
    "local messages server": lambda url: Claude("qwen3"),
    "bedrock": lambda url: Claude(
        "us.anthropic.claude-sonnet-4-6",
        client=anthropic.AnthropicBedrock(api_key=KEY, aws_region="us-east-1", base_url=url),
    ),
    "vertex": lambda url: Claude(
        client=anthropic.AnthropicVertex(access_token=KEY, region="global", project_id="test", base_url=url)
    ),
    "openai": lambda url: OpenAI(),
    "stateless openai": lambda url: OpenAI(store=False),
    "local responses server": lambda url: OpenAI("qwen3"),
    "chat completions": lambda url: nb.model("openai-chat:qwen3"),
    "gemini": lambda url: nb.model("google:gemini-3-pro-preview"),
    "ollama": lambda url: nb.model("ollama:qwen3"),
    "openrouter": lambda url: nb.model("openrouter:anthropic/claude-sonnet-4.6"),
}


@pytest.fixture(params=[*HOSTED, "scripted"])
def playing(request, api):
    def model_playing(*turns):
        if request.param == "scripted":
            return ScriptedModel(turns)
        api.script(*turns)
        return HOSTED[request.param](api.url)

    return model_playing


def test_describes_itself_and_pickles_without_a_key(playing, api):
    model = playing("Hi.")
    model.check([ADD])
    assert isinstance(model, Model)
    assert 0 < model.max_tokens <= model.output_limit < model.context_window
    assert api.requests == []
    Chat().step(model)
    pickled = pickle.dumps(model)
    assert b"dummy" not in pickled + json.dumps(model.settings).encode() + repr(model).encode()
    assert (pickle.loads(pickled).name, pickle.loads(pickled).settings) == (model.name, model.settings)


def test_streams_text_and_calls_tools(playing):
    model, chat = playing(["Adding… ", call("add", a=1, b="é"), call("add")], "It is 3."), Chat()
    first, second = chat.step(model), chat.step(model)
    calls = of_type("tool_use", first.content)
    assert [(block["name"], block["input"]) for block in calls] == [("add", {"a": 1, "b": "é"}), ("add", {})]
    assert calls[0]["id"] != calls[1]["id"]
    assert (first.stop_reason, second.stop_reason, second.text) == ("tool_use", "end_turn", "It is 3.")
    assert chat.streamed("text") == "Adding… It is 3."


def test_takes_images_pdfs_failures_and_lone_surrogates(playing):
    model, chat = playing(call("add"), call("add"), "Seen."), Chat("caf\udce9", IMAGE, PDF)
    chat.step(model, [{"type": "text", "text": "A plot:"}, IMAGE])
    chat.step(model, "ZeroDivisionError", is_error=True)
    assert chat.step(model).text == "Seen."


def test_takes_plain_dicts_and_leaves_them_alone(playing):
    request = Request("", [ADD], [{"role": "user", "content": "Hello."}], 100)
    before = copy.deepcopy(request)
    assert playing("Hi.").complete(request, lambda *delta: None).text == "Hi."
    assert request == before


@pytest.mark.parametrize("raised", [KeyboardInterrupt, KeyError])
def test_what_on_delta_raises_comes_through_and_the_model_goes_on(playing, raised):
    def interrupt(kind, text):
        raise raised

    model, chat = playing("Hi.", "Hi."), Chat()
    with pytest.raises(raised):
        model.complete(Request("", [], chat.messages, 100), interrupt)
    assert chat.step(model).text == "Hi."


def test_serves_several_threads(playing):
    model = playing(*["Hi."] * 8)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: Chat().step(model).text, range(8))) == ["Hi."] * 8
