import asyncio
import gzip
import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

import agentnb as nb
from agentnb.recording import replies
from agentnb.store.store import Store
from tests.formats.transcripts import totals
from tests.recording.loops import LOOPS, SCHEMA, STORY, SYSTEM, on_chat, on_messages, script, story, weather
from tests.standin import call, cut_stream, hang_up, http_error, stream_error, turn

MODEL = "claude-sonnet-5-6"


def ask(client, *texts, **options):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return client.messages.create(model=MODEL, max_tokens=100, messages=messages, **options)


@pytest.fixture
def client(api):
    api.respond = lambda body: f"Re: {body['messages'][-1]['content']}"
    return anthropic.Anthropic()


def is_sound(log, tmp_path):
    """Importing an export checks every event, and runs the folds over every session."""
    copy = nb.Log(tmp_path / "copy.duckdb")
    return copy.import_(log.export(tmp_path / "all.duckdb")).added == len(log.sql("FROM events"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("loop", LOOPS)
def test_each_request_is_a_step_and_running_again_is_free(log, api, capsys, loop, stream):
    script(api)
    with log.record("mine") as session:
        reply = loop(stream=stream)
        assert story(session) == STORY
    assert totals(log) == (2, 2, sum(usage["output_tokens"] for usage in api.usages))
    run, request = session.last_run, session.request(1)
    assert (run.status, run.text, request["system"]) == ("completed", "Cold.", SYSTEM)
    assert [tool["input_schema"] for tool in request["tools"]] == [SCHEMA]
    steps = log.sql("FROM steps")
    assert run.cost > 0 and (steps.ms > 0).all() and (steps.first_token_ms.notna() == stream).all()

    looked_up, events = [], len(log.sql("FROM events"))
    with log.record("mine", replay=True):
        assert loop(stream=stream, tool=lambda city: looked_up.append(city) or weather(city)) == reply
    assert (len(api.requests), looked_up, len(log.sql("FROM events"))) == (2, ["Oslo", "Rome"], events)
    assert "Replayed 2 requests from the log, for free. Your own tools did run." in capsys.readouterr().err


def test_a_replay_forks_at_the_first_difference_and_undoing_that_is_free(log, api, capsys, tmp_path):
    script(api)
    with log.record("mine", replay=True) as session:
        on_chat()
    first = session.id
    api.script("Hot.")
    with log.record("mine", replay=True):
        on_chat(tool=lambda city: "40 °C")
    assert story(session) == [*STORY[:4], "40 °C", "40 °C", "Hot."] and story(log["mine~1"]) == STORY
    assert [event.kind for event in session].count("tool_started") == 2
    assert "forked there" in capsys.readouterr().err
    assert totals(log)[:2] == (3, 4) and set(log.sql("FROM tool_calls").status) == {"completed"}
    with log.record("mine", replay=True):
        on_chat()
    assert (session.id, len(api.requests)) == (first, 3) and is_sound(log, tmp_path)


def test_identical_requests_replay_in_order_and_without_replay_are_asked_again(log, api, client):
    def three(**options):
        with log.record("dice", **options):
            return [ask(client, "Roll.").content[0].text for _ in range(3)]

    api.script(*"123456")
    assert [three(), three(replay=True), three(), three(replay=True)] == [[*"123"], [*"123"], [*"456"], [*"456"]]
    assert [log[name].last_run.text for name in ("dice", "dice-2", "dice-3")] == [*"456"]


def test_a_later_block_goes_on_with_the_conversation(log, client):
    with log.record("chat"):
        ask(client, "a")
    with log.record("chat") as session:
        ask(client, "a", "Re: a", "b")
    assert story(session) == ["a", "Re: a", "b", "Re: b"] and totals(log)[0] == 2 and len(log.sessions().items) == 1


def test_retries_are_failed_steps_and_errors_never_replay(log, api, client):
    api.script(http_error(529, headers={"retry-after-ms": "1"}), "Fine.", http_error(400, "No."))

    def block():
        with log.record("mine", replay=True):
            ask(client, "a")
            ask(client, "a", "Fine.", "b")

    with pytest.raises(anthropic.BadRequestError):
        block()
    assert list(log.sql("FROM steps ORDER BY position").status) == ["failed", "completed", "failed"]
    assert log["mine"].last_run.status == "failed" and "No." in log["mine"].last_run.error
    block()
    assert story(log["mine"]) == ["a", "Fine.", "b", "Re: b"] and len(api.requests) == 4


@pytest.mark.parametrize("broken", [stream_error(), cut_stream(), cut_stream(broken=True), hang_up()])
def test_a_broken_stream_looks_the_same_to_its_caller_and_is_a_failed_step(log, api, client, broken):
    def outcome():
        try:
            return [event.type for event in ask(client.with_options(max_retries=0), "a", stream=True)]
        except anthropic.APIError as error:
            return type(error)

    api.script(broken, broken, broken)
    unrecorded = outcome()
    for _ in range(2):
        with log.record("mine", replay=True) as session:
            assert outcome() == unrecorded
        assert session.last_run.status == "failed"
    assert len(api.requests) == 3


def test_a_stream_that_its_caller_leaves_is_an_interrupt(log, api, client):
    api.script(turn("A long answer.", pace=0.05))
    with log.record("mine") as session, ask(client, "a", stream=True) as events:
        next(events)
    assert session.last_run.reason == "interrupt"


def test_interleaved_conversations_are_sessions_of_their_own(log, api, client, tmp_path):
    """Whatever the order, also when they begin alike, branch, or quote the same examples."""
    chance = random.Random(5)
    chats, expected = [["Example?", "Yes."] if n % 2 else [] for n in range(6)], []
    with log.record("many"):
        for number in range(60):
            chat = chance.choice(chats)
            if len(chat) > 4 and chance.random() < 0.2:
                chats.append(chat := chat[:-2])
            chat.append("Hello." if len(chat) < 3 else f"Message {number}.")
            chat.append(ask(client, *chat).content[0].text)
            expected.append(list(chat))
    stories = [story(session) for session in log.sessions().items]
    assert sorted(stories) == sorted(chats) and is_sound(log, tmp_path)
    assert len(log.sql("FROM steps WHERE output_tokens > 0")) == 60 == totals(log)[0] - 1


def test_threads_tasks_and_pools_inside_the_block_are_recorded_and_no_others(log, api, client):
    async def together():
        async with anthropic.AsyncAnthropic() as concurrent:
            await asyncio.gather(ask(concurrent, "task"), ask(concurrent, "other task"))
            return [event async for event in await ask(concurrent, "stream", stream=True)]

    def outsider():
        inside.wait()
        ask(client, "outside")
        pool.submit(ask, client, "outside too").result()

    hooked = (threading.Thread, ThreadPoolExecutor, httpx2.Client, httpx2.AsyncClient)
    before, inside, pool = [dict(vars(owner)) for owner in hooked], threading.Event(), ThreadPoolExecutor(1)
    (other := threading.Thread(target=outsider)).start()
    with log.record("mine"):
        pool.submit(ask, client, "pool").result()
        inside.set()
        other.join()
        (thread := threading.Thread(target=ask, args=(client, "thread"))).start()
        thread.join()
        asyncio.run(together())
        with log.record("inner"):
            ask(client, "inner")
    pool.submit(ask, client, "after").result()
    assert set(log.sql("FROM runs").prompt) == {"pool", "thread", "task", "other task", "stream", "inner"}
    assert log["inner"].last_run.prompt == "inner" and len(api.requests) == 9
    assert [dict(vars(owner)) for owner in hooked] == before
    assert "agentnb-recorder" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("model", [MODEL, "openai:gpt-5.4", "openai-chat:gpt-5.4"])
def test_our_own_requests_are_not_recorded_but_those_of_a_users_tool_are(log, api, client, model):
    def lookup() -> str:
        """Ask another model."""
        return ask(client, "From the tool.").content[0].text

    api.script(call("lookup"), "Found.", "Done.")
    with log.record("mine") as session:
        log.session("ours").run("Go.", nb.Agent(model, tools=[lookup], sandbox=False))
    assert story(session) == ["From the tool.", "Found."] and totals(log)[0] == 3


def test_a_trimmed_history_stays_one_session_and_stores_only_what_is_new(log, api, tmp_path):
    def window(messages):
        """The prompt and the last five steps, with the older results cleared."""
        kept = json.loads(json.dumps([messages[0], *messages[1:][-10:]]))
        for message in kept[2:-4:2]:
            message["content"][0]["content"] = "(cleared)"
        return kept

    api.script(*(call("weather", city=str(n)) for n in range(40)), "Done.")
    with log.record("mine") as session:
        on_messages(tool=lambda city: f"{city} " + "x" * 1000, edit=window)
    assert len(log.sessions().items) == 1 and totals(log)[:2] == (41, 40) and is_sound(log, tmp_path)
    shown = [session.request(event.position)["messages"][1:] for event in session if event.kind == "step_started"]
    assert shown == [request["messages"][1:] for request in api.requests]
    assert log.sql("SELECT sum(length(payload::text)) FROM events").iloc[0, 0] < 40 * 3500


def test_a_response_that_the_server_remembers_is_followed_by_its_id(log):
    def server(request):
        number = len(bodies)
        bodies.append(json.loads(request.content))
        asked = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Oslo"}'}
        answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Cold."}]}
        body = gzip.compress(json.dumps({"id": f"r{number}", "output": [answer if number else asked]}).encode())
        headers = {"content-encoding": "gzip", "content-type": "application/json"}
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(body))

    bodies, http = [], httpx2.Client(transport=httpx2.MockTransport(server))
    create = openai.OpenAI(api_key="dummy", base_url="http://127.0.0.1/v1", http_client=http).responses.create
    for _ in range(2):
        with log.record("mine", replay=True) as session:
            first = create(model="m", input="Weather?")
            output = {"type": "function_call_output", "call_id": "c1", "output": "4 °C"}
            create(model="m", previous_response_id=first.id, input=[output])
    assert story(session) == ["Weather?", {"city": "Oslo"}, "4 °C", "Cold."] and len(bodies) == 2


def test_no_key_header_or_token_is_stored(log, api, tmp_path):
    key = "dummy-key-given-only-to-this-client"
    client = anthropic.Anthropic(api_key=key, default_headers={"X-Team": "dummy-header-value"})
    api.script(f"You said {key}.", "Again.")
    servers = [{"type": "url", "name": "s", "url": api.url, "authorization_token": "dummy-mcp-token"}]
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json={"content": []})))
    for _ in range(2):
        with log.record("mine", replay=True):
            list(ask(client, f"My key is {key}.", stream=True))
            ask(client.with_options(http_client=http), "b", extra_body={"mcp_servers": servers})
    assert story(log["mine~1"]) == ["My key is [key removed].", "You said [key removed]."]
    assert len(api.requests) == 2  # a reply that held a key is not kept to be replayed
    stored = str(log.sql("FROM events").payload.tolist()) + str(log._store.db.rows("FROM log.records"))
    assert "dummy-" not in stored


def test_a_fault_of_ours_is_reported_and_the_caller_has_its_reply(log, client, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="1 request could not be recorded"):
        patch.setattr(replies, "reply_in", lambda *arguments: 1 / 0)
        with log.record("unreadable"):
            assert ask(client, "a").content[0].text == "Re: a"

    def full(*arguments):
        raise nb.LogError("The disk is full.")

    with log.record("later") as session:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "append_many", full)
            ask(client, "a")
            assert len(session) == 0
        ask(client, "a", "Re: a", "b")
    assert story(session) == ["a", "Re: a", "b", "Re: b"]
    monkeypatch.setattr(Store, "append_many", full)
    with pytest.warns(RuntimeWarning, match="could not be written: The disk is full"), log.record("never"):
        assert ask(client, "a").content[0].text == "Re: a"


def test_writing_to_the_session_meanwhile_loses_nothing(log, client):
    with log.record("mine") as session:
        ask(client, "a")
        session.emit("note")
        ask(client, "a", "Re: a", "b")
    assert story(session) == ["a", "Re: a", "b", "Re: b"] and log["mine~1"][-1].kind == "note"


def test_other_sessions_keep_their_names_and_forgetting_erases_the_replies(log, api, client):
    log.session("mine-2").emit("note")
    with pytest.raises(nb.UsageError, match="was not recorded"), log.record("mine-2"):
        pass
    for _ in range(2):
        with log.record("mine", replay=True):
            ask(client, "a"), ask(client, "b")
        assert log["mine-3"].last_run.prompt == "b"
        log.forget("mine", confirm=True)
    assert len(api.requests) == 3


@pytest.mark.parametrize("loop", LOOPS[:2])
def test_a_recording_forks_anywhere_with_its_own_system_prompt_and_tools(log, api, loop):
    script(api)
    with log.record("mine") as session:
        loop()
    api.respond = lambda body: "Again."
    for position in range(len(session) + 1):
        fork = session.fork(position)
        run = fork.wake() if 0 < position < len(session) - 1 else fork.run("More?", nb.Agent(sandbox=False))
        if run.status == "paused":
            assert (run.reason, run.missing_tools) == ("missing_tool", ["weather"])
            run = fork.wake(nb.Agent(tools=[weather], sandbox=False))
        request = api.requests[-1]
        assert run.status == "completed" and "weather" in [tool["name"] for tool in request["tools"]]
        assert (request.get("instructions") or request["system"][0]["text"]) == SYSTEM


def test_a_continued_run_pauses_at_the_call_that_it_cannot_make(log, api):
    script(api)
    with log.record("mine") as session:
        on_messages()
    fork = session.fork(1)
    api.script(call("guess"), call("weather", city="Bern"), "Mild.", "Oui.")
    run = fork.wake()
    assert run.missing_tools == ["weather"] and "weather" in repr(run)
    assert "Give it the tool weather" in run._repr_mimebundle_()["text/html"]
    assert fork.wake(nb.Agent(tools=[weather], sandbox=False)).text == "Mild."
    assert "4 °C in Bern" in story(fork) and api.requests[-1]["system"][0]["text"] == SYSTEM
    fork.run("And?", nb.Agent(system="Speak French.", sandbox=False))
    assert api.requests[-1]["system"][0]["text"] == "Speak French."


def test_the_magic_records_a_cell_and_replays_it_after_a_restart(kernel, api):
    cell = (
        "%%agent record mine\nimport anthropic\n"
        f"reply = await anthropic.AsyncAnthropic().messages.create(model={MODEL!r}, max_tokens=9, messages=hi)\n"
        "reply.content[0].text"
    )
    hi = "hi = [{'role': 'user', 'content': 'Hi.'}]"
    api.script("Hello.", "Unrecorded.", "Live.")
    kernel.run(hi)
    shown = kernel.run(cell).text
    assert "'Hello.'" in shown and "Recorded 1 request in mine." in shown
    assert "Recorded" not in kernel.run(cell.partition("\n")[2]).text
    kernel.restart()
    kernel.run(hi)
    shown = kernel.run(cell).text
    assert "'Hello.'" in shown and "Your own tools did run" in shown
    assert "'Live.'" in kernel.run(cell.replace("mine", "mine --live")).text
    assert "Nothing was recorded" in kernel.attempt("%%agent record other\n1 / 0").text


@pytest.mark.parametrize(("name", "path"), [("anthropic", "/v1/messages"), ("openai", "/v1/responses")])
def test_real_exchanges_are_recorded_with_their_tokens_and_replay_byte_for_byte(log, samples, tmp_path, name, path):
    rows = [json.loads(line) for line in (samples / f"{name}-wire.jsonl").read_bytes().splitlines()]
    served, bodies = iter(rows), [row["response"] for row in rows]
    bodies = [(body if isinstance(body, str) else json.dumps(body)).encode() for body in bodies]

    def server(request):
        row = next(served)
        kind = "text/event-stream" if isinstance(row["response"], str) else "application/json"
        return httpx2.Response(row["status"], headers={"content-type": kind}, content=bodies[rows.index(row)])

    http = httpx2.Client(transport=httpx2.MockTransport(server), base_url="http://127.0.0.1")
    answered = [(row, body) for row, body in zip(rows, bodies, strict=True) if row["status"] == 200]
    with log.record("wire"):
        for row in rows:
            http.post(path, json=row["request"])
    with log.record("wire", replay=True):
        assert [http.post(path, json=row["request"]).content for row, _ in answered] == [body for _, body in answered]
    plain = [row["response"]["usage"]["output_tokens"] for row, _ in answered if isinstance(row["response"], dict)]
    streams = [body for row, body in answered if isinstance(row["response"], str)]
    streamed = [int(re.findall(rb'"usage": ?\{.*?"output_tokens": ?(\d+)', body)[-1]) for body in streams]
    steps = log.sql("FROM steps WHERE output_tokens IS NOT NULL")
    assert sorted(steps.output_tokens) == sorted(plain + streamed) and is_sound(log, tmp_path)


def test_a_short_answer_that_another_conversation_quotes_does_not_join_them(log, api, client):
    api.respond = lambda body: "Positive"
    with log.record("labels"):
        ask(client, "Great.")
        ask(client, "Lovely.", "Positive", "Superb.")
        ask(client, "Superb.", "Positive", "Why?")  # the second, with its example trimmed away
    assert [story(session)[::2] for session in log.sessions().items] == [["Great."], ["Lovely.", "Superb.", "Why?"]]


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_a_clouds_client_is_recorded_and_replayed(log, api, cloud):
    keys = {"api_key": "dummy", "aws_region": "us-east-1"}
    if cloud == "bedrock":
        client, model = anthropic.AnthropicBedrock(base_url=api.url, **keys), f"us.anthropic.{MODEL}"
    else:
        client, model = (
            anthropic.AnthropicVertex(base_url=api.url, region="r", project_id="p", access_token="dummy"),
            MODEL,
        )
    api.script("Hello.")
    for _ in range(2):
        with log.record("mine", replay=True) as session:
            options = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
            with client.messages.stream(**options) as stream:
                assert stream.get_final_text() == "Hello."
    assert story(session) == ["Hi.", "Hello."] and log.sql("FROM steps").model.tolist() == [model]


def test_a_cell_that_continues_a_recording_follows_it_when_it_changes(kernel, api):
    def run_all(prompt):
        request = f"anthropic.Anthropic().messages.create(model={MODEL!r}, max_tokens=9, messages=messages)"
        messages = [{"role": "user", "content": prompt}]
        kernel.run(f"%%agent record mine\nimport anthropic\nmessages = {messages}\n{request}", "recorded")
        assert "left out" not in kernel.run("%%agent -s mine\nGo on.", "continued").text
        return kernel.value("nb.Log()['mine'].last_run.text"), len(api.requests)

    api.respond = lambda body: f"About {str(body['messages'][0]).count('dogs')} dogs."
    cats, dogs = "About 0 dogs.", "About 1 dogs."
    assert [run_all(prompt) for prompt in ("cats", "cats", "dogs", "cats")] == [
        (cats, 2),
        (cats, 2),
        (dogs, 4),
        (cats, 4),
    ]


def test_a_chat_recording_goes_on_at_its_own_api(log, api):
    script(api)
    with log.record("mine") as session:
        on_chat()
    api.script("Again.")
    assert session.fork(len(session) - 3).wake().text == "Again."
    assert api.requests[-1]["messages"][0]["content"] == SYSTEM


def test_a_fork_has_the_system_prompt_of_the_step_that_it_takes_again(log, api, client):
    def last_system(session):
        session.run("And?", nb.Agent(sandbox=False))
        return api.requests[-1]["system"][0]["text"]

    with log.record("mine") as session:
        ask(client, "a", system="First.")
        ask(client, "a", "Re: a", "b", system="Second.")
        ask(client, "a", "Re: a", "c", system="Third.")
    assert [last_system(each) for each in (session.fork(1), session.fork(5), log["mine-2"])] == [
        "First.",
        "Second.",
        "Third.",
    ]
