"""Commands that choose, branch and erase sessions."""

from agentnb.notebook.arguments import Arguments, position
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say, say_played
from agentnb.replay import commands
from agentnb.store.sessions import check_name
from agentnb.support.digests import digest
from agentnb.support.words import plural
from agentnb.views.formatting import quoted


@command("sessions", "new [NAME]")
def new(notebook: Notebook, arguments: Arguments) -> None:
    """Start an empty session, and work in it."""
    given = arguments.word()
    arguments.end()
    name = notebook.cell.switch(notebook.call(verb="new", target=given and check_name(given)))
    say(notebook, f"Now in a new session, {name}.")


@command("sessions", "use NAME")
def use(notebook: Notebook, arguments: Arguments) -> None:
    """Work in another session."""
    name = arguments.word(needed="a session's name, from %agent sessions")
    arguments.end()
    call, session = notebook.call(verb="use", target=name), notebook.session_called(name)
    say(notebook, f"Now in the session {notebook.cell.switch(call)}, which has {plural(len(session), 'event')}.")


@command("sessions", "fork NAME [--at POS]", "at", "session", "anyway")
def fork(notebook: Notebook, arguments: Arguments) -> None:
    """Branch off under a new name, and work there. Nothing is copied."""
    name, given = check_name(arguments.word(needed="a name for the fork")), arguments.end()
    source = notebook.cell.name_of(given.get("session"))
    played = notebook.play(commands.branch(f"fork {name}", given.get("at")), given, verb="fork", target=name)
    say_played(
        notebook, f"Now in {name}, a fork that shares {plural(played.entry.first, 'event')} with {source}.", played
    )


@command("sessions", "rewind POS", "session", "anyway")
def rewind(notebook: Notebook, arguments: Arguments) -> None:
    """Go back to just before POS. What came after stays, as NAME~1."""
    at, given = arguments.word(position, "a position, from %agent timeline"), arguments.end()
    name = notebook.cell.name_of(given.get("session"))
    played = notebook.play(commands.branch(f"rewind {at}", at), given)
    left = notebook.store.sessions.name_of(played.entry.begin.session_id)
    after = plural(played.entry.begin.length - played.entry.first, "event")
    kept = (
        f" The {after} after that stay in {left}."
        if left and left != name and played.entry.begin != played.entry.end
        else ""
    )
    say_played(notebook, f"Rewound {name} to its first {plural(played.entry.first, 'event')}.{kept}", played)


@command("sessions", "forget NAME", "confirm")
def forget(notebook: Notebook, arguments: Arguments) -> None:
    """Erase a session, its branches and its children from the disk. It lists them and asks first."""
    name, given = arguments.word(needed="a session's name"), arguments.end()
    to_erase = notebook.log.forget(name)
    # The code stands for exactly these sessions, so a saved cell can never erase others.
    code = digest(to_erase)[:8]
    if given.get("confirm") == code:
        notebook.log.forget(name, confirm=True)
        say(
            notebook,
            f"Erased {plural(len(to_erase), 'session')} and {plural(sum(d.events for d in to_erase), 'event')}.",
        )
        return
    listing = [f"  {d.name or d.session_id} ({d.relation}): {plural(d.events, 'event')}" for d in to_erase]
    outdated = "That code is not for these sessions as they are now. " if "confirm" in given else ""
    way_on = f"To do so: %agent forget {quoted(name)} --confirm {code}"
    say(notebook, "\n".join([f"{outdated}This would erase, for good:", *listing, way_on]))
