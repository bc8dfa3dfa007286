import json
import re

import openai
import pytest

from agentnb.errors import ThinkingRejected, UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.openai.model import OpenAI
from tests.models.helpers import IMAGE, PDF, Chat, catalogue, of_type, recordings, replaying
from tests.standin import call, http_error, search, think, turn


def as_stream(response):
    return response if isinstance(response, str) else [{"type": "response.completed", "response": response}]


def as_sdk_response(response):
    if isinstance(response, str):
        response = json.loads(re.findall(r"^data: (\{.*)", response, re.MULTILINE)[-1])["response"]
    return openai.types.responses.Response.construct(**response)


def test_every_recorded_reply_is_read_and_can_go_on_with_either_provider(samples, api):
    api.respond = lambda body: "Fine."
    rows = recordings(samples / "openai-wire.jsonl")
    assert len(rows) == 26
    for row in rows:
        expected = as_sdk_response(row["response"])
        tools = [
            {"name": tool["name"], "input_schema": tool["parameters"], "defer_loading": tool.get("defer_loading")}
            for tool in of_type("function", row["request"].get("tools", []))
        ]
        chat = Chat(tools=[{"type": "tool_search", "strategy": "bm25"}, *tools])
        reply = chat.step(OpenAI(client=replaying(openai.OpenAI, as_stream(row["response"]))))

        calls = [item for item in expected.output if item.type == "function_call"]
        assert [(block["id"], block["name"], block["input"]) for block in of_type("tool_use", reply.content)] == [
            (item.call_id, item.name, json.loads(item.arguments)) for item in calls
        ]
        assert reply.text == expected.output_text
        assert reply.usage.context_tokens + reply.usage.output_tokens == expected.usage.total_tokens
        assert not isinstance(row["response"], str) or chat.streamed("text") == reply.text

        chat.user("Go on.")
        chat.fork(None).step(Claude())
        chat.step(OpenAI())
        # Some recordings ask the client to search, which our requests never allow.
        kinds = [item.type for item in expected.output if getattr(item, "execution", None) != "client"]
        assert [item.get("type", "message") for item in api.requests[-1]["input"][1 : 1 + len(kinds)]] == kinds


def test_the_standin_accepts_every_recorded_request(samples, api):
    api.respond = lambda body: "Fine."
    rows = recordings(samples / "openai-wire.jsonl")
    with openai.OpenAI() as client:
        for row in rows:
            assert client.responses.create(**{**row["request"], "stream": False}).output_text == "Fine."


def test_reasoning_goes_back_with_the_ids_that_it_needs_and_without_them_once_stripped(api):
    api.script([think("Hm."), "Adding.", call("add")], "3", "Yes.")
    chat = Chat()
    first = chat.step(OpenAI(effort="low"))
    assert (first.content[0]["type"], first.content[0]["thinking"], chat.streamed("thinking")) == (
        "reasoning",
        "Hm.",
        "Hm.",
    )
    assert api.requests[0]["reasoning"] == {"effort": "low"}
    chat.step(OpenAI())
    reasoning, text, function_call = api.requests[1]["input"][1:4]
    assert all([reasoning["encrypted_content"], reasoning["id"], text["id"], function_call["id"]])
    chat.strip_thinking()
    chat.user("Sure?")
    chat.step(OpenAI())
    assert api.requests[2]["input"][1] == {
        "type": "message",
        "role": "assistant",
        "content": "Adding.",
        "phase": "commentary",
    }


def test_reasoning_that_led_to_nothing_is_left_out(api):
    api.script(turn(think("Hm, "), stop_reason="max_tokens"), "3")
    chat = Chat()
    chat.step(OpenAI())
    chat.user("Go on.")
    chat.step(OpenAI())
    assert of_type("reasoning", api.requests[1]["input"]) == []


def test_a_web_search_goes_back_with_its_id_or_not_at_all(api):
    api.script([search("penguins"), "Gentoo."], [think("Hm."), search("weights"), "5 kg."], "Yes.")
    chat = Chat(tools=[{"type": "web_search"}])
    for prompt in "How heavy?", "Sure?":
        chat.step(OpenAI())
        chat.user(prompt)
    chat.strip_thinking()
    chat.step(OpenAI())
    [kept] = of_type("web_search_call", api.requests[-1]["input"])
    assert kept["id"] and kept["action"]["query"] == "penguins"


def test_a_call_that_the_api_would_not_take_back_is_made_fit(api):
    api.script("Sorry.")
    item = {"type": "function_call", "call_id": "1", "name": "tools.add", "arguments": '{"a": 1e999, "b": 0.5}'}
    chat = Chat()
    chat.step(OpenAI(client=replaying(openai.OpenAI, as_stream({"output": [item]}))))
    chat.step(OpenAI())
    [sent] = of_type("function_call", api.requests[0]["input"])
    assert (sent["name"], sent["arguments"]) == ("tools_add", '{"a":"1e999","b":0.5}')


def test_reasoning_of_another_account_is_rejected(api):
    api.script(http_error(400, "It could not be verified.", code="invalid_encrypted_content"))
    with pytest.raises(ThinkingRejected):
        Chat().step(OpenAI())


def test_images_pdfs_and_failures_in_the_apis_form(api):
    api.script(call("add"), call("add"), "Seen.")
    chat = Chat(IMAGE, {**PDF, "title": "Q3"})
    chat.step(OpenAI(), [IMAGE])
    chat.step(OpenAI(), "No such file.", is_error=True)
    chat.step(OpenAI())
    image = {"type": "input_image", "image_url": "data:image/png;base64,aW1hZ2U=", "detail": "auto"}
    pdf = {"type": "input_file", "filename": "Q3.pdf", "file_data": "data:application/pdf;base64,cGRm"}
    sent = api.requests[-1]["input"]
    assert sent[0]["content"] == [image, pdf]
    assert [item["output"] for item in of_type("function_call_output", sent)] == [
        [image],
        "The tool failed:\nNo such file.",
    ]


def test_cached_tokens_are_counted_apart(api):
    api.script(call("add"), "3")
    chat = Chat("word " * 2000)
    first, second = chat.step(OpenAI()), chat.step(OpenAI())
    assert second.usage.cache_read_tokens == first.usage.input_tokens
    assert second.usage.input_tokens == api.usages[1]["input_tokens"]
    assert second.cost < first.cost


def test_a_conversation_moves_back_and_forth_in_the_middle_of_tool_calls(api):
    api.respond = lambda body: [think("Hm."), search("weather"), "Looking.", call("weather", city="Oslo")]
    chat = Chat(tools=catalogue())
    for model in [Claude(), OpenAI(), Claude(), OpenAI(), Claude()]:
        chat.step(model)
    to_openai, to_claude = api.requests[-2:]
    assert [len(of_type(kind, to_openai["input"])) for kind in ("reasoning", "tool_search_output")] == [1, 3]
    blocks = [block for message in to_claude["messages"] for block in message["content"]]
    assert [len(of_type(kind, blocks)) for kind in ("thinking", "tool_search_tool_result", "tool_use")] == [2, 4, 4]


@pytest.mark.parametrize(
    ("first", "tool", "second"),
    [
        (Claude, {"type": "web_search_20250305", "name": "web_search"}, OpenAI),
        (OpenAI, {"type": "web_search"}, Claude),
    ],
)
def test_one_providers_web_search_leaves_only_its_answer_for_the_other(api, first, tool, second):
    api.script([search("penguins"), "Gentoo."], "Yes.")
    chat = Chat(tools=[tool])
    chat.step(first())
    chat.tools = []
    chat.user("Sure?")
    chat.step(second())
    assert "Gentoo." in json.dumps(api.requests[1])
    assert "web_search" not in json.dumps(api.requests[1])


def test_anthropics_own_tools_are_refused(api):
    with pytest.raises(UsageError, match="Anthropic's own tools"):
        OpenAI().check([{"type": "web_search_20250305", "name": "web_search"}])
