"""The cases of docs/running-again.md, under each source that has the whole page."""

import re
import shutil
import threading

import pytest

import agentnb as nb
from tests.helpers import results, text
from tests.replay.book import answer, ask, prompts
from tests.standin import call, http_error

OUTLIER = {
    "Load.": "values = [1000, 9, 4]",
    "Drop the outlier.": "values.remove(1000)",
    "Total.": "sum(values)",
}


def work_in_the_sandbox(api, code):
    def respond(body):
        last = body["messages"][-1]["content"][-1]
        return (
            call("python", code=code[last["text"]]) if last["type"] == "text" else f"Got {results(body)[-1].strip()}."
        )

    api.respond = respond


def test_an_inserted_cell_counts_where_it_stands(api, open_whole, notebook_log):
    book = open_whole(*ask("Load.", "Total."))
    work_in_the_sandbox(api, OUTLIER)
    assert "Got 1013." in book.run_all()[-1]
    shown = book.insert(1, *ask("Drop the outlier.")).run(1)
    assert re.search(r"1 cell below is now out of date \(last cost: \$0\.\d+\): “Total.”", shown)
    assert "Continues from “Load.”" in shown and prompts(notebook_log["analysis"]) == ["Load.", "Drop the outlier."]
    assert "Got 13." in book.restart().run_all()[-1] and len(api.requests) == 8
    assert "Got 13." in book.restart().run_all()[-1] and len(api.requests) == 8


@pytest.mark.parametrize("origin", ["live", "saved", "order", "runner"])
def test_run_all_writes_nothing_and_needs_no_key(api, open_book, notebook_log, monkeypatch, origin):
    book = open_book(*ask(*"AABC"), "%agent rewind -4", "for n in range(2):\n    %agent ask @n?", "%agent drop 0")
    first = book.run_all()
    tables = ("events", "sessions", "names", "records")
    sizes = [notebook_log._store.db.rows(f"SELECT count(*) FROM log.{table}") for table in tables]
    for name in api.env:
        monkeypatch.delenv(name)
    again = book.restart(origin).run_all()
    assert [re.findall(r"answer-\d+", shown) for shown in again] == [re.findall(r"answer-\d+", s) for s in first]
    assert all("replayed" in shown for shown in again)
    grown = [notebook_log._store.db.rows(f"SELECT count(*) FROM log.{table}") for table in tables]
    assert grown[:3] == sizes[:3] and (grown == sizes or origin == "runner")


@pytest.mark.parametrize("how", ["deleted", "markdown", "plain code", "commented out"])
@pytest.mark.parametrize("source", ["%%agent\nB", "%agent retry", "ask('B')"])
def test_a_cell_that_is_gone_is_not_sent_and_undoing_that_is_free(api, open_whole, notebook_log, source, how):
    book = open_whole("def ask(text):\n    get_ipython().run_line_magic('agent', f'ask {text}')", *ask("A"), source)
    book.run_all()
    gone = book.cells[2]
    if how == "deleted":
        book.cells.remove(gone)
    elif how == "markdown":
        gone.kind = "markdown"
    else:
        gone.source = "x = 1" if how == "plain code" else f"# {source.splitlines()[0]}"
        if source.startswith("ask"):  # only running it can tell that it no longer calls the agent
            assert "has been edited" in book.insert(3, *ask("C")).stop(3)
            book.cells.pop()
            book.run(2)
    book.append(*ask("C"))
    assert book.sent == ["A", "C"] and "answer-1" in str(api.requests[-1])
    gone.source, gone.kind, book.cells[2:] = source, "code", [gone]
    assert book.cost_of_run_all() == 0 and notebook_log["analysis"].last_run.text == "answer-2."


def test_an_edit_above_stops_the_cell_and_anyway_holds_for_those_below(api, open_whole):
    book = open_whole(*ask("A", "B"))
    book.run_all()
    why = book.edit(0, *ask("A2")).insert(2, *ask("C")).stop(2)
    assert "“A2” has been edited" in why and "“B” follows" in why and re.search(r"last cost: \$0\.\d+", why)
    assert "--anyway" in why and "out of date" in book.stop(1)
    assert "taken as last answered: “A2”, “B”" in book.edit(2, "%%agent --anyway\nC").run(2)
    assert "ut of date" not in book.append(*ask("D")) and book.sent == list("ABCD")
    assert book.edit(0, *ask("A")).cost_of_run_all() == 0


def test_a_moved_cell_is_out_of_date_and_one_that_never_ran_is_left_out(api, open_whole):
    book = open_whole(*ask("A", "B"))
    book.run_all()
    assert "Left out, as never run or not in this log: “X”" in book.insert(1, *ask("X")).append(*ask("C"))
    assert book.sent == list("ABC")
    book.cells.insert(0, book.cells.pop(2))
    assert "“B” was answered from another start" in book.stop(3)


def test_an_edited_cell_is_known_in_a_file_without_ids(open_book):
    book = open_book(*ask("A", "B"), origin="saved", ids="none")
    book.has_ids_in_file = False
    book.saves_first = True
    book.run_all()
    assert "“B2” has been edited" in book.edit(1, *ask("B2")).insert(2, *ask("C")).stop(2)


def test_only_the_running_cell_is_fingerprinted_and_the_python_around_a_call_is_free(api, open_whole):
    book = open_whole("n = 1", "run = %agent ask About @n", *ask("B"))
    book.run_all()
    book.edit(0, "n = 2").run(0)
    assert "Changed since it was shared: @n" in book.append(*ask("C")) and len(api.requests) == 3
    assert "Changed since it was last answered: @n" in book.run(1)
    book.edit(0, "n = 1").edit(1, "other = %agent ask --budget 9 About @n\nother.text")
    assert book.cost_of_run_all() == 0 and book.shell["other"].replayed
    assert "@n is undefined" in book.restart().stop(1)


def test_an_overwritten_prompt_is_named_and_kept_for_free(api, open_whole):
    book = open_whole("%%agent --fresh\nFirst <b>question</b>")
    book.run_all()
    result = book.edit(0, *ask("Second")).attempt(0)
    assert "This replaces “First <b>question</b>”" in result.text
    assert 'data-source="%%agent --fresh\nFirst &lt;b&gt;question&lt;/b&gt;"' in result.html
    assert "replayed" in book.insert(0, "%%agent --fresh\nFirst <b>question</b>").run(0) and len(api.requests) == 2
    assert "replaces" not in book.run(1)


def test_an_edit_that_fails_names_the_cells_below_and_a_mistake_changes_nothing(api, open_whole, notebook_log):
    book = open_whole(*ask("A", "B"))
    book.run_all()
    for mistake in ("%agent rewind 77", "%agent slice x", "%%agent -t nothing\nA"):
        assert book.edit(0, mistake).stop(0)
    assert prompts(notebook_log["analysis"]) == ["A", "B"] and len(notebook_log.sql("from sessions")) == 1
    api.script(http_error(402))
    failed = book.edit(0, *ask("A2")).attempt(0)
    assert failed.error and "1 cell below is now out of date" in failed.text and "“B”" in failed.text


@pytest.mark.parametrize("fault", ["1 / 0", "raise KeyboardInterrupt"])
def test_a_broken_run_resumes_unless_a_cell_below_has_built_on_it(api, open_whole, fault):
    book = open_whole(f"def tool(): {fault}", "%agent ask -t tool A", *ask("B"))
    api.script(call("tool"))
    book.run(0)
    assert book.attempt(1).error
    book.run(2)
    for origin in (book.origin, "runner"):
        assert book.restart(origin).cost_of_run_all() == 0
    book.cells.pop()
    shown = book.restart("live").edit(0, "def tool(): return 'fixed'").run_all()[1]
    assert "Changed since this run: the tool tool" in shown and "answer-3" in shown and book.sent == ["A"]
    assert book.cost_of_run_all() == 0


def test_an_interrupt_is_one_line(api, open_whole):
    book = open_whole("def tool(): raise KeyboardInterrupt\n%agent ask -t tool A")
    api.script(call("tool"))
    assert book.attempt(0).error._render_traceback_() == ["Interrupted, and paused. To go on, run this cell again."]


@pytest.mark.parametrize("limit", ["%agent ask --steps 2 Go", "%config AgentMagics.max_steps = 2\n%agent ask Go"])
def test_a_pause_replays_and_resume_goes_on(api, open_whole, limit):
    book = open_whole(limit)
    api.script(call("recall", query="x"), call("recall", query="y"))
    book.run_all()
    assert "replayed" in book.run(0) and len(api.requests) == 2
    assert "answer-3" in book.append("%agent resume") and book.restart().cost_of_run_all() == 0


def test_step_and_retry_act_again_straight_after_themselves(api, open_whole, notebook_log):
    book = open_whole("%%agent --steps 1\nGo.", "run = %agent step", "%agent context")
    api.script(*[call("recall", query="x")] * 4)
    book.run(0)
    for _ in range(3):
        book.run(1), book.run(2)
    assert len(api.requests) == 4
    for origin in ("runner", book.origin):
        assert book.restart(origin).cost_of_run_all() == 0 and book.shell["run"].trace().steps == 4
    assert [answer(book.append("%agent retry")), answer(book.run(-1))] == ["answer-5", "answer-6"]
    assert answer(book.restart().run_all()[-1]) == "answer-6" and prompts(notebook_log["analysis"]) == ["Go."]


def paying(api, open_whole):
    book = open_whole(
        "paid = []\n@nb.tool(approve=True)\ndef pay(n: int): paid.append(n)", "%agent ask -t pay -o run Go."
    )
    api.respond = lambda body: "Paid." if len(results(body)) > 1 else call("pay", n=len(results(body)))
    book.run_all()
    return book, lambda: f"%agent approve -o run {book.shell['run'].approvals[0]['tool_call_id']}"


def test_a_prompt_never_cancels_an_approval_and_one_cell_approves_call_after_call(api, open_whole, notebook_log):
    book, approval = paying(api, open_whole)
    why = book.insert(2, *ask("Next")).stop(2)
    assert '"n": 0' in why and approval().replace("-o run ", "") in why and notebook_log["analysis"].last_run.approvals
    book.insert(2, approval()).run(2)
    assert "replayed" in book.run(2)
    assert "Paid." in book.edit(2, approval()).run(2) and book.shell["paid"] == [0, 1]
    book.run(3)
    for origin in ("runner", book.origin):
        assert book.restart(origin).cost_of_run_all() == 0 and book.shell["paid"] == []


def test_a_saved_approval_never_makes_its_call_twice(api, open_whole):
    book, approval = paying(api, open_whole)
    book.append(approval())
    book.shell.ipython.run_cell("def pay(n: int): paid.append(-1)")
    assert "An approval is never repeated" in book.run(2) and book.shell["paid"] == [0]
    book.insert(2, "%agent pin 0")
    for origin in ("runner", "saved", "live"):
        book.restart(origin)
        book.run(0), book.run(1), book.run(2)
        assert "another branch" in book.stop(3) and book.shell["paid"] == []
    book.insert(3, book.cells.pop().source).run(3)
    assert book.shell["paid"] == [0]


@pytest.mark.parametrize("pause", ["--steps 1", "--approve"])
def test_a_run_that_a_later_cell_finished_is_not_replayed_over_changed_code(api, open_whole, pause):
    book = open_whole("", f"%agent ask {pause} -t rate -o run Go.", "")
    api.respond = lambda body: f"rate is {results(body)[-1]}" if results(body) else call("rate")
    for rate, asked in ((1, 2), (1, 2), (2, 4)):
        book.edit(0, f"def rate(): return {rate}").run(0), book.run(1)
        go_on = f"approve {book.shell['run'].approvals[0]['tool_call_id']}" if pause == "--approve" else "resume"
        assert f"rate is {rate}" in book.edit(2, f"%agent {go_on}").run(2) and len(api.requests) == asked


def test_a_failed_run_that_resume_finished_replays_until_its_data_changes(api, open_whole):
    book = open_whole("n = 0\ndef tool(): return 1 / n", "%agent ask -t tool Go.", "%agent resume")
    api.respond = lambda body: f"Got {results(body)[-1]}" if results(body) else call("tool")
    book.run(0), book.attempt(1), book.edit(0, "n = 1\ndef tool(): return 1 / n").run(0), book.run(2)
    assert book.cost_of_run_all() == 0
    assert "Got 0.5" in book.edit(0, "n = 2\ndef tool(): return 1 / n").run_all()[1]


@pytest.mark.parametrize("command", ["rewind 4", "drop 4", "slice 0:6", "edit 4 Other", "retry 4", "fork idea --at 4"])
def test_a_command_stops_when_its_positions_name_other_events(api, open_whole, command):
    book = open_whole("n = 1", *ask("A @n", "B"), f"%agent {command}")
    book.run_all()
    book.edit(0, "n = 2").run_all()  # the runs are made again, and are alike
    book.insert(2, *ask("X"))
    for origin in ("runner", book.origin):
        book.restart(origin)
        for index in range(4):
            book.run(index)
        assert "Position 4 was run_started in “B”, and is now run_started in “X”" in book.stop(4)
    verb, _, rest = command.partition(" ")
    book.edit(4, f"%agent {verb} --anyway {rest}").run(4)


def test_negative_positions_are_exempt(open_whole, notebook_log):
    book = open_whole(*ask("A", "B"), "%agent rewind -4", "%agent slice -4:")
    book.run_all()
    book.insert(1, *ask("X")).run_all()
    assert prompts(notebook_log["analysis"]) == ["A", "X"]


@pytest.mark.parametrize("by", ["python", "console", "thread"])
def test_the_next_new_last_cell_takes_in_turns_from_no_page(api, open_whole, notebook_log, by):
    book = open_whole(*ask("A"))
    book.run_all()
    if by == "python":
        notebook_log["analysis"].run("B")
    elif by == "console":
        book.shell.run("%agent ask B")
    else:
        thread = threading.Thread(target=book.shell.ipython.run_line_magic, args=["agent", "ask B"])
        thread.start(), thread.join()
    assert "replayed" in book.run(0) and prompts(notebook_log["analysis"]) == ["A", "B"]
    assert "Takes in what was added" in book.append(*ask("C")) and book.sent == list("ABC")
    assert book.restart().cost_of_run_all() == 0
    book.edit(1, *ask("C2")).run(1)
    assert book.sent == ["A", "B", "C2"]
    notebook_log["analysis"].run("D")
    assert "from no page, such as by Python, is left out" in book.edit(0, *ask("A2")).run(0)


def test_a_run_that_python_finished_is_replayed_whole(api, open_whole, notebook_log):
    book = open_whole("%%agent --steps 0\nGo.")
    book.run_all()
    notebook_log["analysis"].wake()
    assert "answer-1" in book.run(0) and "Takes in" not in book.append(*ask("B"))
    assert book.restart().cost_of_run_all() == 0


def test_pull_and_code_read_at_their_own_place(api, open_whole, tmp_path):
    book = open_whole(*ask("1"), "%agent pull x as early\n%agent code\n%agent pull x.txt", *ask("2"))
    book.insert(3, "%agent pull x as late\n%agent pull x.txt")
    work_in_the_sandbox(api, {n: f"x = {n}; open('x.txt', 'w').write('{n}')" for n in "12"})
    book.run_all()
    book.restart().run(0)
    assert "As of “2”" in book.run(3) and (book.shell["late"], (tmp_path / "x.txt").read_text()) == (2, "2")
    book.run(1)
    assert (book.shell["early"], (tmp_path / "x.txt").read_text()) == (1, "1")
    assert "x = 2" not in book.shell.ipython.rl_next_input and book.cost_of_run_all() == 0
    assert "Out of date above" in book.edit(2, *ask("3")).run(3)
    (tmp_path / "x.txt").write_text("mine")
    assert "already exists" in book.stop(1)


@pytest.mark.parametrize("name", ["report.ipynb", "runs.duckdb"])
def test_run_all_replaces_an_export_only_if_that_loses_nothing(api, open_book, notebook_log, tmp_path, name):
    book = open_book(*ask("First"), f"%agent export {name}")
    book.run_all()
    assert "Exported" in book.edit(0, *ask("Second")).restart().run_all()[1]
    if name == "report.ipynb":
        assert "Second" in (tmp_path / name).read_text()
        with open(tmp_path / name, "a") as edited:
            edited.write("\n")
    else:
        notebook_log.session("other").emit("note")
        notebook_log.forget("other", confirm=True)
    assert "already exists" in book.stop(1)


def test_cells_shows_the_code_cells_above(api, open_whole):
    book = open_whole("print('far')", "print('near')", "%%agent --cells 1\nWhy?", "print('below')")
    for index in (1, 0, 3, 2):
        book.run(index)
    assert "<output>\\nnear" in str(api.requests[-1]) and not re.search("far|below", str(api.requests[-1]["messages"]))
    assert book.restart().cost_of_run_all() == 0
    assert "Sent without outputs" in book.restart().run(2)


def test_sessions_are_chosen_by_the_cells_above(api, open_whole, notebook_log):
    book = open_whole(*ask("A"), "%agent fork idea", *ask("B"), "%agent new", *ask("C"), "%agent ask -s side D")
    book.insert(6, "%agent use idea").run_all()
    book.restart().append(*ask("E"))
    named = {name: prompts(notebook_log[name]) for name in ("analysis", "idea", "analysis-2", "side")}
    assert named == {"analysis": ["A"], "idea": ["A", "B", "E"], "analysis-2": ["C"], "side": ["D"]}
    assert book.restart("runner").cost_of_run_all() == 0
    book.restart("live").edit(0, *ask("A2"))
    assert "replayed" in book.run(4) and "replayed" in book.run(5) and "out of date" in book.stop(7)
    assert book.cost_of_run_all() == 3 and prompts(notebook_log["idea"]) == ["A2", "B", "E"]
    notebook_log.session("pythons")
    for clash in ("%agent new side", "%agent fork analysis-2", "%agent new pythons"):
        assert "already a session" in book.insert(8, clash).stop(8)


def test_each_new_session_asks_afresh_and_keeps_its_answers_when_another_goes(open_whole):
    book = open_whole("%agent new", *ask("A", "B"), "%agent new", *ask("A", "C"))
    first = [re.findall(r"answer-\d+", shown) for shown in book.run_all()]
    assert first[1] != first[4]
    for origin in ("runner", book.origin):
        assert [re.findall(r"answer-\d+", shown) for shown in book.restart(origin).run_all()] == first
    del book.cells[:3]
    assert book.cost_of_run_all() == 0


def test_a_session_starts_where_it_stood_when_the_notebook_first_used_it(api, open_whole, notebook_log):
    (session := notebook_log.session("shared")).run("Before")
    book = open_whole("%agent use shared", *ask("A"), f"%agent fork twin -s {session.id} --at 4", *ask("B"))
    assert "from the 4 events that it had" in book.run_all()[1] and book.sent == ["Before", "B"]
    assert session.id not in notebook_log._store.sessions.names()
    book.edit(1, *ask("A2")).run(1)
    assert book.sent == ["Before", "A2"] and prompts(notebook_log["twin"]) == ["Before", "B"]


def test_the_name_follows_the_page(open_book, notebook_log):
    book = open_book(*ask("A", "B"), "%agent status")
    book.run_all()
    gone = book.cells.pop(1)
    assert "4 events" in book.run(1) and prompts(notebook_log["analysis~1"]) == ["A", "B"]
    book.cells.insert(1, gone)
    assert "8 events" in book.run(2) and "analysis~1" not in notebook_log


def test_a_loop_that_got_shorter_takes_its_old_turns_out(api, open_whole):
    book = open_whole("items = 3", "for n in range(items):\n    %agent ask About @n", *ask("Total?"))
    book.run_all()
    for items in (2, 0):
        book.edit(0, f"items = {items}").run(0), book.run(1)
        assert "answer-3" not in (book.run(2), str(api.requests[-1]))[1] and len(book.sent) == items + 1
    assert book.edit(0, "items = 3").cost_of_run_all() == 0


def test_a_function_with_a_magic_sees_its_variables_and_is_no_agent_cell(api, open_whole):
    book = open_whole("q = 'global'\ndef ask(q):\n    def tool(): ...\n    %agent ask -t tool @q", "ask('local')")
    assert "Left out" not in book.run_all()[1]
    assert "local" in str(api.requests[-1]) and "global" not in str(api.requests[-1])


def test_forget_asks_first_and_a_saved_cell_erases_nothing_else(api, open_whole, notebook_log):
    book = open_whole(*ask("A secret"))
    book.run_all()
    confirm = re.search(r"%agent forget analysis --confirm \w+", book.append("%agent forget analysis"))[0]
    book.edit(1, confirm).run(1)
    assert not len(notebook_log.sql("from events")) and "secret" not in str(
        notebook_log._store.db.rows("SELECT * FROM log.records")
    )
    assert answer(book.run(0)) == "answer-2"
    assert "not for these sessions" in book.run(1) and len(notebook_log["analysis"]) == 4


def test_a_notebook_starts_afresh_in_a_log_that_was_deleted_and_made_again(api, open_whole, tmp_path):
    book = open_whole(*ask("A"), "nb.Log().session('s').run('B', key='k')", "nb.Log().close()")
    book.run_all()
    shutil.rmtree(tmp_path / ".agentnb")
    assert "deleted or moved" in book.stop(0)
    nb.Log()
    assert [book.cost_of_run_all(), book.cost_of_run_all()] == [2, 0]


def test_a_command_gives_the_output_its_type(api, open_whole):
    book = open_whole("agent = nb.Agent(output=tuple[int])\n%agent ask -a agent Go.", "%agent retry -o run")
    api.respond = lambda body: "[1]"
    for replayed in (False, True):
        book.run_all()
        assert (book.shell["run"].output, book.shell["run"].replayed) == ((1,), replayed)


@pytest.mark.parametrize("line", ["pull x", "help", "-s other rewind 3"])
def test_a_command_after_two_percent_signs_is_no_prompt(open_book, line):
    assert "is a command, with one %" in open_book(f"%%agent {line}\n").stop(0)


def test_magics_in_threads_share_their_own_variables(api, open_book):
    setup = """from concurrent.futures import ThreadPoolExecutor
%config AgentMagics.sandbox = False
def review(i):
    doc = f'document-{i}-end'
    run = get_ipython().run_line_magic('agent', f'ask -s s{i} Read @doc number {i}')
"""
    book = open_book(setup, "list(ThreadPoolExecutor(4).map(review, range(12)))")
    book.run(0)
    error = book.attempt(1).error
    pairs = [
        (r["messages"][0]["content"][-1]["text"].split()[-1], text(r["messages"]).split("document-")[1].split("-")[0])
        for r in api.requests
        if "document-" in text(r["messages"])
    ]
    assert not error and len(pairs) == 12 and all(a == b for a, b in pairs), (error, pairs)


def test_a_retry_that_is_the_first_cell_of_its_session_replays(api, open_book, notebook_log):
    book = open_book("%agent use old", "%agent retry")
    notebook_log.session("old").run("Q", nb.Agent(sandbox=False))
    book.run_all()
    assert book.cost_of_run_all() == 0


def test_a_failed_compact_is_no_answer(api, open_book):
    book = open_book(*ask("A", "B"), "%agent compact", *ask("C"))
    book.run(0), book.run(1)
    api.script(http_error(400))
    assert book.attempt(2).error
    shown = book.run(3)
    assert "Continues from “%agent compact”" not in shown


def test_forgetting_one_session_of_a_cell_keeps_the_other(api, open_book, notebook_log):
    src = "for s in 'ab':\n    get_ipython().run_line_magic('agent', f'ask -s {s} First {s}')"
    book = open_book(src, "%agent ask -s b Second")
    book.run(0)
    book.edit(0, src + " # comment").run(0)
    notebook_log.forget("a", confirm=True)
    book.run(1)
    assert book.sent == ["First b", "Second"]


def test_a_loop_counts_as_shorter_though_its_cell_raises(api, open_book):
    book = open_book(
        "qs = 'abc'",
        "for q in qs:\n    get_ipython().run_line_magic('agent', f'ask {q}')\nassert len(qs) == 3",
        *ask("Z"),
    )
    book.run(0), book.run(1)
    book.edit(0, "qs = 'ab'").run(0), book.attempt(1)
    book.run(2)
    assert book.sent == ["a", "b", "Z"]


def test_a_keyed_run_under_a_cell_that_changed_runs_again(api, open_book):
    book = open_book(*ask("A"), "r = nb.Log()['analysis'].run('Summarise', key='k')", *ask("C"))
    book.run_all()
    shown = book.edit(0, "%%agent\nOther").restart().run_all()
    assert not book.shell["r"].replayed and book.sent == ["Other", "Summarise", "C"], (book.sent, shown[2])


def test_a_python_turn_between_cells_is_kept_when_the_cell_below_changes(api, open_book):
    book = open_book(*ask("A"), "r = nb.Log()['analysis'].run('P', key='k')", *ask("C"))
    book.run_all()
    book.edit(2, "%%agent\nD").restart().run_all()
    assert book.sent == ["A", "P", "D"]


def test_two_notebooks_take_turns_in_one_session(api, open_book, notebook_log):
    a = open_book("%agent use team", *ask("A"), name="a")
    notebook_log.session("team").run("Zero")
    a.run_all()
    b = open_book("%agent use team", *ask("B"), name="b")
    b.run_all()
    a.restart().run_all()
    a.append("%%agent\nA2")
    assert a.sent == ["Zero", "A", "B", "A2"]
    b.restart().run_all()
    b.append("%%agent\nB2")
    assert b.sent == ["Zero", "A", "B", "A2", "B2"]
    assert a.restart().cost_of_run_all() == 0 == b.restart().cost_of_run_all()


@pytest.mark.parametrize("wrap", ["%%capture out", "%%time"])
def test_a_magic_inside_another_is_a_cell_like_any_other(api, open_book, wrap):
    book = open_book(f"{wrap}\n%%agent\nA", f"{wrap}\n%agent ask B", *ask("C"))
    book.run_all()
    assert (
        book.sent == ["A", "B", "C"]
        and [book.restart(o).cost_of_run_all() for o in ("live", "saved", "runner")] == [0] * 3
    )


def test_a_cell_with_two_calls_runs_under_one_that_never_ran(api, open_book):
    book = open_book(*ask("A"), "%agent ask B\n%agent ask C")
    book.run(1)
    assert book.sent == ["B", "C"]


def test_undoing_an_edit_names_the_cells_that_still_show_its_answers(api, open_whole):
    book = open_whole(*ask("Load", "Drop", "Total"))
    first = book.run_all()
    book.edit(1, *ask("Double")).run_all()
    assert "An earlier answer now counts for “Total”, below." in book.edit(1, *ask("Drop")).run(1)
    assert "An earlier answer now counts for “Total”, above." in book.append(*ask("More"))
    assert answer(book.run(2)) == answer(first[2])
    assert "earlier answer" not in "".join(book.run_all())
