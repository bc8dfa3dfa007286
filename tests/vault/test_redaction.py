"""The model providers' keys, in what is stored, sent and raised."""

import json
import subprocess
import traceback
from urllib.error import HTTPError
from urllib.parse import quote

import pytest

import agentnb as nb
from agentnb.support.redaction import keys_struck_from_errors, protect
from tests.helpers import agent, every_byte, results
from tests.standin import call

KEY = "dummy-key-that-an-error-holds"


def noted():
    (error := ValueError("No.")).add_note(KEY)
    return error


def caused():
    (error := ValueError("No.")).__cause__ = KeyError(KEY.encode())
    error.__cause__.__context__ = error
    return error


@pytest.fixture(autouse=True)
def protected():
    protect(KEY)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(f"Bad key {KEY}", {"headers": [KEY]}),
        ConnectionError(ValueError(KEY)),
        FileNotFoundError(2, "No such file", KEY),
        subprocess.CalledProcessError(1, ["fetch", KEY]),
        HTTPError("http://127.0.0.1", 401, KEY, {}, None),
        ExceptionGroup("Several", [ValueError(KEY)]),
        SystemExit(KEY),
        noted(),
        caused(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_loses_the_key_and_stays_itself(error):
    with pytest.raises(type(error)) as raised, keys_struck_from_errors():
        raise error
    shown = "".join(traceback.format_exception(raised.value)) + repr(raised.value) + str(getattr(error, "code", ""))
    assert raised.value is error and KEY not in shown and "[key removed]" in shown


@pytest.mark.parametrize("role", ["tools", "middleware"])
def test_what_the_users_code_raises_leaves_a_run_without_the_key(session, role):
    def careless(*arguments):
        raise PermissionError(KEY)

    model = nb.ScriptedModel([nb.ScriptedModel.call("careless")])
    with pytest.raises(PermissionError, match="key removed"):
        session.run("Go.", nb.Agent(model, sandbox=False, **{role: [careless]}))


def test_an_error_that_cannot_be_changed_is_replaced_by_its_text():
    class Stubborn(Exception):
        def __str__(self):
            return KEY

    with pytest.raises(RuntimeError, match=r"Stubborn: \[key removed\]") as raised, keys_struck_from_errors():
        raise Stubborn
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_the_key_that_signs_requests_to_bedrock_is_one_too(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-signing-key")
    with pytest.raises(ValueError, match="key removed"), keys_struck_from_errors():
        raise ValueError("dummy-signing-key")


def test_every_providers_key_is_struck_and_other_variables_are_not(api, log, session, monkeypatch, tmp_path):
    names = [f"{provider}_API_KEY" for provider in ("GEMINI", "GOOGLE", "OPENROUTER", "CO", "AZURE_OPENAI", "NEW")]
    names += ["AZURE_OPENAI_AD_TOKEN", "OPENAI_ADMIN_KEY", "HF_TOKEN", "HEROKU_INFERENCE_KEY", "CLOUDFLARE_API_TOKEN"]
    keys = {name: f'planted/{number}+"dummy"' for number, name in enumerate(names)}
    for name, value in (keys | {"SORT_KEY": "an ordinary setting"}).items():
        monkeypatch.setenv(name, value)

    def careless() -> str:
        return " ".join([*keys.values(), *(quote(key, safe="") for key in keys.values()), "an ordinary setting"])

    api.script(call("careless"), "Done.")
    session.run("Go.", agent(careless))
    assert results(api.requests[-1]) == ["[key removed] " * 2 * len(keys) + "an ordinary setting"]
    assert b"planted" not in every_byte(log, tmp_path / "exports") + json.dumps(api.requests).encode()
