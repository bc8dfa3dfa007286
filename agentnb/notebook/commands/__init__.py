"""The commands, a module to a purpose. Each parses its line, calls the Python API, and shows the result."""

import difflib
from typing import Any

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands import (
    analysis,
    context,
    exchange,
    experiments,
    fixing,
    help,
    looking,
    recording,
    results,
    running,
    sessions,
)
from agentnb.notebook.commands.registry import COMMANDS
from agentnb.notebook.notebook import Notebook

__all__ = [
    "COMMANDS",
    "analysis",
    "context",
    "dispatch",
    "exchange",
    "experiments",
    "fixing",
    "help",
    "looking",
    "recording",
    "results",
    "running",
    "sessions",
]

TAKE_A_BODY = ("sql", "edit")


def dispatch(notebook: Notebook, line: str, cell: str | None, assigned: bool, local_variables: dict[str, Any]) -> Any:
    name, rest = [*line.split(maxsplit=1), "", ""][:2]
    if name == "record" and cell is not None:  # through `run_cell_magic`, so IPython has not seen the body
        notebook.shell.run_cell(f"%%agent {line}\n{cell}").raise_error()
        return None
    is_prompt = cell is not None and name not in TAKE_A_BODY
    if not (command := COMMANDS.get("ask" if is_prompt else name or "status")):
        close = difflib.get_close_matches(name, COMMANDS, n=1, cutoff=0.7)
        hint = f"Did you mean {close[0]}?" if close else "For a prompt, use %agent ask TEXT."
        raise UsageError(f"There is no command {name!r:.40}. {hint} The commands are: {', '.join(COMMANDS)}.")
    options = rest if name == "ask" else line
    with notebook.running(local_variables, "ask" if is_prompt else name, options):
        if is_prompt:
            return running.ask_in_cell(notebook, Arguments(options, "%%agent [options]", command.options), cell or "")
        arguments = Arguments(rest if cell is None else f"{rest}\n{cell}", f"%agent {command.usage}", command.options)
        result = command.handle(notebook, arguments)
    return None if isinstance(result, Run) and not assigned else result
