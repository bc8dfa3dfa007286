"""Commands that find by experiment what lost a run."""

from typing import Any

from agentnb.errors import UsageError
from agentnb.notebook.agents import variable
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.commands.running import finder
from agentnb.notebook.notebook import Notebook

OPTIONS = ("model", "tools", "agent", "session", "budget", "runs", "all")


@command("look", "bisect SCORE", *OPTIONS)
def bisect(notebook: Notebook, arguments: Arguments) -> Any:
    """Find the step that lost the last run. SCORE names a function of the Run, or is a sentence to judge by."""
    return experiment(notebook, arguments, "bisect")


@command("look", "ablate SCORE", *OPTIONS, "at")
def ablate(notebook: Notebook, arguments: Arguments) -> Any:
    """Find the prompts and results whose absence turns the last run's score. SCORE is as for bisect."""
    return experiment(notebook, arguments, "ablate")


def experiment(notebook: Notebook, arguments: Arguments, kind: str) -> Any:
    if not (words := arguments.words()):
        raise arguments.mistake("Give the name of a function that scores a Run, or a sentence to judge it by.")
    is_name = len(words) == 1 and words[0].isidentifier()
    score = variable(notebook, words[0], "score") if is_name else " ".join(words)
    given = arguments.options
    notebook.cell.look()
    session = notebook.session_called(given.get("session") or notebook.name)
    if not (run := session.last_run):
        raise UsageError("This session has no run to experiment on. Give it a prompt first.")
    # The budget is the whole experiment's, and not the agent's.
    agent = finder(notebook, {name: value for name, value in given.items() if name != "budget"})(run.agent)
    parameters = {"budget": "budget", "runs": "max_runs", "all": "all_tools", "at": "at"}
    options = {parameters[name]: value for name, value in given.items() if name in parameters}
    return getattr(session, kind)(agent, score=score, **options)
