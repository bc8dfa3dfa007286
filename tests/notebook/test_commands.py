import random
import subprocess
import sys

import pytest

import agentnb as nb
from agentnb.notebook.arguments import OPTIONS, Arguments
from agentnb.notebook.commands import COMMANDS
from tests.helpers import results, text
from tests.standin import call, http_error


def test_options_choose_the_model_the_agent_and_the_tools(api, shell, numbered):
    shell.run("def one(): pass\ndef two(): pass\npoet = nb.Agent(system='Rhyme.', tools=[one], sandbox=False)")
    api.script(http_error(402))
    shell.run("%%agent -a poet -t two -m claude-opus-5-6,claude-haiku-5-5 Start here\nand go on.")
    request = api.requests[-1]
    assert [tool["name"] for tool in request["tools"]] == ["recall", "one", "two"]
    assert request["system"][0]["text"] == "Rhyme." and api.requests[0]["model"] == "claude-opus-5-6"
    assert "Start here\\nand go on." in numbered()
    shell.run("%agent ask --fresh alone")
    assert len(api.requests[-1]["messages"]) == 1


def test_resume_finds_the_runs_tools_again_and_takes_another_model(api, shell, notebook_log):
    api.script(call("tool"), "Done.")
    shell.run("def tool(): return 1 / 0")
    assert isinstance(shell.attempt("%agent ask -t tool Go.").error, ZeroDivisionError)
    shell.start()
    assert "tool is not defined" in str(shell.attempt("%agent resume").error)
    shell.run("def tool(): return 'fixed'")
    shell.run("%agent resume -m claude-opus-5-6")
    assert (results(api.requests[-1]), api.requests[-1]["model"]) == (["fixed"], "claude-opus-5-6")


def test_a_run_from_python_resumes_through_the_magic(api, shell, numbered):
    shell.run("def tool(): pass\nmine = nb.Agent(system='Mine.', tools=[tool], output=int)")
    shell.run("nb.Log().session('default').run('Go.', mine, steps=0)")
    api.script("7")
    shell.run("%agent resume -o run")
    assert shell["run"].output == 7 and api.requests[-1]["system"][0]["text"].startswith("Mine.")


def test_cells_shows_the_model_a_traceback(api, shell, numbered):
    shell.run("secret = 'earlier'")
    shell.attempt("print('so far')\n{}['missing']")
    for _ in range(2):
        shell.run("%%agent --cells 1\nWhy did that fail?", "why")
        shell.attempt("print('so far')\n{}['missing']")
    assert "KeyError" in numbered() and "earlier" not in numbered() and "\\u001b" not in numbered()
    assert len(api.requests) == 1


def test_context_commands_write_the_events_that_python_writes(api, shell, numbered, notebook_log):
    shell.run("%agent ask A\n%agent ask B")
    shell.run("%agent pin 0\n%agent slice 4:6, 6\n%agent drop 4\n%agent undo\n%agent edit 4 it's {B}?\n%agent compact")
    assert [e.payload["operation"] for e in notebook_log["default"][8:]] == [
        "pin",
        "slice",
        "drop",
        "undo",
        "edit",
        "compact",
    ]
    assert "it's {B}?" in numbered() and "answer-1" not in numbered()
    shell.run("%%agent edit 0\ntwo\nlines")
    assert "two\\nlines" in text(notebook_log["default"].context())


def test_retry_asks_again_and_keeps_the_earlier_answer(api, shell, numbered, notebook_log):
    shell.run("%agent ask A", "a")
    assert "answer-2" in shell.run("%agent retry", "b").text
    assert [notebook_log[name].last_run.text for name in ("default", "default~1")] == ["answer-2.", "answer-1."]


def test_pulled_files_and_figures(api, shell, tmp_path):
    api.script(
        call("python", code="import matplotlib.pyplot as p; fig = p.figure(); open('a b.txt', 'w').write('new')"), ""
    )
    shell.run("%agent ask Go.")
    (tmp_path / "a b.txt").write_text("mine")
    assert "already exists" in str(shell.attempt('%agent pull "a b.txt"').error)
    for second, cause in {'"a b.txt"': "--force", "fig as class": "not a name", '"a b.txt" as .': "a folder"}.items():
        assert cause in str(shell.attempt(f"%agent pull fig as first.png, {second}").error)
    assert not (tmp_path / "first.png").exists() and "class" not in shell.ipython.user_ns
    partly = shell.attempt('%agent pull fig as first.png, fig as "a b.txt/second.png"')
    assert "Pulled fig to the file first.png" in partly.text and "Cannot write" in str(partly.error)
    shell.run('%agent pull "a b.txt" as out/copy.txt\n%agent pull fig\n%agent pull fig as fig.png')
    assert [(tmp_path / name).read_text() for name in ("a b.txt", "out/copy.txt")] == ["mine", "new"]
    assert shell["fig"].data == (tmp_path / "fig.png").read_bytes()
    assert "would free" in shell.run("%agent gc").text


def test_settings_and_reloading(api, shell, numbered, tmp_path, monkeypatch):
    shell.run("%config AgentMagics.log = 'elsewhere.duckdb'\n%config AgentMagics.session = 'mine'")
    shell.run("%agent ask A")
    shell.run("%reload_ext agentnb")
    shell.run("%agent ask B?")
    assert len(nb.Log(tmp_path / "elsewhere.duckdb")["mine"].runs) == 2
    assert sum("keep_as_typed" in repr(t) for t in shell.ipython.input_transformers_cleanup) == 1


def test_help_lists_every_command(shell):
    shown = shell.run("%agent help").text
    assert all(command.usage in shown for command in COMMANDS.values()) and "--fresh" in shown


def test_loading_the_extension_imports_nothing_heavy():
    heavy = "{'anthropic', 'duckdb', 'pandas', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys, agentnb.notebook.magics; assert not {heavy}"], check=True)


def test_any_line_is_parsed_or_gets_a_usage_error():
    rng, parsed = random.Random(0), 0
    pieces = [
        *(flag for option in OPTIONS.values() for flag in option.flags),
        "1",
        "x",
        "'",
        '"',
        " ",
        " ",
        "=",
        "-",
        "\n",
    ]
    for _ in range(5000):
        line = "".join(rng.choices(pieces, k=rng.randint(0, 6)))
        try:
            rest = Arguments(line, "usage", OPTIONS).text()
        except nb.UsageError as error:
            assert "\n" not in str(error)
        else:
            parsed += 1
            assert line.strip().endswith(rest)
    assert parsed > 1000


@pytest.mark.parametrize("line", ["--steps x", "--steps", "--budget -1", "--budget nan", "-o 1x", "--nope", "-m -t x"])
def test_a_bad_option_is_named(shell, line):
    assert "Usage: %%agent" in str(shell.attempt(f"%%agent {line}\nGo.").error)


def test_a_run_can_be_assigned_to_anything(api, shell, numbered):
    shell.run("runs = {}\nruns['a'] = %agent ask what?\nif runs: %agent ask why?\nsaid = 'x: %agent ask no?'")
    assert (shell["runs"]["a"].prompt, len(api.requests), shell["said"]) == ("what?", 2, "x: %agent ask no?")


def test_only_a_prompt_makes_the_session_that_it_names(shell, notebook_log):
    assert "no session called typo" in str(shell.attempt("%agent resume -s typo").error)
    assert "typo" not in notebook_log


def test_resume_never_gives_a_run_more_than_it_had(api, shell, numbered):
    shell.run("nb.Log().session('default').run('Go.', nb.Agent(sandbox=False), steps=0)")
    shell.run("%agent resume")
    assert [tool["name"] for tool in api.requests[-1]["tools"]] == ["recall"]
    shell.run("nb.Log()['default'].run('Go.', nb.Agent(middleware=[lambda request, ask: ask(request)]), steps=0)")
    assert "-a AGENT" in str(shell.attempt("%agent resume").error)


def test_a_run_that_a_command_gave_another_agent_can_be_exported_and_imported(api, shell, numbered, tmp_path):
    shell.run("critic = nb.Agent(name='critic')\n%agent ask Go.\n%agent retry -a critic\n%agent export out.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_("out.duckdb")
        assert other["default"].last_run.agent["name"] == "critic"
