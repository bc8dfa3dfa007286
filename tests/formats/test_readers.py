import json
import os
import random
import subprocess
import sys
import zipfile

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentnb as nb
from agentnb.formats.readers.conversation import Notes
from agentnb.formats.readers.json_files import IN_MEMORY, record_of
from agentnb.formats.readers.registry import conversations_in, conversations_of
from tests.formats import formats
from tests.formats.formats import FORMATS, codex_line
from tests.formats.transcripts import ODD_VALUES, ClaudeCode, chat, places_in, text, totals, use, write_lines
from tests.recording.loops import story
from tests.standin import call

MUTATIONS = int(os.environ.get("READER_MUTATIONS", 100))  # of each format
SAMPLES = {  # sessions, steps, calls and output tokens
    "atif-terminus.json": (1, 3, 0, 160),
    "atif-calls.json": (1, 2, 2, 0),
    "codex.jsonl": (1, 3, 2, 0),
    "gemini-cli.json": (1, 1, 1, 0),
    "inspect-browser.json": (1, 5, 4, 281),
    "inspect-small.eval": (4, 4, 0, 6),
    "otlp-rag.json": (1, 1, 0, 19),
    "swe-agent.traj": (1, 5, 5, 326),
}


def saved(path, value):
    return write_lines(path, value if isinstance(value, list) else [value])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_file_has_its_right_totals(log, samples, name):
    imported = log.import_(samples / "formats" / name)
    assert (len(imported), *totals(log)) == SAMPLES[name] and len(log.sql("FROM runs")) == len(imported)
    assert log.import_(samples / "formats" / name).added == 0
    assert imported.scores.score.sum() == {"inspect-browser.json": 1, "inspect-small.eval": 3}.get(name, 0)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_read_right_however_it_was_saved_and_forks_anywhere(log, api, tmp_path, name):
    value, tokens, second_call = FORMATS[name]
    [session] = log.import_(saved(tmp_path / "run.jsonl", value))
    calls, run = log.sql("FROM tool_calls ORDER BY position"), session.last_run
    assert list(calls.status) == ["completed", second_call] and len(log.sql("FROM runs")) == 1
    assert (run.status, run.usage.output_tokens) == ("completed", tokens)
    if "swe" in name:
        assert (run.prompt, run.text, list(calls.output)) == ("Fix it.", "diff", ["a.py", "diff"])
    else:
        assert story(session)[:4] == ["Weather?", formats.OSLO, formats.ROME, "4 °C"] and run.text == "Cold."

    documents = value if name == "gemini-cli" else [value]
    pretty = "\r\n".join(json.dumps(each, indent=2, ensure_ascii=False).replace("\n", "\r\n") for each in documents)
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "run.json").write_bytes(pretty.encode(encoding))
        assert log.import_(tmp_path / "run.json").added == 0

    api.respond = lambda body: "Again."
    agent, first = nb.Agent(sandbox=False), next(event.position for event in session if event.kind == "run_started")
    for position in range(first + 1, len(session) + 1):
        fork = session.fork(position)
        if fork.wake(agent).reason == "missing_tool":
            fork.run("Never mind.", agent)
    system = [] if name.startswith(("gemini", "managed")) else ["Be brief."]
    assert all([part["text"] for part in request.get("system", ())] == system for request in api.requests)
    assert len(api.requests) > 4


def test_any_value_replaced_or_removed_is_refused_or_works_everywhere(log, tmp_path):
    chance, refused = random.Random(3), 0
    for name, (value, _, _) in FORMATS.items():
        for number in range(MUTATIONS):
            mutant = json.loads(json.dumps([value]))
            for _ in range(chance.randint(1, 2)):
                holder, key = chance.choice(list(places_in(mutant)))
                if chance.random() < 0.3 and holder is not mutant:
                    del holder[key]
                else:
                    holder[key] = json.loads(json.dumps(chance.choice(ODD_VALUES)))
            path = saved(tmp_path / "in" / f"{name}-{number}.jsonl", mutant[0])
            try:
                conversations_in(path, Notes())
            except nb.UsageError:
                refused += 1
                path.unlink()
    assert 0.1 < refused / MUTATIONS / len(FORMATS) < 0.9
    log.import_(tmp_path / "in")
    log.export(tmp_path / "all.jsonl")
    # Importing an export checks every event, and runs the folds over every session.
    copy = nb.Log(tmp_path / "other.duckdb").import_(log.export(tmp_path / "all.duckdb"))
    assert copy.added == len(log.sql("FROM events"))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([{"type": "user", "sessionId": "s", "message": {"role": "user", "parts": [{"text": "Hi"}]}}], "Qwen Code"),
        ([{"role": "user", "parts": [{"text": "Hi"}]}], "Gemini API contents"),
        ([*chat()[:2], {"role": "assistant", "content": "", "toolInvocations": [{}]}], "calls would be lost"),
        ([{"from": "human", "value": "Hi"}], "no known format. The known formats are ATIF.*Codex"),
        ([{"role": "system", "content": "Be brief."}], "no messages"),
        (formats.inspect_log() | {"samples": None}, "Inspect log with no samples"),
        (formats.atif() | {"schema_version": "ATIF-v2.0"}, "only version 1"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1"}]}]}]}, "none of a model's call"),
        (object(), "neither a path nor data"),
        ([], "no known format"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_right_is_refused_by_name(log, value, cause):
    with pytest.raises(nb.UsageError, match=cause):
        log.import_(value)
    assert not log.sessions().items


def test_a_folder_of_every_format_imports(log, tmp_path):
    for name, (value, _, _) in FORMATS.items():
        saved(tmp_path / "in" / f"{name}{'.traj' if name == 'swe-agent' else '.json'}", value)
    (tmp_path / "in" / "settings.json").write_text("{}")
    imported = log.import_(tmp_path / "in")
    assert {"swe-agent", "codex", "inspect"} <= {session.name for session in imported}
    assert imported.skipped["file without messages"] == 1 and not imported.failed


def test_codex_keeps_every_call_through_a_compaction_an_interrupt_and_a_rollback(log, tmp_path):
    def asked(words):
        return codex_line("response_item", type="message", role="user", content=words)

    kept = [{"type": "message", "role": "user", "content": "Weather?"}, {"type": "compaction"}]
    shell = codex_line("response_item", type="local_shell_call", call_id="c3", action={"command": ["ls"]})
    lines = [*formats.codex(), codex_line("compacted", message="It was cold.", replacement_history=kept)]
    lines += [asked("List."), shell, codex_line("event_msg", type="turn_aborted")]
    [session] = log.import_(path := write_lines(tmp_path / "rollout.jsonl", lines))
    assert session.last_run.reason == "interrupt" and story(session)[0].endswith("Weather?\n\nIt was cold.")
    lines += [codex_line("event_msg", type="thread_rolled_back", num_turns=1), asked("Bye.")]
    log.import_(write_lines(path, lines))
    assert story(log["rollout"])[1:] == ["Bye."] and log["rollout~1"].id == session.id
    assert list(log.sql("FROM tool_calls ORDER BY position").status) == ["completed", "denied", "interrupted"]
    assert log.import_(path).added == 0


def test_claude_code_has_queued_prompts_interrupts_and_denials(log, tmp_path):
    transcript = ClaudeCode()
    transcript.user("Go.")
    transcript.reply(use("c1"))
    transcript.result("c1")
    transcript.add("attachment", attachment={"type": "queued_command", "prompt": "And this.", "commandMode": "prompt"})
    transcript.reply(use("c2"))
    transcript.result("c2", "The user doesn't want to proceed with this tool use.", is_error=True)
    transcript.user([text("[Request interrupted by user for tool use]")])
    [session] = log.import_(path := write_lines(tmp_path / "t.jsonl", transcript.lines))
    assert list(log.sql("FROM runs ORDER BY started_at").prompt) == ["Go.", "And this."]
    assert session.last_run.reason == "interrupt" and set(log.sql("FROM tool_calls").status) == {"completed", "denied"}
    assert log.import_(path).added == 0


def eval_members():
    log = formats.inspect_log()
    members = {"header.json": {"eval": log["eval"]}, "samples/1_epoch_1.json": log["samples"][0]}
    return {name: json.dumps(value).encode() for name, value in members.items()}


def test_a_zstd_eval_is_its_json_log_and_a_models_verdict_is_labelled(log, tmp_path):
    imported = log.import_(formats.write_zstd_zip(tmp_path / "t.eval", eval_members()))
    assert imported[0].last_run.scores == {"judge": 0.5} and imported[0].last_run.usage == nb.Usage(80, 10, 120)
    assert log.sql("SELECT judged_by FROM scores").iloc[0, 0] == "openai/gpt-4o"
    assert imported.scores[["agent", "task", "score"]].values.tolist() == [["openai/gpt-4o", "t/1", 0.5]]
    assert log.import_(formats.inspect_log()).added == 0


def test_a_damaged_archive_is_refused_or_reads_as_before(tmp_path):
    chance, path = random.Random(1), tmp_path / "t.eval"
    whole = formats.write_zstd_zip(path, eval_members()).read_bytes()
    [expected], refused = conversations_in(path, Notes()), 0
    for _ in range(MUTATIONS * 3):
        at = chance.randrange(len(whole))
        path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        try:
            assert conversations_in(path, Notes())[0].items == expected.items
        except nb.UsageError:
            refused += 1
    assert refused > MUTATIONS


CAPPED = """
import pathlib, resource, sys, psutil, pyarrow
from agentnb.formats.readers.registry import Notes, Refused, conversations_in
pyarrow.compress(b"x", "zstd")
cap = psutil.Process().memory_info().vms + 100_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        conversations_in(pathlib.Path(path), Notes())
    except Refused as refusal:
        print(refusal)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_files_past_a_limit_are_refused_under_a_cap_on_memory(tmp_path):
    large = eval_members() | {"samples/2_epoch_1.json": b" " * 150_000_000}
    paths = [formats.write_zstd_zip(tmp_path / "large.eval", large)]
    for name, size in (("lying", 100), ("huge", 4_000_000_000)):
        paths.append(tmp_path / f"{name}.eval")
        paths[-1].write_bytes(paths[0].read_bytes())
        formats.lie_about_size(paths[-1], size)
    with zipfile.ZipFile(tmp_path / "deep.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", "[" * 1_000_000)
    nested = formats.atif() | {"trajectory_id": "child"}
    for _ in range(11):
        nested = nested | {"subagent_trajectories": [nested]}
    paths += [tmp_path / "deep.eval", saved(tmp_path / "nested.json", nested)]
    said = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, check=True).stdout
    causes = ["archive of its size", "bad CRC", "a member unpacks to", "limit of 100 levels", "limit of 10."]
    assert [cause in line for cause, line in zip(causes, said.splitlines(), strict=True)] == [True] * 5


@pytest.fixture
def ours(log, api):
    """A session of two runs, with a sub-agent, a denied call and a score, and the spans that it sent."""

    @nb.tool(approve=True)
    def delete(name: str) -> str:
        """Delete it."""

    helper = nb.Agent(name="helper", sandbox=False)
    agent, exporter = nb.Agent(system="Lead.", tools=[helper, delete], sandbox=False), InMemorySpanExporter()
    log.subscribe(telemetry := nb.OpenTelemetry(exporter, content=True))
    api.script(["Asking.", call("helper", prompt="Sum it.")], "It is 3.", "Three.", call("delete", name="x"), "Kept.")
    session = log.session("ours")
    session.run("Go.", agent)
    session.deny(session.run("Delete x.", agent).approvals[0]["tool_call_id"], agent=agent)
    telemetry.flush()
    return session, list(exporter.get_finished_spans())


def figures(log):
    steps = log.sql(
        "SELECT count(*), sum(input_tokens), sum(cache_read_tokens), sum(output_tokens), sum(cost) FROM steps"
    )
    calls = log.sql("SELECT name, input, status FROM tool_calls ORDER BY name")
    runs = log.sql("SELECT prompt, status, parent_run_id IS NULL FROM runs ORDER BY prompt")
    return steps.round(9).values.tolist(), calls.values.tolist(), runs.values.tolist()


def test_our_own_spans_import(log, ours, tmp_path):
    other = nb.Log(tmp_path / "other.duckdb")
    [session] = other.import_(ours[1])
    assert figures(other) == figures(log) and story(session)[:4] == story(ours[0])[:4]


def test_an_atif_export_round_trips(log, ours, tmp_path):
    other = nb.Log(tmp_path / "other.duckdb")
    [session] = other.import_(log.export(tmp_path / "ours.json", "ours"))
    assert figures(other) == figures(log) and session.context() == ours[0].context()
    assert [session.request(2)[part] for part in ("system", "tools")] == [
        ours[0].request(1)[part] for part in ("system", "tools")
    ]
    log.session("second").emit("note")
    with pytest.raises(nb.UsageError, match="holds one session"):
        log.export(tmp_path / "all.json")


def test_every_import_survives_a_trip_through_atif(log, samples, tmp_path):
    for value, _, _ in FORMATS.values():
        log.import_(saved(tmp_path / "run.jsonl", value))
    for name in ("formats", "claude-code"):
        log.import_(samples / name)
    other = nb.Log(tmp_path / "other.duckdb")
    other.import_(log.export(tmp_path / "all.jsonl"))
    for query in (
        "SELECT count(*), sum(input_tokens), sum(output_tokens), round(sum(cost), 9) FROM steps",
        "SELECT name, input::text, status, output, error FROM tool_calls ORDER BY ALL",
        "SELECT prompt, status, parent_run_id IS NULL FROM runs ORDER BY ALL",
        "SELECT name, value, judged_by FROM scores ORDER BY ALL",
    ):
        assert other.sql(query).astype(str).values.tolist() == log.sql(query).astype(str).values.tolist()


def test_an_object_in_memory_has_its_keys_struck(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-in-a-transcript")
    [conversation] = conversations_of(IN_MEMORY, [record_of(chat("sk-dummy-in-a-transcript"))], Notes())
    assert conversation.items[0].text == "[key removed]"


def test_a_list_with_no_reply_yet_goes_on_with_its_system_prompt_and_tools(log, api):
    [session] = log.import_({"messages": chat()[:2], "tools": [{"type": "function", "function": formats.TOOL}]})
    api.script(call("weather", city="Oslo"), "Hello.")
    assert session.wake(nb.Agent(sandbox=False)).missing_tools == ["weather"]
    session.fork(0).run("Hi.", nb.Agent(sandbox=False))
    assert [request["system"][0]["text"] for request in api.requests] == ["Be brief."] * 2


def test_traces_that_retry_branch_and_delegate_are_threaded_by_their_histories(log):
    def span(number, parent=None, failed=False, **attributes):
        status = {"status_code": "ERROR" if failed else "OK"}
        head = {"context": {"trace_id": "t", "span_id": number}, "parent_id": parent, "status": status}
        return head | {"start_time": formats.T[number], "attributes": attributes}

    def step(number, given, reply, **more):
        said = {"gen_ai.input.messages": given, "gen_ai.output.messages": reply, "gen_ai.operation.name": "chat"}
        return span(number, **more, **said)

    _, question, asking, result, answer = chat()
    again = {"role": "assistant", "content": "Four."}
    called = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c1"}
    spans = [
        step(1, [question], [], failed=True),
        step(2, [question], [asking]),
        span(3, **called),
        step(4, [{"role": "user", "content": "Look outside."}], [again], parent=3),
        step(5, [question, asking, result], [answer]),
        step(6, [question, asking, result], [again]),
    ]
    first, second = log.import_(spans)
    assert story(first)[2:] == ["4 °C", "It is 4 °C."] and story(second) == [*story(first)[:3], "Four."]
    assert [child.prompt for child in first.last_run.children] == ["Look outside."]
    assert sorted(log.sql("FROM steps").status) == [*["completed"] * 4, "failed"]
