"""Commands that study the log."""

import re
import sys
from typing import Any

from agentnb.analysis import check as checking
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.commands.running import finder
from agentnb.notebook.notebook import Notebook
from agentnb.store.sql import VIEWS


@command("look", "sql QUERY")
def sql(notebook: Notebook, arguments: Arguments) -> Any:
    """One SELECT over sessions, events, runs, steps and tool_calls, and the notebook's own frames."""
    if not (query := arguments.verbatim()):
        raise arguments.mistake("Give a query, such as: select * from steps.")
    kinds = tuple(sys.modules[library].DataFrame for library in ("pandas", "polars") if library in sys.modules)
    namespace = notebook.variables
    words = [word for word in re.findall(r"\w+", query) if word.lower() not in VIEWS]
    frames = {word: namespace[word] for word in words if isinstance(namespace.get(word), kinds)}
    return notebook.log.sql(query, **frames)


@command("look", "summary")
def summary(notebook: Notebook, arguments: Arguments) -> Any:
    """Cost by model, the slowest tools, the cache's hit rate and where runs fail."""
    arguments.end()
    return notebook.log.summary()


@command("look", "check", "tools", "agent", "session", "all")
def check(notebook: Notebook, arguments: Arguments) -> Any:
    """Make the session's calls again with today's tools, and show the first result that differs."""
    given = arguments.end()
    session = notebook.session_called(given.get("session") or notebook.name)
    return checking.check(notebook.store, session[:], finder(notebook, given), given.get("all", False))
