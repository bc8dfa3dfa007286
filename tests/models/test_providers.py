"""Which provider a name means, and what each of the adapter's providers gets."""

import subprocess
import sys

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai import OpenAIProvider

import agentnb as nb
from agentnb.models.adapter import providers
from tests.helpers import add, of_kind
from tests.models.helpers import KEY
from tests.standin import StandIn, call, http_error, think

GEMINI, ROUTED = "google:gemini-3-pro-preview", "openrouter:anthropic/claude-sonnet-4.6"


def agent(model, **options):
    return nb.Agent(model, tools=[add], sandbox=False, **options)


@pytest.mark.parametrize(
    ("given", "server", "name", "kind"),
    [
        ("gpt-5.4", None, "openai:gpt-5.4", "OpenAI"),
        ("o4-mini", "https://api.anthropic.com", "openai:o4-mini", "OpenAI"),
        ("gemini-3-pro", None, "google:gemini-3-pro", "Adapter"),
        ("gpt-5.4", "http://127.0.0.1:9", "gpt-5.4", "Claude"),
        ("google:gemini-3-pro", "http://127.0.0.1:9", "google:gemini-3-pro", "Adapter"),
        ("gpt-oss:20b", None, "gpt-oss:20b", "Claude"),
        ("mistral:7b", "http://127.0.0.1:9", "mistral:7b", "Claude"),
        ("mistral:mistral-large-latest", None, "mistral:mistral-large-latest", "Adapter"),
        ("ollama:qwen3:8b", None, "ollama:qwen3:8b", "Adapter"),
        ("anthropic:claude-opus-5-6", None, "claude-opus-5-6", "Claude"),
    ],
)
def test_a_name_goes_to_its_provider(monkeypatch, given, server, name, kind):
    if server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server)
    assert (nb.model(given).name, type(nb.model(given)).__name__) == (name, kind)


@pytest.mark.parametrize("name", sorted(providers.NAMES))
def test_the_library_knows_each_provider(name):
    try:
        assert infer_provider_class(name)
    except ImportError as error:
        assert "install" in str(error)


@pytest.mark.parametrize(
    ("host", "url"),
    [("", "http://127.0.0.1:11434/v1"), ("box", "http://box:11434/v1"), ("https://box/", "https://box/v1")],
)
def test_ollama_is_where_its_own_command_looks(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert nb.model("ollama:qwen3").address == url


@pytest.mark.parametrize(
    ("name", "variables", "kind", "remedy"),
    [
        ("gogle:gemini-3-pro", {}, nb.UsageError, '"google:gemini-3-pro"'),
        ("qwen3:8b", {}, nb.UsageError, '"ollama:qwen3:8b"'),
        ("gemini-3-pro", {}, nb.MissingKey, "GOOGLE_API_KEY"),
        (ROUTED, {}, nb.MissingKey, "OPENROUTER_API_KEY"),
        ("groq:llama", {}, nb.UsageError, "pip install"),
        ("openai-chat:qwen3", {"OPENAI_BASE_URL": "localhost:8000"}, nb.UsageError, "OPENAI_BASE_URL is not a URL"),
        ("openai-chat:qwen3", {"OPENAI_BASE_URL": "{up}"}, nb.UsageError, "Add /v1"),
        ("qwen3", {"ANTHROPIC_BASE_URL": "{up}/v1"}, nb.UsageError, "Take /v1 off"),
        ("qwen3", {"ANTHROPIC_BASE_URL": "{down}"}, nb.ModelUnavailable, "server is running"),
        ("ollama:qwen3", {"OLLAMA_HOST": "{down}"}, nb.ModelUnavailable, "server is running"),
        ("ollama:qwen3", {"OLLAMA_HOST": "{up}"}, nb.UsageError, "ollama pull qwen3"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_written(session, monkeypatch, name, variables, kind, remedy):
    with StandIn() as up:
        with StandIn() as down:
            up.pages = {"/v1/models": {"data": []}, "/api/tags": {"models": [{"name": "other"}]}}
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value.format(up=up.url, down=down.url))
        with pytest.raises(kind) as caught:
            session.run("Hi.", agent=agent(name))
    assert remedy in str(caught.value)
    assert "\n" not in str(caught.value)
    assert len(session) == 0


def test_the_library_loads_on_first_use_and_its_absence_names_the_extra():
    code = """if True:
        import sys, agentnb as nb
        agent = nb.Agent("ollama:qwen3", sandbox=False)
        agent.fingerprint(), repr(agent)
        assert "pydantic_ai" not in sys.modules
        sys.modules["pydantic_ai"] = None
        agent.check()
    """
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert said.splitlines()[-1].endswith('In your clone of agentnb, run: pip install ".[models]"')


def test_a_server_that_is_down_is_passed_over_in_a_chain(api, session, monkeypatch):
    with StandIn() as down:
        monkeypatch.setenv("OLLAMA_HOST", down.url)
    api.script("Hi.")
    assert session.run("Hi.", agent=agent(["ollama:qwen3", "claude-sonnet-5-6"], retries=0)).text == "Hi."


@pytest.mark.parametrize(("name", "signature"), [(GEMINI, "thoughtSignature"), (ROUTED, "reasoning_details")])
def test_signatures_go_back_to_their_maker_and_to_no_other(api, session, name, signature):
    api.script([think("Hm, hm."), call("add", a=1, b=2)], *["It is 3."] * 5)
    session.run("Add.", agent=agent(name), steps=1)
    (reply,) = of_kind(session, "step_completed")
    session.fork().wake(agent=agent(name))
    assert signature in str(api.requests[-1])
    assert "c2tpcF90aG91Z2h0" not in str(api.requests[-1])  # "skip_thought…", which stands in for a lost one
    assert reply.body.content[0]["thinking"] == "Hm, hm."
    for other in {"claude-sonnet-5-6", "openai:gpt-5.4", "openai-chat:qwen3", GEMINI, ROUTED} - {name}:
        assert session.fork().wake(agent=agent(other)).text == "It is 3."
        assert "Hm, hm." not in str(api.requests[-1])


def test_a_run_fails_over_along_every_api(api, session):
    chain = ["claude-sonnet-5-6", GEMINI, "openai:gpt-5.4", ROUTED, "openai-chat:qwen3", "claude-opus-5-6"]
    for number in range(len(chain) - 1):
        api.script([think("Hm."), "Adding.", call("add", a=number, b=1)], http_error(402))
    api.script("Done.")
    assert session.run("Add.", agent=agent(chain)).text == "Done."
    assert [event.body.output for event in of_kind(session, "tool_completed")] == list("12345")


def test_the_system_prompt_is_sent_as_it_was_logged(api, session):
    api.script("Hi.")
    session.run("<system>Hello.</system>", agent=agent(ROUTED, system="Be brief."))
    assert api.requests[0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "<system>Hello.</system>"},
    ]


def test_a_reported_cost_counts_against_the_budget(api, session):
    api.respond = lambda body: call("add", a=1, b=2)
    run = session.run("Add.", agent=agent("openrouter:maker/unlisted", budget=0.002))
    tokens = sum(usage["input_tokens"] + usage["output_tokens"] for usage in api.usages)
    assert (run.status, run.reason, run.cost) == ("paused", "budget", pytest.approx(tokens * 2e-6))


@pytest.mark.parametrize("name", ["qwen3", "openai:qwen3", "openai-chat:qwen3"])
def test_an_unknown_price_is_said_until_one_is_given(api, log, name):
    api.respond = lambda body: "Hi."
    unpriced = log.session("a").run("Hi.", agent=agent(name))
    priced = log.session("b").run("Hi.", agent=agent(nb.model(name, price=(3, 15))))
    usage = api.usages[-1]
    assert (unpriced.cost, priced.cost) == (None, (usage["input_tokens"] * 3 + usage["output_tokens"] * 15) / 1e6)
    assert ["price=" in run._repr_mimebundle_()["text/html"] for run in (unpriced, priced)] == [True, False]


def test_one_of_the_librarys_own_models_can_be_the_client(api, session):
    own = OpenAIChatModel("qwen3", provider=OpenAIProvider(base_url=f"{api.url}/v1", api_key=KEY))
    api.script(http_error(401, KEY))
    with pytest.raises(nb.ModelError, match=r"\[key removed\]"):
        session.run("Hi.", agent=agent(nb.model("openai-chat:qwen3", client=own)))


def test_it_works_again_after_everything_is_closed(api, session):
    api.script("One.", "Two.")
    asker = agent("openai-chat:qwen3")
    session.run("Hi.", agent=asker)
    nb.close()
    assert session.run("Hi.", agent=asker).text == "Two."
    assert of_kind(session, "step_failed") == []
