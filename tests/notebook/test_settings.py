"""Instructions and tools that hold for every cell, and what the model is told of its sandbox."""

import importlib.metadata

import pytest

import agentnb as nb
from tests.helpers import results, text
from tests.standin import call


def test_instructions_are_added_and_count_for_replay(api, shell, numbered):
    shell.run('%config AgentMagics.instructions = "Answer in French."')
    for _ in range(2):
        shell.run("%agent ask Hello", "cell")
    assert len(api.requests) == 1
    system = text(api.requests[0]["system"])
    assert "Jupyter notebook" in system and "Answer in French." in system
    shell.run('%config AgentMagics.instructions = "Answer in Welsh."')
    assert "the instructions" in shell.run("%agent ask Hello", "cell").text and len(api.requests) == 2


def test_instructions_outlast_the_process_that_gave_them(api, session):
    api.script(call("recall", query="x"), "Oui.")
    session.run("Hello", nb.Agent(instructions="In French.", sandbox=False), steps=1)
    session.wake()
    assert "In French." in text(api.requests[1]["system"])


def test_tools_stay_and_are_the_latest_definitions(api, shell):
    shell.run("def rate() -> int:\n    return 1\n%config AgentMagics.tools = [rate]")
    shell.run("def rate() -> int:\n    return 2")
    api.script(call("rate"), "Done.")
    shell.run("%agent ask -t rate Go")
    assert results(api.requests[-1]) == ["2"]
    shell.run("%config AgentMagics.tools = [nb.tool(rate, approve=True)]")
    shell.run("def rate() -> int:\n    return 3")
    with pytest.raises(nb.UsageError, match="rate has been defined again"):
        shell.run("%agent ask Again")


def test_the_model_is_told_which_libraries_are_installed(api, session):
    api.script("Ok.")
    session.run("Hello")
    system, polars = text(api.requests[0]["system"]), importlib.metadata.version("polars")
    assert f"polars {polars.rpartition('.')[0]}" in system and "tensorflow" not in system


def test_several_pulls_at_once(api, shell, tmp_path):
    api.script(call("python", code="a, b = 1, 2; open('x, y.txt', 'w').write('z')"), "Done.")
    shell.run("%agent ask Go")
    with pytest.raises(nb.SandboxError, match="typo"):
        shell.run("%agent pull a, typo")
    assert "a" not in shell.ipython.user_ns
    shell.run('%agent pull a,b as c, "x, y.txt"')
    assert (shell["a"], shell["c"], (tmp_path / "x, y.txt").read_text()) == (1, 2, "z")
