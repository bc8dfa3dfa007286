"""Commands that show a view. The widgets load on first use."""

from IPython.display import display

from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.support.words import plural
from agentnb.views.diff import diff_view
from agentnb.views.report import Report
from agentnb.views.run import heading, plain_stop
from agentnb.views.text import gist


@command("look", "status")
def status(notebook: Notebook, arguments: Arguments) -> None:
    """The session, its last run, the model and the log. It is what %agent shows alone."""
    arguments.end()
    notebook.cell.look()
    session = notebook.session
    lines = [f"Session {notebook.name}: {plural(len(session), 'event')}"]
    if run := session.last_run:
        report = Report(run.trace())
        lines += [f"Last run: “{gist(run.prompt, 70)}”", f"  {heading(report, report.labels)}", *plain_stop(report)]
    say(notebook, "\n".join([*lines, f"Agent: {agent_from(notebook, {})}", f"Log: {notebook.log.path}"]))


@command("sessions", "sessions")
def sessions(notebook: Notebook, arguments: Arguments) -> None:
    """List the sessions and their branches."""
    from agentnb.notebook.widgets.tree import Tree

    Tree(notebook, chosen(notebook, arguments), everything=True).show()


@command("context", "context", "session")
def context(notebook: Notebook, arguments: Arguments) -> None:
    """What the next request will hold, and what it leaves out."""
    from agentnb.notebook.widgets.context import ContextEditor

    ContextEditor(notebook, chosen(notebook, arguments)).show()


@command("look", "timeline", "session")
def timeline(notebook: Notebook, arguments: Arguments) -> None:
    """Steps and tool calls over time."""
    from agentnb.notebook.widgets.timeline import Timeline

    Timeline(notebook, chosen(notebook, arguments)).show()


@command("look", "tree", "session")
def tree(notebook: Notebook, arguments: Arguments) -> None:
    """The session's branches, and its runs with those nested in them."""
    from agentnb.notebook.widgets.tree import Tree

    Tree(notebook, chosen(notebook, arguments)).show()


@command("look", "diff A [B]")
def diff(notebook: Notebook, arguments: Arguments) -> None:
    """Two sessions side by side, from where they part. B is the current one by default."""
    names = arguments.word(needed="a session's name, from %agent sessions"), arguments.word() or notebook.name
    arguments.end()
    notebook.cell.look()
    one, other = ((name, notebook.session_called(name)._head) for name in names)
    display(diff_view(notebook.store, one, other), raw=True)


def chosen(notebook: Notebook, arguments: Arguments) -> str:
    notebook.cell.look()
    return notebook.cell.name_of(arguments.end().get("session"))
