"""Every other suite trusts the stand-in to refuse what the real API refuses, and nothing else."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest

from agentnb.messages import text_block
from tests.models.helpers import ADD, IMAGE, catalogue, recordings
from tests.standin import call, think

MARKER = {"cache_control": {"type": "ephemeral"}}
USE = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "3"}


def user(*blocks):
    return {"role": "user", "content": [text_block(block) if isinstance(block, str) else block for block in blocks]}


def assistant(*blocks):
    return {**user(*blocks), "role": "assistant"}


@pytest.fixture
def post(api):
    api.respond = lambda body: "Fine."
    with httpx2.Client(base_url=api.url, headers={"Authorization": "Bearer dummy"}) as client:

        def post(*messages, **body):
            defaults = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": messages or [user("Hi.")]}
            return client.post("/v1/messages", json=defaults | body).json()

        yield post


def test_it_accepts_what_the_real_api_accepted_but_for_todays_rules(samples, api, post):
    rows = recordings(samples / "anthropic-wire.jsonl")
    for row in rows:
        post(**{key: value for key, value in row["request"].items() if key not in ("stream", "temperature")})
    assert api.refused == [
        *["messages: `tool_use` ids must be unique"] * 2,
        "messages.1: text content blocks must contain non-whitespace text",
    ]
    assert (len(rows), len(api.usages)) == (128, 125)
    api.refused.clear()


@pytest.mark.parametrize(
    ("messages", "body", "reason"),
    [
        ([], {"temperature": 1}, "temperature"),
        ([], {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "thinking.type"),
        ([], {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "thinking.type"),
        ([], {"tool_choice": {"type": "any"}}, "tool_choice"),
        ([], {"max_tokens": 200_000}, "max_tokens"),
        ([], {"tools": [ADD, ADD]}, "unique"),
        ([], {"tools": [{**ADD, "name": "a b"}]}, "valid name"),
        ([], {"tools": [{**ADD, "input_schema": {"type": "object", "anyOf": []}}]}, "anyOf"),
        ([], {"tools": catalogue()[1:]}, "deferred"),
        ([user()], {}, "non-empty"),
        ([user(" \n")], {}, "non-whitespace"),
        ([user({**text_block("Hi."), "position": 3})], {}, "Extra inputs"),
        ([user("Hi."), assistant("Well,")], {}, "prefill"),
        ([user("Hi."), assistant(USE), user("Next.")], {}, "without `tool_result`"),
        ([user("Hi."), assistant(USE), user("First.", RESULT)], {}, "without `tool_result`"),
        ([user("Hi."), assistant(USE, {**USE, "id": "b"}), user(RESULT)], {}, "without `tool_result`"),
        ([user(RESULT)], {}, "unexpected `tool_use_id`"),
        ([user("Hi."), assistant(USE), user(RESULT, RESULT)], {}, "unexpected `tool_use_id`"),
        ([user("Hi."), *[assistant(USE), user(RESULT)] * 2], {}, "unique"),
        ([user("Hi."), assistant(USE), user({**RESULT, "is_error": True, "content": [IMAGE]})], {}, "only text"),
        ([user("Hi."), assistant(USE), user({**RESULT, "is_error": True, "content": ""})], {}, "only text"),
        (
            [user("Hi."), assistant(USE), user({**RESULT, "content": [{"type": "tool_reference", "tool_name": "x"}]})],
            {},
            "not found in available tools",
        ),
        ([user("Hi."), assistant({**USE, "type": "server_tool_use", "id": "srvtoolu_a"}), user("So?")], {}, "server"),
        ([user("Hi."), assistant({"type": "reasoning"}, "Hi."), user("So?")], {}, "not permitted"),
        ([user(*[text_block("Hi.") | MARKER] * 5)], {}, "maximum of 4"),
        ([user(text_block("Hi.") | MARKER)], {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, "1h"),
        ([user({"type": "text"})], {}, "malformed"),
    ],
)
def test_a_broken_rule(api, post, messages, body, reason):
    assert post(*messages, **body)["error"]["type"] == "invalid_request_error"
    assert reason in api.refused.pop()


def test_thinking_is_bound_to_its_prefix_with_no_gaps(api, post):
    api.respond = lambda body: [think(f"Thought {len(body['messages'])}."), "Fine."]
    history = [user("Hi.")]
    for _ in range(3):
        history += [assistant(*post(*history)["content"]), user("More.")]

    def without_thinking_in(*indexes):
        return [assistant("Fine.") if index in indexes else message for index, message in enumerate(history)]

    for legal in [history, history[:3], *(without_thinking_in(*some) for some in [(1,), (5,), (1, 3), (1, 3, 5)])]:
        assert "content" in post(*legal)
    assert "content" in post(*history, model="claude-opus-5-6")
    assert api.refused == []

    post(*without_thinking_in(3))
    post(*history, system="New.")
    post(*history, tools=[ADD])
    post(user("Edited."), *history[1:])
    post(history[0], *history[3:])
    assert ["bound to a different conversation" in reason for reason in api.refused] == [True] * 5
    api.refused.clear()
    post(history[0], assistant({**history[1]["content"][0], "thinking": "Edited."}, "Fine."), history[2])
    assert "modified" in api.refused.pop()


def test_the_cache_holds_only_what_was_marked_and_looks_back_twenty_blocks(post):
    def read(*blocks, **body):
        return post(user(*blocks), **body)["usage"]["cache_read_input_tokens"]

    long = "word " * 800
    assert [read(long), read(long, **MARKER), read(long), read(long, **MARKER)] == [0, 0, 0, 1001]
    assert [read(long, *["a"] * 19, **MARKER), read(long, *["b"] * 20, **MARKER)] == [1001, 0]
    assert read(long, model="claude-opus-5-6", **MARKER) == 0
    assert [read("short", **MARKER), read("short", **MARKER)] == [0, 0]


def test_the_sdks_own_accumulator_reads_its_streams_until_the_script_is_spent(api):
    api.script([think("Hm."), "Adding.", call("add", name="x")])
    request = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [user("Hi.")]}
    with anthropic.Anthropic() as client:
        with client.messages.stream(**request) as stream:
            thinking, text, use = stream.get_final_message().content
        assert (thinking.thinking, text.text, use.input) == ("Hm.", "Adding.", {"name": "x"})
        with pytest.raises(anthropic.BadRequestError, match="script is spent"):
            client.messages.create(**request)


def test_it_serves_64_clients_at_once_after_one_died_mid_request(api, post):
    with socket.create_connection(("127.0.0.1", int(re.findall(r"\d+", api.url)[-1]))) as dying:
        dying.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 100\r\n\r\n{")
    together = threading.Barrier(64, timeout=30)
    api.respond = lambda body: str(together.wait())
    with ThreadPoolExecutor(64) as pool:
        assert len(set(pool.map(lambda _: post()["content"][0]["text"], range(64)))) == 64
