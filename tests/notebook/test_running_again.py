import os
import random
import re
import shutil

import pytest

import agentnb as nb
from tests.helpers import results
from tests.standin import call

SEEDS = int(os.environ.get("NOTEBOOK_SEEDS", 4))


def answer(result):
    return re.findall(r"answer-\d+", result.text)[-1]


def prompts(session):
    return [run.prompt for run in session.runs]


def test_run_all_is_free(api, shell, numbered, notebook_log, monkeypatch):
    cells = [(f"%%agent\nQuestion {n // 2}" if n % 5 else f"%agent ask Line {n}", str(n)) for n in range(29)]
    cells.insert(10, ("%agent rewind -4", "rewind"))
    first = [re.findall(r"answer-\d+", shell.run(*cell).text) for cell in cells]
    events = len(notebook_log.sql("from events"))
    for name in api.env:
        monkeypatch.delenv(name)
    for batch in (False, True):
        shell.start(batch)
        again = [shell.run(*cell).text for cell in cells]
        assert [re.findall(r"answer-\d+", shown) for shown in again] == first
        assert all("replayed" in shown.lower() for shown in again)
    assert (len(api.requests), len(notebook_log.sql("from events"))) == (29, events)


def test_a_changed_cell_cuts_the_line_and_changing_it_back_is_free(api, shell, numbered, notebook_log):
    a, b = answer(shell.run("%agent ask A", "a")), answer(shell.run("%agent ask B", "b"))
    changed = shell.run("%agent ask A2", "a")
    assert "1 later cell no longer counts (cost: $0.00" in changed.text and "“B”" in changed.text
    assert prompts(notebook_log["default"]) == ["A2"]
    assert (answer(shell.run("%agent ask --budget 9 -o r A", "a")), answer(shell.run("%agent ask B", "b"))) == (a, b)
    assert (len(api.requests), prompts(notebook_log["default"]), shell["r"].replayed) == (3, ["A", "B"], True)


@pytest.mark.parametrize(
    "change",
    [
        "df.loc[0, 'a'] = 9",
        "df = df.astype(float)",
        "open('f.txt', 'w').write('new')",
        "def tool() -> int: return 2",
        "LIMIT = 4",
        "prices['a'] = 2",
        "%config AgentMagics.system = 'Other.'",
        "%config AgentMagics.model = 'claude-opus-5-6'",
        "thing = (n for n in 'x')",
    ],
)
def test_what_changes_the_answer_is_never_replayed(api, shell, numbered, change):
    shell.run("import pandas as pd\ndf = pd.DataFrame({'a': [1]})\nopen('f.txt', 'w').write('old')\nLIMIT = 3")
    shell.run("prices = {'a': 1}\ndef tool() -> int: return LIMIT * prices['a']")
    cell = ("%%agent -t tool\n@df and @f.txt and @thing", "a")
    assert answer(shell.run(*cell)) == answer(shell.run(*cell))
    shell.run(change)
    assert "answer-1" not in shell.attempt(*cell).text


def test_a_name_that_the_cell_shared_before_must_be_defined(api, shell, numbered):
    shell.run("n = 1")
    shell.run("%agent ask about @n", "a")
    shell.run("n = 2")
    assert "Changed since it was shared: @n" in shell.run("%agent ask more", "b").text
    for batch in (False, True):
        shell.start(batch)
        with pytest.raises(nb.UsageError, match="@n is undefined"):
            shell.run("%agent ask about @n", "a")


def test_a_mistake_in_a_changed_cell_cuts_nothing(api, shell, numbered, notebook_log, monkeypatch):
    shell.run("%agent ask A", "a")
    shell.run("%agent ask B", "b")
    for name in api.env:
        monkeypatch.delenv(name)
    for mistake in ("%agent ask A2", "%agent rewind 77", "%agent slice x"):
        assert shell.attempt(mistake, "a").error
    assert prompts(notebook_log["default"]) == ["A", "B"] and len(notebook_log.sql("from sessions")) == 1


def test_step_advances_straight_after_itself_and_replays_otherwise(api, shell, notebook_log):
    api.respond = lambda body: call("recall", query="x")
    shell.run("%%agent --steps 1\nGo.", "a")
    for _ in range(3):
        shell.run("%agent step", "b")
        shell.run("%agent context")
    assert len(api.requests) == 4
    for batch in (False, True):
        shell.start(batch)
        shell.run("%%agent --steps 1\nGo.", "a")
        shell.run("run = %agent step", "b")
        assert (len(api.requests), shell["run"].outline().steps) == (4, 4)


def test_a_run_that_hit_its_limit_resumes(api, shell):
    api.script(call("recall", query="x"), call("recall", query="y"), "Done.")
    shell.run("%config AgentMagics.max_steps = 2")
    shell.run("%%agent -o first\nGo.", "a")
    shell.run("%%agent -o second\nGo.", "a")
    assert (shell["first"].reason, shell["second"].text, shell["first"].id) == (
        "max_steps",
        "Done.",
        shell["second"].id,
    )


def test_a_run_that_was_finished_from_python_is_replayed_whole(api, shell, notebook_log):
    api.script("Done.")
    shell.run("%%agent --steps 0\nGo.", "a")
    notebook_log["default"].wake()
    assert "Done." in shell.run("%%agent --steps 0\nGo.", "a").text


def test_pull_and_code_read_at_the_cell_before_them(api, shell):
    api.script(call("python", code="x = 1"), "one", call("python", code="x = 2"), "two", call("python", code="x"), "")
    for _ in range(2):
        shell.start()
        shell.run("%agent ask A", "a")
        shell.run("%agent pull x as early\n%agent code")
        assert (shell["early"], shell.ipython.rl_next_input) == (1, "x = 1")
        shell.run("%agent ask B", "b")
    shell.run("%agent ask C", "c")
    assert results(api.requests[-1])[-1].strip() == "2"


def test_sessions_are_chosen_by_cells_and_the_choice_outlasts_a_restart(api, shell, numbered, notebook_log):
    cells = [
        *[("%agent ask A", "a"), ("%agent fork idea", "fork"), ("%agent ask B", "b"), ("%agent new", "new")],
        *[("%agent ask C", "c"), ("%agent ask -s side D", "d"), ("%agent use idea", "use")],
    ]
    for cell in cells * 2:
        shell.run(*cell)
    shell.start()
    shell.run("%agent ask E", "e")
    shell.run("%agent ask C", "c")
    named = {name: prompts(notebook_log[name]) for name in ("default", "idea", "default-2", "side")}
    assert named == {"default": ["A"], "idea": ["A", "B", "E"], "default-2": ["C"], "side": ["D"]}
    assert len(api.requests) == 5

    cells[0] = ("%agent ask A2", "a")
    for cell in cells:
        shell.run(*cell)
    assert (prompts(notebook_log["idea"]), len(api.requests)) == (["A2", "B"], 7)
    shell.run("%agent use default")
    for clash in ("%agent new side", "%agent fork idea"):
        assert "already a session" in str(shell.attempt(clash).error)


def test_each_new_session_asks_afresh(api, shell, numbered):
    assert len({answer(shell.run("%agent new\n%agent ask A", cell)) for cell in "abab"}) == 2


def test_a_batch_forks_at_its_first_miss_and_moves_no_name(api, shell, numbered, notebook_log):
    for prompt in "ABC":
        shell.run(f"%agent ask {prompt}", prompt)
    recorded = notebook_log["default"].id
    for asked in (5, 5):
        shell.start(batch=True)
        shown = [answer(shell.run(f"%agent ask {prompt}")) for prompt in "AXC"]
        assert (shown, len(api.requests)) == (["answer-1", "answer-4", "answer-5"], asked)
    assert "answer-2" not in numbered()
    assert (notebook_log["default"].id, prompts(notebook_log["default"])) == (recorded, list("ABC"))


def test_batches_of_different_notebooks_do_not_mix_and_a_failed_one_resumes(api, shell, numbered, notebook_log):
    shell.start(batch=True)
    shell.run("%agent ask A")
    shell.start(batch=True)
    shell.run("%agent ask B")
    assert "answer-1" not in numbered() and prompts(notebook_log["default"]) == ["A"]

    api.script(call("tool"))
    for body in ("1 / 0", "'fixed'"):
        shell.start(batch=True)
        shell.run(f"def tool(): return {body}")
        shell.attempt("%agent ask -t tool C")
    assert (results(api.requests[-1]), len(api.requests)) == (["fixed"], 4)


def test_the_first_batch_moves_its_own_names_and_its_notebook_still_runs_in_the_lab(api, shell, numbered, notebook_log):
    cells = ["%agent ask A", "nb.Log()['default'].run('B')", "%agent ask C", "%agent rewind 8", "%agent fork b --at 4"]
    shell.start(batch=True)
    for cell in cells:
        shell.run(cell)
    assert [prompts(notebook_log[name]) for name in ("default", "default~1", "b")] == [["A", "B"], list("ABC"), ["A"]]
    shell.start()
    assert "Now in b" in [shell.run(cell, cell).text for cell in cells][-1]


def test_forget_asks_first_and_a_saved_cell_erases_nothing_else(api, shell, numbered, notebook_log):
    shell.run("%agent ask A", "a")
    confirm = re.search(r"%agent forget default --confirm \w+", shell.run("%agent forget default").text)[0]
    assert len(notebook_log["default"]) == 4
    shell.run(confirm)
    assert len(notebook_log.sql("from events")) == 0
    assert answer(shell.run("%agent ask A", "a")) == "answer-2"
    assert "not for these sessions" in shell.run(confirm).text and len(notebook_log["default"]) == 4


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_edits_reruns_insertions_and_restarts(api, shell, numbered, notebook_log, seed):
    """Against a model of the rules, in which a history is the tuple of the questions asked so far."""
    rng = random.Random(seed)
    cells, line, answers, data = {}, [], {}, 0
    shell.run("data = 0")

    def run(cell, on):
        question = (cells[cell], data if "@data" in cells[cell] else None)
        ids = [other for other, _ in on]
        at = ids.index(cell) if cell in ids else len(on)
        if at == len(on) or on[at][1] != question:
            on[at:] = [(cell, question)]
        history, asked = tuple(q for _, q in on[: at + 1]), len(api.requests)
        shown = answer(shell.run(f"%%agent\n{cells[cell]}", cell))
        if history not in answers or len(api.requests) > asked:
            assert len(api.requests) == asked + 1
            assert re.findall(r"answer-\d+", numbered()) == [given[history[:n]] for n in range(1, len(history))]
            assert shell.batch or history not in answers or history in batch_only
        else:
            assert shown in answers[history]
        answers.setdefault(history, set()).add(shown)
        given[history] = shown
        return history

    lab_answers, batch_only = {}, set()
    for _ in range(40):
        given, roll = lab_answers, rng.random()
        if roll < 0.5 or not cells:
            cell = str(rng.randrange(5))
            cells[cell] = rng.choice(["A", "B", "@data"])
            batch_only.discard(run(cell, line))
        elif roll < 0.75:
            batch_only.discard(run(rng.choice(list(cells)), line))
        elif roll < 0.85:
            shell.run(f"data = {(data := rng.randrange(2))}")
        elif roll < 0.95:
            shell.start()
            shell.run(f"data = {data}")
        else:
            shell.start(batch=True)
            shell.run(f"data = {data}")
            known, given, order = set(answers), {}, []
            for cell in sorted(cells):
                run(cell, order)
            batch_only |= set(answers) - known
            shell.start()
            shell.run(f"data = {data}")
        if line:
            assert prompts(notebook_log["default"]) == [prompt for _, (prompt, _) in line]


def test_a_loop_that_got_shorter_takes_its_old_turns_out(api, shell, numbered, notebook_log):
    for items in (3, 2):
        shell.run(f"for n in range({items}):\n    %agent ask About @n", "loop")
        total = answer(shell.run("%agent ask Total?", "total"))
    assert total == "answer-5" and "answer-3" not in numbered()


def test_a_loop_with_no_turns_takes_them_all_out_but_a_cell_that_is_reused_or_guarded_takes_none(api, shell, numbered):
    shell.run("%agent ask Kept", "reused")
    shell.run("'scratch'", "reused")
    for _ in range(2):
        shell.run("if 'plan' not in globals():\n    plan = %agent ask Guarded", "guarded")
    for items in (1, 0):
        shell.run(f"for n in range({items}):\n    %agent ask Gone", "loop")
    shell.run("%agent ask Next", "next")
    assert "Kept" in numbered() and "Guarded" in numbered() and "Gone" not in numbered()


@pytest.mark.parametrize("pause", ["--steps 1", "--approve"])
def test_a_run_that_a_later_cell_finished_is_not_replayed_over_changed_code(api, shell, pause):
    api.respond = lambda body: f"rate is {results(body)[-1]}" if results(body) else call("rate")
    for rate, asked in ((1, 2), (1, 2), (2, 4)):
        shell.run(f"def rate(): return {rate}")
        shell.run(f"%agent ask {pause} -t rate -o run Go.", "a")
        go_on = f"approve {shell['run'].approvals[0]['tool_call_id']}" if pause == "--approve" else "resume"
        assert f"rate is {rate}" in shell.run(f"%agent {go_on}", "b").text
        assert len(api.requests) == asked


def test_a_failed_run_that_resume_finished_with_the_fixed_tool_replays(api, shell):
    api.script(call("tool"), "Done.")
    shell.run("def tool(): return 1 / 0")
    shell.attempt("%agent ask -t tool -o run Go.", "a")
    assert shell["run"].status == "failed"
    shell.run("def tool(): return 1")
    for cell in (("%agent resume", "b"), ("%agent ask -t tool Go.", "a"), ("%agent resume", "b")):
        shell.run(*cell)
    assert len(api.requests) == 2


def test_a_saved_approval_never_makes_its_call_twice(api, shell):
    api.script(call("pay"), "Paid.")
    shell.run("paid = []\ndef pay(): paid.append(1)")
    shell.run("%agent ask --approve -t pay -o run Go.", "a")
    approval = (f"%agent approve {shell['run'].approvals[0]['tool_call_id']}", "b")
    shell.run(*approval)
    shell.run("def pay(): paid.append(2)")
    shell.run(*approval)
    assert shell["paid"] == [1]


@pytest.mark.parametrize(
    ("given", "read", "change"),
    [
        ("df = pd.DataFrame({'a': [1]})\ndef prep(df): df = df.copy(); df['b'] = 1", "prep(df)", "df = df + 1"),
        ("df, top = pd.DataFrame({'a': [1]}), 0", "df.query('a < @top')", "top = 2"),
        ("import duckdb; sales = pd.DataFrame({'a': [1]})", "duckdb.sql('select * from sales').df()", "sales += 1"),
        ("df = pd.DataFrame({'a': [1]})", "df.a.add(1)", "df = df + 1"),
        ("import types; cfg = types.SimpleNamespace(v=1)", "cfg.v", "cfg.v = 2"),
        ("from sklearn.dummy import DummyRegressor as D; m = D().fit([0], [1])", "m.predict([0])", "m.fit([0], [2])"),
    ],
)
def test_what_a_tool_reads_counts(api, shell, numbered, given, read, change):
    shell.run(f"import pandas as pd\n{given}\ndef tool(): return {read}")
    assert [answer(shell.run("%agent ask -t tool Go.", "a")) for _ in range(2)] == ["answer-1"] * 2
    shell.run(change)
    assert answer(shell.run("%agent ask -t tool Go.", "a")) == "answer-2"


def test_in_a_table_that_tools_change_only_the_users_changes_count(api, shell):
    def respond(body):
        last = body["messages"][-1]["content"][-1]
        return call(last["text"]) if last["type"] == "text" else f"stock {results(body)[-1]}."

    def run_all(cells=("sell", "buy", "sell")):
        shown = (shell.run(f"%agent ask -t {tool} {tool}", str(n)).text for n, tool in enumerate(cells))
        return [int(re.search(r"stock (\d+)", text)[1]) for text in shown], len(api.requests)

    api.respond = respond
    tools = "def sell(): df['n'] -= 1; return int(df.n[0])\ndef buy(): df.loc[0, 'n'] += 10; return int(df.n[0])"
    for stock, stocks, asked in ((5, [4, 14, 13], 6), (5, [4, 14, 13], 6), (7, [6, 16, 15], 12)):
        shell.start()
        shell.run(f"import pandas as pd\ndf = pd.DataFrame({{'n': [{stock}]}})\n{tools}")
        assert run_all() == run_all() == (stocks, asked)


def test_a_saved_approval_is_not_repeated_on_the_branch_that_an_edit_above_it_makes(api, shell):
    api.respond = lambda body: "Paid." if results(body) else call("pay")
    tool = "paid = []\n@nb.tool(approve=True)\ndef pay(): paid.append(1)"
    shell.run(tool)
    shell.run("%agent ask -t pay -o run Go.", "a")
    approval = f"%agent approve {shell['run'].approvals[0]['tool_call_id']}"
    shell.run("%agent pin 0", "b")
    shell.run(approval, "c")
    for batch in (True, False):
        shell.start(batch)
        for cell in ((tool,), ("%agent ask -t pay Go.", "a"), ("%agent slice :", "b")):
            shell.run(*cell)
        assert "another branch" in str(shell.attempt(approval, "c").error) and shell["paid"] == []
    shell.run(approval, "new")
    assert shell["paid"] == [1]


@pytest.mark.parametrize(
    "cells", ["ask {}; fork idea; use analysis; ask Next", "ask -s analysis Same; ask -s analysis {}"]
)
def test_a_batch_knows_its_notebooks_session_by_name(api, shell, numbered, cells):
    shell.run("%config AgentMagics.session = 'analysis'")
    for version in ("Old", "New"):
        for cell in cells.format(version).split("; "):
            shell.run(f"%agent {cell}", cell)
        shell.start(batch=True)
    assert len(api.requests[-1]["messages"]) == 3
    assert "New" in numbered() and "Old" not in numbered()


def test_a_replayed_command_gives_the_output_its_type(api, shell):
    api.respond = lambda body: "[1]"
    shell.run("agent = nb.Agent(output=tuple[int])\n%agent ask -a agent Go.", "a")
    for _ in range(2):
        shell.run("%agent retry -o run", "b")
        assert shell["run"].output == (1,)
    assert shell["run"].replayed


def test_a_notebook_starts_afresh_in_a_log_that_was_deleted_and_made_again(api, shell, numbered, tmp_path):
    cells = [("%agent ask A", "a"), ("nb.Log().session('s').run('B', key='k')",), ("nb.Log().close()",)]
    for cell in cells:
        shell.run(*cell)
    shutil.rmtree(tmp_path / ".agentnb")
    assert "deleted or moved" in str(shell.attempt(*cells[0]).error)
    for cell in [("nb.Log()",), *cells, *cells]:
        shell.run(*cell)
    assert len(api.requests) == 4


def test_a_magic_in_a_function_sees_its_variables(api, shell, numbered):
    shell.run("q = 'global'\ndef ask(q):\n    def tool(): ...\n    %agent ask -t tool @q\nask('local')")
    assert "local" in numbered() and "global" not in numbered()


def test_a_batch_that_forgets_one_session_keeps_the_history_of_another(api, shell, numbered):
    shell.start(batch=True)
    for cell in ("ask Earlier", "ask -s scratch Other"):
        shell.run(f"%agent {cell}")
    shell.run("nb.Log().forget('scratch', confirm=True)\n%agent ask Later")
    assert "Earlier" in numbered()


def test_a_parameter_that_a_query_names_is_not_the_notebooks_variable(api, shell, numbered):
    shell.run("def above(frame, limit): return frame.query('x > @limit')")
    for limit in (1, 2):
        assert answer(shell.run(f"limit = {limit}\n%agent ask Use @above", "a")) == "answer-1"
