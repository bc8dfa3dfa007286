import json
import random

import pytest

import agentnb as nb
from tests.formats.transcripts import ClaudeCode, text, totals, use, write_lines
from tests.standin import say


@pytest.mark.parametrize(("start", "right", "children"), [("1af7", (7, 12, 953), 0), ("5c03", (20, 21, 3629), 2)])
def test_real_transcripts_have_their_right_totals(log, samples, start, right, children):
    [path] = (samples / "claude-code").glob(f"{start}*")
    [session] = log.import_(path)
    assert totals(log) == right
    assert session.name == path.stem
    assert len(session.runs[0].children) == children
    assert session.runs[0].total_usage.output_tokens == right[2]
    assert log.import_(path).added == 0


def test_a_real_transcript_imported_at_every_line_as_it_grows_has_the_same_totals(log, samples, tmp_path):
    [path] = (samples / "claude-code").glob("5c03*")
    lines, growing = path.read_bytes().splitlines(keepends=True), tmp_path / "growing.jsonl"
    for count in range(1, len(lines) + 1):
        growing.write_bytes(b"".join(lines[:count]))
        log.import_(growing)
    assert totals(log) == (20, 21, 3629)
    assert len(log.sessions().items) == 3


def test_a_fork_of_a_real_transcript_goes_on_with_our_model(log, samples, api):
    [session] = log.import_(next((samples / "claude-code").glob("5c03*")))
    middle = next(event.position for event in reversed(session) if event.kind == "step_started")
    api.script(say("Carried on."), say("And again."))
    assert session.fork(middle).wake(nb.Agent(sandbox=False)).text == "Carried on."
    assert session.run("More?", nb.Agent(sandbox=False)).text == "And again."


def test_a_rewind_is_a_fork_and_the_latest_branch_has_the_name(log, tmp_path):
    transcript = ClaudeCode()
    shared = transcript.exchange("one")
    transcript.exchange("two")
    transcript.at = shared
    transcript.exchange("two, put better")
    path = write_lines(tmp_path / "work.jsonl", transcript.lines)
    left, latest = log.import_(path)
    assert (left.name, latest.name) == ("work~1", "work")
    assert [run.prompt for run in latest.runs] == ["one", "two, put better"]
    assert totals(log) == (6, 3, 600)
    assert log.import_(path).added == 0
    assert log["work"].id == latest.id


def test_a_branch_in_the_middle_of_a_run_continues_it(log, tmp_path):
    transcript = ClaudeCode()
    transcript.user("go")
    transcript.reply(use("a"))
    middle = transcript.result("a")
    transcript.reply(text("first try"))
    transcript.at = middle
    transcript.reply(text("second try"))
    first, second = log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
    assert second.last_run.continues_run_id == first.last_run.id
    assert (first.last_run.text, second.last_run.text) == ("first try", "second try")
    assert totals(log) == (3, 1, 300)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_forked_transcript_counts_shared_tokens_once(log, tmp_path, order):
    transcript = ClaudeCode()
    transcript.exchange("one")
    paths = {"a": write_lines(tmp_path / "a.jsonl", transcript.lines)}
    transcript.exchange("two")
    paths["b"] = write_lines(tmp_path / "b.jsonl", [line | {"sessionId": "copy"} for line in transcript.lines])
    for name in order * 2:
        log.import_(paths[name])
    assert totals(log) == (4, 2, 400)
    assert (len(log["a"].runs), len(log["b"].runs)) == (1, 2)


def test_growth_after_the_user_went_on_leaves_their_work_alone(log, tmp_path):
    transcript = ClaudeCode()
    transcript.exchange("one")
    [session] = log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
    session.run("mine", nb.Agent(nb.ScriptedModel(["ok"]), sandbox=False))
    transcript.exchange("two")
    [grown] = log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
    assert [run.prompt for run in session.runs] == ["one", "mine"]
    assert [run.prompt for run in grown.runs] == ["one", "two"]
    assert totals(log)[2] == 400


def test_results_that_each_follow_their_own_call_are_no_branches(log, tmp_path):
    transcript = ClaudeCode()
    transcript.user("go")
    second = transcript.reply(use("a"), use("b"))
    transcript.at = transcript.lines[-2]["uuid"]
    transcript.result("a")
    transcript.at = second
    transcript.result("b", "no such file", is_error=True)
    transcript.reply(text("Done."))
    assert len(log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))) == 1
    calls = log.sql("SELECT status, ms FROM tool_calls ORDER BY position")
    assert calls.to_numpy().tolist() == [["completed", 2000], ["failed", 2000]]


@pytest.mark.parametrize("place", ["main/subagents/agent-x1.jsonl", "agent-x1.jsonl"])
@pytest.mark.parametrize("given", ["", "main.jsonl"])
def test_a_sub_agent_in_its_own_file_is_a_child(log, tmp_path, place, given):
    main, child = ClaudeCode(), ClaudeCode("child", sidechain=True, second=2)
    main.user("go")
    main.reply(use("t", "Task", prompt="dig"))
    main.result("t", toolUseResult={"agentId": "x1"})
    main.reply(text("Done."))
    child.exchange("dig")
    write_lines(tmp_path / "in" / "main.jsonl", main.lines)
    write_lines(tmp_path / "in" / place, child.lines)
    [session] = log.import_(tmp_path / "in" / given)
    assert [run.text for run in session.last_run.children] == ["Answer to dig"]
    assert totals(log) == (4, 2, 400)


def test_compaction_and_an_api_error_keep_their_meaning(log, tmp_path):
    transcript = ClaudeCode()
    before = transcript.exchange("one")
    transcript.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=before)
    transcript.user("We read a.txt.", isCompactSummary=True)
    transcript.user("two")
    transcript.add("assistant", isApiErrorMessage=True, message={"content": [text("API Error: 529")]})
    [session] = log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
    assert "We read a.txt." in str(session.context()) and "Answer to one" not in str(session.context())
    assert (session.last_run.status, session.last_run.error) == ("failed", "API Error: 529")


def test_an_untidy_file_gives_the_clean_result_and_counts_what_was_skipped(log, tmp_path):
    transcript = ClaudeCode()
    transcript.exchange("één \u2028 \ud83d")
    [clean] = log.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
    lines = [json.dumps(line) for line in [{"type": "summary"}, *transcript.lines, {"type": "new-kind"}]]
    (tmp_path / "t.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines) + '\r\n{"type": "é').encode()[:-1])
    imported = log.import_(tmp_path / "t.jsonl")
    assert (imported.added, imported[0].id) == (0, clean.id)
    assert imported.skipped == {"summary record": 1, "new-kind record": 1, "cut-off last line": 1}
    assert "Skipped 3" in repr(imported)


def test_random_trees_count_each_reply_once_however_they_grow(log, tmp_path):
    chance, steps, calls = random.Random(8), 0, 0
    for number in range(12):
        transcript, ends = ClaudeCode(f"s{number}"), []
        transcript.user(f"start {number}")
        for turn in range(chance.randint(2, 10)):
            transcript.at = chance.choice(ends) if ends and chance.random() < 0.3 else transcript.at
            if chance.random() < 0.4:
                transcript.user(f"prompt {turn}", isMeta=chance.random() < 0.3)
            ids = [f"c{number}-{turn}-{n}" for n in range(chance.randint(0, 3))]
            transcript.reply(text(f"turn {turn}"), *map(use, ids))
            for call_id in chance.sample(ids, len(ids) - (chance.random() < 0.2) * bool(ids)):
                transcript.result(call_id)
            ends.append(transcript.at)
            steps, calls = steps + 1, calls + len(ids)
            path = write_lines(tmp_path / f"{number}.jsonl", transcript.lines)
            if chance.random() < 0.3:
                log.import_(path)
        assert all(session.context() for session in log.import_(path))
    assert log.import_(tmp_path).added == 0
    assert totals(log) == (steps, calls, 100 * steps)
