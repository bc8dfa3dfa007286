"""Commands that choose, branch and erase sessions."""

import itertools

from agentnb.api import commands
from agentnb.api.commands import Command, Move
from agentnb.api.lines.line import Played
from agentnb.errors import UsageError
from agentnb.harness.agent import digest
from agentnb.notebook.arguments import Arguments, position
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.store.sessions import Point, check_name
from agentnb.views.words import quoted
from agentnb.words import plural


@command("sessions", "new [NAME]")
def new(notebook: Notebook, arguments: Arguments) -> None:
    """Start an empty session, and work in it."""
    given, cell = arguments.word(), notebook.cells.next_magic()
    arguments.end()
    empty = Command("new", digest("new", given), lambda start: Move(None))
    name = given or notebook.line.name_given_by(cell, empty) or unused_name(notebook)
    played = make_session(notebook, name, None, empty, cell, None)
    length = len(notebook.session)
    say(
        notebook,
        f"Back in the session {name}, which has {plural(length, 'event')}."
        if played.replayed
        else f"Now in a new session, {name}.",
    )


@command("sessions", "use NAME")
def use(notebook: Notebook, arguments: Arguments) -> None:
    """Work in another session."""
    name = arguments.word(needed="a session's name, from %agent sessions")
    arguments.end()
    session = notebook.session_called(name)
    if not notebook.store.sessions.named(name):  # an id: the magics need a name to move
        name = session.name or session.fork(name=unused_name(notebook)).name
    notebook.switch_to(name, notebook.cells.next_magic())
    notebook.last_played = None
    say(notebook, f"Now in the session {name}, which has {plural(len(session), 'event')}.")


@command("sessions", "fork NAME [--at POS]", "at", "session")
def fork(notebook: Notebook, arguments: Arguments) -> None:
    """Branch off under a new name, and work there. Nothing is copied."""
    name, given, cell = arguments.word(needed="a name for the fork"), arguments.end(), notebook.cells.next_magic()
    source, via = notebook.place_of(cell, given.get("session"))
    notebook.session_called(source)
    if source == name:
        raise UsageError(f"This is the session {name}. Give the fork another name.")
    played = make_session(notebook, name, source, commands.branch(f"fork {name}", given.get("at")), cell, via)
    shared = plural(played.entry.first, "event")
    say(notebook, f"Now in {name}, a fork that shares {shared} with {source}.", replayed=played.replayed)


@command("sessions", "rewind POS", "session")
def rewind(notebook: Notebook, arguments: Arguments) -> None:
    """Go back to just before POS. What came after stays, as NAME~1."""
    at, given = arguments.word(position, "a position, from %agent timeline"), arguments.end()
    played = notebook.play(commands.branch(f"rewind {at}", at), notebook.cells.next_magic(), given.get("session"))
    entry = played.entry
    left = notebook.store.sessions.name_of(entry.start.session_id)
    kept = (
        f" The {plural(entry.start.length - entry.first, 'event')} after that stay in {left}."
        if left and left != entry.name
        else ""
    )
    say(notebook, f"Rewound {entry.name} to its first {plural(entry.first, 'event')}.{kept}", replayed=played.replayed)


@command("sessions", "forget NAME", "confirm")
def forget(notebook: Notebook, arguments: Arguments) -> None:
    """Erase a session, its branches and its children from the disk. It lists them and asks first."""
    name, given = arguments.word(needed="a session's name"), arguments.end()
    doomed = notebook.log.forget(name)
    # The code stands for exactly these sessions, so a saved cell can never erase others.
    code = digest(doomed)[:8]
    if given.get("confirm") == code:
        notebook.log.forget(name, confirm=True)
        say(notebook, f"Erased {plural(len(doomed), 'session')} and {plural(sum(d.events for d in doomed), 'event')}.")
        return
    listing = [f"  {d.name or d.session_id} ({d.relation}): {plural(d.events, 'event')}" for d in doomed]
    outdated = "That code is not for these sessions as they are now. " if "confirm" in given else ""
    way_on = f"To do so: %agent forget {quoted(name)} --confirm {code}"
    say(notebook, "\n".join([f"{outdated}This would erase, for good:", *listing, way_on]))


def make_session(
    notebook: Notebook, name: str, source: str | None, making: Command, cell: str, via: str | None
) -> Played:
    check_name(name)

    def prepare(start: Point) -> Move:
        if not notebook.line.may_make(name, cell):
            raise UsageError(f"There is already a session called {name}. Choose another name, or: %agent use {name}")
        return making.prepare(start)

    played = notebook.play_on(name, source, Command(making.label, making.fingerprint, prepare), cell, via)
    notebook.switch_to(name, cell)
    return played


def unused_name(notebook: Notebook) -> str:
    taken = notebook.store.sessions.names()
    return next(name for n in itertools.count(2) if (name := f"{notebook.line.home}-{n}") not in taken)
