"""Each fault becomes the error that tells the harness what to do, after exactly one attempt."""

import time
import traceback
from email.utils import formatdate

import anthropic
import openai
import pytest

from agentnb.errors import ContextOverflow, MissingKey, ModelError, ModelUnavailable, StreamError, UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from agentnb.support.redaction import redact
from tests.models.helpers import Chat, of_type, replaying
from tests.standin import StandIn, call, cut_stream, hang_up, http_error, stream_error, think, turn


@pytest.fixture(params=[Claude, OpenAI])
def model(request, api):
    return request.param()


def failure(model, api, fault):
    api.script(fault)
    with pytest.raises(ModelError) as caught:
        Chat().step(model)
    assert len(api.requests) == 1
    return caught.value


@pytest.mark.parametrize(
    ("fault", "kind", "retry"),
    [
        (hang_up(), ModelUnavailable, True),
        *((http_error(status), ModelUnavailable, True) for status in (408, 429, 500, 503, 529)),
        (http_error(429, "Too many tokens for your context window size"), ModelUnavailable, True),
        (http_error(500, headers={"x-should-retry": "false"}), ModelUnavailable, False),
        (http_error(402), ModelUnavailable, False),
        (http_error(429, code="enforced_spend_limit_reached"), ModelUnavailable, False),
        (http_error(429, code="insufficient_quota"), ModelUnavailable, False),
        (http_error(400, "You have reached your specified API usage limits."), ModelUnavailable, False),
        *((http_error(status), ModelError, None) for status in (400, 401, 403, 404)),
        (http_error(413), ContextOverflow, None),
        (stream_error(code="context_length_exceeded"), ContextOverflow, None),
        (stream_error(), StreamError, None),
        (cut_stream(), StreamError, None),
        (cut_stream(broken=True), StreamError, None),
        (cut_stream(think("Hm."), call("add", a=1, b=2)), StreamError, None),
        (cut_stream("Adding.", call("add", a=1, b=2), broken=True), StreamError, None),
    ],
)
def test_fault(model, api, fault, kind, retry):
    error = failure(model, api, fault)
    assert (type(error), getattr(error, "retry", None)) == (kind, retry)
    api.script("Recovered.")
    assert Chat().step(model).text == "Recovered."


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(time.time() - 60, usegmt=True)}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after(api, headers, seconds):
    assert failure(Claude(), api, http_error(429, headers=headers)).retry_after == seconds


def test_a_server_that_is_down(no_live_api, monkeypatch):
    with StandIn() as stopped:
        for name, value in stopped.env.items():
            monkeypatch.setenv(name, value)
    with pytest.raises(ModelUnavailable, match=r"Cannot reach claude-sonnet-5-6 at 127\.0\.0\.1"):
        Chat().step(Claude())


def test_a_prompt_past_the_window(model, api):
    api.window = 100
    with pytest.raises(ContextOverflow):
        Chat("word " * 200).step(model)


@pytest.mark.parametrize(
    "stream", ["", "<html>A proxy's page</html>", "event: x\ndata: {not json\n\n", [{"type": "x"}]]
)
@pytest.mark.parametrize(("model_class", "client_class"), [(Claude, anthropic.Anthropic), (OpenAI, openai.OpenAI)])
def test_a_200_that_is_no_reply(model_class, client_class, stream):
    with pytest.raises(ModelUnavailable, match="gave no reply"):
        Chat().step(model_class(client=replaying(client_class, stream)))


def test_a_call_cut_off_by_max_tokens_is_kept_without_input(model, api):
    api.script(turn(call("add", a=1), call("add", a=1, b=2), stop_reason="max_tokens"))
    reply = Chat().step(model)
    assert reply.stop_reason == "max_tokens"
    assert [block["input"] for block in of_type("tool_use", reply.content)] == [{"a": 1}, {}]


def test_a_refusal_comes_with_its_details(model, api):
    api.script(turn("I was going to", stop_reason="refusal"))
    reply = Chat().step(model)
    assert reply.stop_reason == "refusal"
    assert reply.stop_details["explanation"]


@pytest.mark.parametrize("echo", [lambda key: http_error(401, key), lambda key: stream_error(message=key)])
def test_a_passed_clients_key_is_struck_and_its_retries_are_off(api, echo):
    key = f"dummy-key-{time.monotonic_ns()}"
    model = Claude(client=anthropic.Anthropic(api_key=key, max_retries=5))
    assert redact(key) == "[key removed]"
    assert key not in "".join(traceback.format_exception(failure(model, api, echo(key))))
    api.requests.clear()
    assert isinstance(failure(model, api, http_error(500)), ModelUnavailable)


def test_no_key_names_the_ways_forward_and_a_later_key_is_found(model, api, monkeypatch):
    variable = model.sdk.variable("API_KEY")
    monkeypatch.delenv(variable)
    with pytest.raises(MissingKey, match=rf"(?s){variable}.*local server.*nb\.ScriptedModel") as caught:
        model.check([])
    assert len(str(caught.value)) < 300
    monkeypatch.setenv(variable, api.env[variable])
    api.script("Hi.")
    assert Chat().step(model).text == "Hi."


def test_a_profile_that_is_missing_is_named(api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_PROFILE", "staging")
    with pytest.raises(MissingKey, match="staging"):
        Claude().check([])


def test_a_badly_pasted_key_is_trimmed_or_refused_but_never_shown(model, api, monkeypatch):
    variable = model.sdk.variable("API_KEY")
    for key in ["“dummy-key-in-curly-quotes”", "dummy-key-on\ntwo-lines"]:
        monkeypatch.setenv(variable, key)
        with pytest.raises(MissingKey, match=variable) as caught:
            model.check([])
        assert "dummy" not in str(caught.value)
    monkeypatch.setenv(variable, f"{api.env[variable]}\n")
    api.script("Hi.")
    assert Chat().step(model).text == "Hi."


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:port", ""])
def test_a_base_url_that_is_none(model, monkeypatch, url):
    monkeypatch.setenv(model.sdk.variable("BASE_URL"), url)
    with pytest.raises(UsageError, match="BASE_URL is not a URL"):
        model.check([])
