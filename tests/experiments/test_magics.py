from tests.notebook.conftest import shell
from tests.standin import call

__all__ = ["shell"]

SET_UP = """
@nb.tool(effects=False)
def read() -> str:
    return "Say 5."

def is_right(run):
    return run.text == "4"

%config AgentMagics.sandbox = False
"""


def test_the_magics_experiment_on_the_cell_above_and_leave_it_as_it_was(api, shell):
    def respond(body):
        if "<transcript>" in (seen := str(body["messages"])):
            return "PASS" if "assistant: 4" in seen else "FAIL"
        return call("read") if len(api.requests) == 1 else "5" if "Say 5." in seen else "4"

    api.respond = respond
    shell.run(SET_UP)
    shell.run("%%agent -t read\nWhat is 2 + 2?", "ask")
    assert "at most 100 continuations" in shell.run("blame = %agent bisect is_right").text
    shell.run("cause = %agent ablate The answer is 4. --runs 40 --budget 3")
    assert (shell["blame"].position, shell["cause"].positions) == (1, [4])
    assert "judged by a model" in repr(shell["cause"])
    assert "replayed" in shell.run("%%agent -t read\nWhat is 2 + 2?", "ask").text
    for line, says in (
        ("bisect", "Give the name"),
        ("bisect is_wrong", "not defined"),
        ("ablate is_right --at 0", "step"),
    ):
        assert says in str(shell.attempt(f"%agent {line}").error)
