"""Commands that show a view."""

from IPython.display import display

from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.views.words import cost_of_edits, plural


@command("look", "status")
def status(notebook: Notebook, arguments: Arguments) -> None:
    """The session, its last run, the model and the log. It is what %agent shows alone."""
    arguments.end()
    session = notebook.session
    lines = [f"Session {notebook.name}: {plural(len(session), 'event')}", f"Last run: {session.last_run}"]
    say(notebook, "\n".join([*lines, f"Agent: {notebook.agent({})}", f"Log: {notebook.log.path}"]))


@command("sessions", "sessions")
def sessions(notebook: Notebook, arguments: Arguments) -> None:
    """List the sessions and their branches."""
    arguments.end()
    say(notebook, notebook.log.sql("FROM sessions WHERE name IS NOT NULL").to_string())


@command("context", "context", "session")
def context(notebook: Notebook, arguments: Arguments) -> None:
    """What the next request will hold, and what it leaves out."""
    preview = notebook.session_called(arguments.end().get("session") or notebook.name).preview()
    rows = [f"{row.position:>5} {row.state:<10} {row.tokens:>7} {row.label}: {row.excerpt}" for row in preview.rows]
    say(notebook, "\n".join([*rows, cost_of_edits(preview)]))


@command("look", "timeline", "session")
def timeline(notebook: Notebook, arguments: Arguments) -> None:
    """Steps and tool calls over time."""
    display(notebook.session_called(arguments.end().get("session") or notebook.name))
