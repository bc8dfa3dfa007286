"""Naming a model, and giving it a client."""

import pickle
import subprocess
import sys

import anthropic
import openai
import pytest

import agentnb as nb
from agentnb.errors import UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from agentnb.models.registry import resolve
from agentnb.models.scripted import ScriptedModel
from tests.models.helpers import KEY, Chat


def test_names_and_objects_resolve_with_no_environment():
    scripted = ScriptedModel(["Hi."])
    assert resolve(scripted) is scripted
    for name, kind in [("claude-opus-5-6", Claude), ("openai:gpt-5.4", OpenAI), ("qwen3:8b", Claude)]:
        assert (type(resolve(name)), resolve(name).name) == (kind, name)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: resolve(None),
        lambda: resolve(Claude),
        lambda: resolve(""),
        lambda: resolve("openai:"),
        lambda: resolve("gogle:gemini-3-pro").check([]),
        lambda: nb.model("google:gemini-3-pro", cache="1h"),
        lambda: nb.model("openai-chat:qwen3", client="a key").check([]),
        lambda: nb.model("openai-chat:qwen3", price=3),
        lambda: nb.model("openai-chat:qwen3", timeout=0),
        lambda: Claude(effort="extreme"),
        lambda: Claude(max_tokens=0),
        lambda: Claude(cache="1d"),
        lambda: Claude().check([{"type": "web_search"}]),
        lambda: Claude(client="a key").check([]),
        lambda: Claude(client=anthropic.AsyncAnthropic(api_key=KEY, base_url="http://127.0.0.1")).check([]),
        lambda: Claude(client=openai.OpenAI(api_key=KEY, base_url="http://127.0.0.1")).check([]),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(UsageError):
        mistake()


@pytest.mark.parametrize(
    ("name", "window", "limit"),
    [
        ("claude-sonnet-5-6", 1_000_000, 128_000),
        ("claude-opus-5", 1_000_000, 128_000),
        ("global.anthropic.claude-opus-4-6-v1:0", 1_000_000, 128_000),
        ("claude-haiku-4-5@20251001", 200_000, 64_000),
        ("claude-sonnet-4-20250514", 200_000, 16_000),
        ("qwen3", 128_000, 16_000),
    ],
)
def test_limits_follow_the_name(name, window, limit):
    assert (resolve(name).context_window, resolve(name).output_limit) == (window, limit)


def test_a_small_window_leaves_room_for_input():
    assert Claude("qwen3", context_window=8000).max_tokens == 2000


@pytest.mark.parametrize("name", ["qwen3", "openai:qwen3"])
def test_a_local_server_needs_no_key(api, monkeypatch, name):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    api.script("Hi.")
    resolve(name).check([])
    assert Chat().step(resolve(name)).text == "Hi."
    assert not api.requests[0].keys() & {"thinking", "reasoning", "include"}


def test_a_pickled_model_never_falls_back_from_its_client_to_the_default(api):
    with pytest.raises(UsageError, match="function that makes the client"):
        pickle.loads(pickle.dumps(Claude(client=anthropic.Anthropic()))).check([])
    api.script("One.", "Two.")
    model = Claude(client=anthropic.Anthropic)
    assert Chat().step(model).text == "One."
    assert Chat().step(pickle.loads(pickle.dumps(model))).text == "Two."


def test_sdks_load_only_when_asked_for():
    program = """
import sys
import agentnb as nb
from agentnb.models.registry import resolve
heavy = lambda: sorted({"anthropic", "openai", "genai_prices", "httpx2"} & sys.modules.keys())
for model in map(resolve, ["claude-sonnet-5-6", "openai:gpt-5.4"]):
    model.name, model.settings
print(heavy())
nb.Claude.warm_up()
print(heavy())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[]", "['anthropic', 'genai_prices', 'httpx2']"]
