import json

import anthropic
import pytest

from agentnb.errors import StreamError, ThinkingRejected
from agentnb.messages import Message, Usage
from agentnb.models.claude import request
from agentnb.models.claude.model import Claude
from agentnb.models.protocol import Request
from tests.models.helpers import ADD, Chat, of_type, recordings, replaying
from tests.standin import call, search, think, turn

LONG_SYSTEM = "Be careful. " * 400


def test_every_recorded_stream_gives_what_the_sdk_accumulates(samples):
    streams = [row["response"] for row in recordings(samples / "anthropic-wire.jsonl")]
    streams = [stream for stream in streams if isinstance(stream, str)]
    assert len(streams) > 25
    for stream in streams:
        client = replaying(anthropic.Anthropic, stream)
        # Only the beta accumulator knows these blocks.
        messages = client.beta.messages if '"compaction_delta"' in stream else client.messages
        with messages.stream(model="claude-sonnet-5-6", max_tokens=10, messages=[]) as accumulating:
            expected = accumulating.get_final_message()
        chat = Chat()
        reply = chat.step(Claude(client=client))
        assert reply.content == [block.to_dict(exclude_none=block.type == "compaction") for block in expected.content]
        assert (reply.stop_reason, reply.text) == (expected.stop_reason, chat.streamed("text"))
        usage = expected.usage
        cached = (usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
        assert reply.usage == Usage(usage.input_tokens, usage.output_tokens, *cached)


def test_thinking_goes_back_exactly(api):
    api.script([think(""), think("Añadir  \n"), "", call("add")], [think("Done."), "3"])
    chat = Chat()
    first, _ = chat.step(Claude()), chat.step(Claude())
    assert chat.streamed("thinking") == "Añadir  \nDone."
    assert of_type("thinking", api.requests[1]["messages"][1]["content"]) == first.content[:2]
    assert api.requests[0]["thinking"] == {"type": "adaptive", "display": "summarized"}


def test_thinking_from_another_prefix_is_rejected_until_it_is_stripped(api):
    api.script([think("Hm."), call("add")], "3")
    chat = Chat()
    chat.step(Claude())
    chat.system = "Be thorough."
    with pytest.raises(ThinkingRejected):
        chat.step(Claude())
    assert "bound to a different conversation" in api.refused.pop()
    chat.strip_thinking()
    assert chat.step(Claude()).text == "3"


def test_a_long_run_reads_the_cache_over_one_connection_and_encodes_each_message_a_few_times(api, monkeypatch):
    encoded, encode = [], request.encode
    monkeypatch.setattr(request, "encode", lambda value: encoded.append(value) or encode(value))
    api.respond = lambda body: [think("Retry."), call("add")]
    chat = Chat()
    total = sum((chat.step(Claude(), "x" * 1000).usage for _ in range(100)), Usage())
    assert total.cache_read_tokens / total.context_tokens > 0.95
    assert api.connections == 1
    assert len(encoded) <= 2 * len(chat.messages)
    assert "cache_control" not in json.dumps(chat.messages)


@pytest.mark.parametrize("step", [1, 2, 30])
def test_a_fork_reads_all_that_its_parent_had_sent(api, step):
    api.respond = lambda body: call("add")
    chat = Chat(system=LONG_SYSTEM)
    parent = [chat.step(Claude()).usage for _ in range(30)]
    branch = chat.fork(2 * step - 1)
    branch.user("Try another way.")
    assert branch.step(Claude()).usage.cache_read_tokens == parent[step - 1].context_tokens


def test_a_turn_longer_than_the_lookback_still_hits_the_cache(api):
    api.script([f"Cited passage {number}." for number in range(30)], "Yes.")
    chat = Chat(LONG_SYSTEM)
    first = chat.step(Claude())
    chat.user("Sure?")
    assert chat.step(Claude()).usage.cache_read_tokens == first.usage.context_tokens


@pytest.mark.parametrize(
    "agent", [{"system": LONG_SYSTEM}, {"system": "", "tools": [{**ADD, "description": LONG_SYSTEM}]}]
)
def test_sessions_of_one_agent_share_its_instructions(api, agent):
    api.respond = lambda body: "Hi."
    Chat("One.", **agent).step(Claude())
    assert Chat("Two.", **agent).step(Claude()).usage.cache_read_tokens > 1000


def test_cache_settings_and_markers_that_came_with_the_history(api):
    api.respond = lambda body: "Hi."
    marked = [{"type": "text", "text": "Imported.", "cache_control": {"type": "ephemeral"}}] * 5
    Chat(*marked).step(Claude(cache="1h"))
    Chat(*marked).step(Claude(cache=None))
    assert json.dumps(api.requests[0]).count('"ttl": "1h"') == 2
    assert "cache_control" not in json.dumps(api.requests[1])


def test_a_message_with_nothing_to_send_is_left_out(api):
    api.script("Hi.")
    chat = Chat()
    unsigned = {"type": "thinking", "thinking": "From a local model.", "signature": ""}
    chat.messages.append(Message(role="assistant", content=[unsigned, {"type": "text", "text": " \n"}]))
    chat.user("Anyone?")
    chat.step(Claude())
    assert [message["role"] for message in api.requests[0]["messages"]] == ["user", "user"]


def test_web_search_passes_through_pauses_and_is_charged(api):
    web_search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    api.script(turn(think("Look."), search("penguins"), stop_reason="pause_turn"), "Gentoo.")
    chat = Chat(tools=[web_search])
    paused = chat.step(Claude())
    assert [block["type"] for block in paused.content] == ["thinking", "server_tool_use", "web_search_tool_result"]
    assert (paused.stop_reason, paused.cost) == ("pause_turn", pytest.approx(0.01, abs=0.001))
    assert chat.step(Claude()).text == "Gentoo."
    assert api.requests[1]["tools"] == [web_search]


@pytest.mark.parametrize("reason", ["stop_sequence", "model_context_window_exceeded", "one_from_the_future"])
def test_a_stop_reason_is_returned_as_it_is(api, reason):
    api.script(turn("So far", stop_reason=reason))
    assert Chat().step(Claude()).stop_reason == reason


def test_settings_reach_the_request(api):
    api.script("Hi.")
    extra = {"metadata": {"user_id": "me"}, "output_config": {"format": {"type": "json_schema"}}}
    model = Claude(effort="low", max_tokens=500, extra_body=extra)
    Chat().step(model)
    assert api.requests[0]["output_config"] == {"effort": "low", "format": {"type": "json_schema"}}
    assert (api.requests[0]["max_tokens"], api.requests[0]["metadata"]) == (500, {"user_id": "me"})
    assert model.settings == {"effort": "low", "max_tokens": 500, "extra_body": extra}


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1]"])
def test_a_finished_call_with_broken_arguments_is_no_answer(arguments):
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"id": "a", **call("add")}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": arguments}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]
    with pytest.raises(StreamError, match="not a JSON object"):
        Chat().step(Claude(client=replaying(anthropic.Anthropic, events)))


def test_an_interrupt_closes_the_stream(api):
    responses = []
    http = anthropic.DefaultHttpxClient(event_hooks={"response": [responses.append]})
    api.script(turn("word " * 1000, pace=0.01))

    def interrupt(kind, text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Claude(client=anthropic.Anthropic(http_client=http)).complete(Request("", [], Chat().messages, 100), interrupt)
    assert responses[0].is_closed


def test_a_citation_goes_back_without_the_field_that_only_replies_have(api):
    api.script("Yes.")
    cited = {"type": "page_location", "cited_text": "5 kg", "document_index": 0}
    chat = Chat()
    block = {"type": "text", "text": "It is 5 kg.", "citations": [cited | {"file_id": None}]}
    chat.messages.append({"role": "assistant", "content": [block]})
    chat.user("Sure?")
    chat.step(Claude())
    assert api.requests[0]["messages"][1]["content"][0]["citations"] == [cited]
