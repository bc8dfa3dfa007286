from tests.helpers import results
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


def test_one_agent_is_asked_about_anothers_run_and_scoring_changes_no_cell(api, shell):
    api.respond = lambda body: f"Answer {len(api.requests)}."
    shell.run("%config AgentMagics.sandbox = False\nlog = nb.Log()")
    mapped = "table = log.map(['Count.'], score=lambda run: {}); other = log[table.session[0]]; run = other.runs[0]"
    cells = {"about": "%%agent\nWhy did @run say so?", "within": "%%agent -s map/0\nAnd then?"}
    shell.run(mapped.format(0))
    shown = [shell.run(source, id).text for id, source in cells.items()]
    assert "@run: a transcript" in shown[0] and "[2] assistant: Answer 1." in str(api.requests[1]["messages"])
    shell.run(mapped.format(1))
    assert all("replayed" in shell.run(source, id).text for id, source in cells.items()) and len(api.requests) == 3
    shell.run("%%agent\nSum up @other.", "whole")
    assert "user: And then?" in str(api.requests[-1]["messages"])


def test_retry_takes_other_arguments(api, shell):
    api.script(call("python", code="6 * 7"), "42.", "43.")
    shell.run("%%agent\nWork it out.", "ask")
    shell.run('%agent retry 3 {"code": "6 * 7 + 1"}', "retry")
    assert results(api.requests[-1]) == ["43\n"]
    assert "JSON" in str(shell.attempt("%agent retry 3 {code}", "retry").error)
