"""The commands, a module to a purpose. Each parses its line, calls the Python API, and shows the result."""

import difflib
from typing import Any

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands import analysis, context, exchange, help, looking, results, running, sessions
from agentnb.notebook.commands.registry import COMMANDS
from agentnb.notebook.notebook import Notebook

__all__ = [
    "COMMANDS",
    "analysis",
    "context",
    "dispatch",
    "exchange",
    "help",
    "looking",
    "results",
    "running",
    "sessions",
]

TAKE_A_BODY = ("sql", "edit")


def dispatch(notebook: Notebook, line: str, cell: str | None, assigned: bool) -> Any:
    name, rest = [*line.split(maxsplit=1), "", ""][:2]
    if cell is not None and name not in TAKE_A_BODY:
        running.ask_in_cell(notebook, Arguments(line, "%%agent [options]", COMMANDS["ask"].options), cell)
        return None
    if not (command := COMMANDS.get(name or "status")):
        close = difflib.get_close_matches(name, COMMANDS, n=1, cutoff=0.7)
        hint = f"Did you mean {close[0]}?" if close else "For a prompt, use %agent ask TEXT."
        raise UsageError(f"There is no command {name!r:.40}. {hint} The commands are: {', '.join(COMMANDS)}.")
    arguments = Arguments(rest if cell is None else f"{rest}\n{cell}", f"%agent {command.usage}", command.options)
    result = command.handle(notebook, arguments)
    return None if isinstance(result, Run) and not assigned else result
