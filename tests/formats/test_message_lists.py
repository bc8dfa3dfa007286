import json
import random

import pytest

import agentnb as nb
from agentnb.formats.readers import json_files
from agentnb.formats.readers.conversation import Notes
from agentnb.formats.readers.registry import conversations_in
from agentnb.store.duckdb.database import DuckDBFile
from tests.formats.transcripts import ODD_VALUES, ClaudeCode, chat, places_in, text, totals, use, write_lines
from tests.standin import say


def test_tau_bench_has_its_right_totals_and_its_rewards(log, samples, api):
    imported = log.import_(samples / "tau-bench-airline.json")
    assert (len(imported), *totals(log)) == (40, 571, 254, 0)
    assert log.sql("SELECT sum((payload->>'reward')::DOUBLE) FROM events WHERE kind = 'metadata'").iloc[0, 0] == 14
    assert log.sql("SELECT output_tokens, ms, cost, started_at, model FROM steps").isna().all(axis=None)
    assert log.sql("SELECT count(DISTINCT tool_call_id) FROM tool_calls WHERE status = 'completed'").iloc[0, 0] == 254
    assert {"times", "token counts"} <= set(imported.lacking)
    api.script(say("Goodbye."))
    assert max(imported, key=len).fork().run("Thanks.", nb.Agent(sandbox=False)).text == "Goodbye."
    assert api.requests[0]["system"][0]["text"].startswith("# Airline Agent Policy")
    assert {session.last_run.status for session in imported} == {"completed"}
    assert imported.scores.score.sum() == log.sql("FROM scores").value.sum() == 14


def test_recorded_anthropic_requests_import(log, samples):
    rows = map(json.loads, (samples / "anthropic-wire.jsonl").read_bytes().splitlines())
    contents = [message["content"] for row in rows for message in row["request"].get("messages", ())]
    calls = sum(block["type"] == "tool_use" for content in contents if isinstance(content, list) for block in content)
    assert all(session.context() for session in log.import_(samples / "anthropic-wire.jsonl"))
    assert totals(log)[1] == calls > 0


FORMS = {
    "bare": json.dumps(chat(), indent=2),
    "a message a line": "\n".join(map(json.dumps, chat())),
    "a record": json.dumps({"messages": chat(), "id": 1}, indent=2),
    "records": json.dumps([{"traj": chat()}]),
    "wrapped records": json.dumps({"results": [{"request": {"messages": chat()}}]}),
    "among people": json.dumps([{"role": "customer", "team": [{"role": "user", "name": "Ada"}], "traj": chat()}]),
    "anthropic": json.dumps(
        {
            "system": [text("Be brief.")],
            "messages": [
                {"role": "user", "content": "Weather in Oslo?"},
                {"role": "assistant", "content": [use("c1", "weather", city="Oslo")]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [text("4 °C")]}]},
                {"role": "assistant", "content": "It is 4 °C."},
            ],
        }
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_conversation(log, tmp_path, form):
    (tmp_path / "chat.json").write_text(FORMS[form])
    [session] = log.import_(tmp_path / "chat.json")
    assert [message["content"] for message in session.context()] == [
        [text("Weather in Oslo?")],
        [use("c1", "weather", city="Oslo")],
        [{"type": "tool_result", "tool_use_id": "c1", "content": "4 °C"}],
        [text("It is 4 °C.")],
    ]
    assert session.request(-3)["system"] == "Be brief."


def test_equal_trials_stay_apart_and_a_grown_file_adds_only_the_rest(log, tmp_path):
    path = write_lines(tmp_path / "runs.jsonl", [chat(), chat()[:4]])
    assert len(log.import_(path)) == 2
    write_lines(path, [chat(), chat(), chat("And Bergen?")])
    assert len(log.import_(path)) == len(log.sessions().items) == 3
    assert totals(log) == (6, 3, 0)


def test_results_without_ids_go_by_name_and_data_with_a_type_is_kept(log, tmp_path):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("flights", "weather")]
    flights = [{"type": "direct", "text": "SK 1"}]
    results = [{"role": "tool", "name": "weather", "content": [text("Rain")]}, {"role": "tool", "content": flights}]
    log.import_(write_lines(tmp_path / "t.jsonl", [chat()[1], {"role": "assistant", "tool_calls": calls}, *results]))
    assert dict(log.sql("SELECT name, output FROM tool_calls").values) == {
        "flights": json.dumps(flights),
        "weather": "Rain",
    }


def greeted(question):
    return [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}, *chat(question)[1:]]


def test_a_forgotten_conversation_comes_back_beside_those_that_began_alike(log, tmp_path):
    for name in "ab":
        write_lines(tmp_path / "in" / f"{name}.jsonl", greeted(name))
    log.import_(tmp_path / "in")
    log.forget("a", confirm=True)
    log.import_(tmp_path / "in")
    assert [log[name].last_run.prompt for name in "ab"] == ["a", "b"]
    assert log.sql("FROM sessions").session_id.is_unique


def test_many_alike_files_take_few_queries_and_keep_their_names_as_they_grow(log, tmp_path, monkeypatch):
    def write(number, more=()):
        write_lines(tmp_path / "in" / f"{number:02}" / "chat.jsonl", [*greeted(str(number)), *more])

    for number in range(40):
        write(number)
    names = [session.name for session in log.import_(tmp_path / "in")]
    queries, rows = [], DuckDBFile.rows
    monkeypatch.setattr(DuckDBFile, "rows", lambda *arguments: queries.append(1) or rows(*arguments))
    write(1, more=chat("More.")[1:])
    log.import_(tmp_path / "in")
    nb.Log(tmp_path / "other.duckdb").import_(log.export(tmp_path / "all.duckdb"))
    log.gc()
    assert len(queries) < 60
    assert [session.name for session in log.sessions().items] == names
    assert log["chat-2"].last_run.prompt == "More."


def test_a_name_in_use_is_not_taken(log, session, tmp_path):
    session.emit("note")
    assert log.import_(write_lines(tmp_path / "main.jsonl", chat()))[0].name == "main-2"
    assert len(log["main"]) == 1


def test_openai_usage_is_kept_and_keys_are_struck(log, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-in-a-transcript")
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}}
    messages = [{"role": "user", "content": "sk-dummy-in-a-transcript"}, {"role": "assistant", "usage": usage}]
    [session] = log.import_(write_lines(tmp_path / "t.jsonl", [{"model": "gpt-4o", "messages": messages}]))
    assert session.last_run.usage == nb.Usage(40, 5, 60)
    assert session.last_run.cost > 0
    assert session.last_run.prompt == "[key removed]"


GOOD = json.dumps(chat()).encode()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"role": "user", ', "not JSON"),
        (b'[{"role": "user", "content": "caf\xe9"}]', "not UTF-8"),
        (b'[{"role": "user", "content": 5}]', "neither text nor a list"),
        (b'[{"role": "system", "content": "x"}, {"role": "user", "text": "y"}]', "`content` is missing"),
        (b'[{"role": "narrator", "content": "x"}]', "role 'narrator'"),
        (b'[{"role": "tool", "tool_call_id": "c9", "content": "x"}]', "answers no call"),
        (b'[{"role": "assistant", "content": "x", "usage": {"input_tokens": -1}}]', "not a count"),
        (b'[{"role": "user", "content": "x", "timestamp": "Tuesday"}]', "not a time"),
        (b"[" * 101 + b"]" * 101, "limit of 100"),
        (b"[" * 100_000, "limit of 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_nothing_of_its_file_is_imported(log, tmp_path, bad, cause):
    (tmp_path / "bad.jsonl").write_bytes(b"\n".join([GOOD, b"", bad, GOOD]))
    with pytest.raises(nb.UsageError, match=f"bad.jsonl, line 3: .*{cause}"):
        log.import_(tmp_path / "bad.jsonl")
    assert not log.sessions().items


def test_a_huge_file_a_missing_one_and_one_without_messages_are_refused(log, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(json_files.MAX_FILE_BYTES + 1)
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    for name, cause in {"huge": "limit for one file", "absent": "no such file", "settings": "holds no"}.items():
        with pytest.raises(nb.UsageError, match=cause):
            log.import_(tmp_path / f"{name}.json")


def test_a_folder_goes_on_past_a_bad_file_and_says_so(log, tmp_path):
    write_lines(tmp_path / "deep" / "good.jsonl", chat())
    (tmp_path / "bad.json").write_text('[\n{"role": "user"},\n oops]')
    with pytest.warns(UserWarning, match=r"bad.json, line 3"):
        imported = log.import_(tmp_path)
    assert [session.name for session in imported] == ["good"]
    assert "bad.json, line 3" in repr(imported)


def test_a_file_with_any_value_replaced_is_refused_or_works_everywhere(log, tmp_path):
    chance, transcript = random.Random(8), ClaudeCode()
    transcript.exchange("one")
    refused = 0
    for number in range(200):
        source = chance.choice([json.dumps(transcript.lines), FORMS["bare"], f"[{FORMS['anthropic']}]"])
        lines = json.loads(source.replace("one", f"one{number}").replace("Oslo", f"Oslo{number}"))
        holder, key = chance.choice(list(places_in(lines)))
        holder[key] = chance.choice(ODD_VALUES)
        path = write_lines(tmp_path / "in" / f"{number}.jsonl", lines)
        try:
            conversations_in(path, Notes())
        except nb.UsageError:
            refused += 1
            path.unlink()
    assert 30 < refused < 170
    log.import_(tmp_path / "in")
    log.export(tmp_path / "all.html")
    # Importing an export checks every event, and runs the folds over every session.
    assert nb.Log(tmp_path / "other.duckdb").import_(log.export(tmp_path / "all.duckdb")).added == len(
        log.sql("FROM events")
    )
