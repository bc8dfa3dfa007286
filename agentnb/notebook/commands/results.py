"""Commands that bring the sandbox's work out, or let it go."""

from pathlib import Path, PurePath

from IPython.display import Image, display

from agentnb.api.session import pull as pull_from
from agentnb.context.plain_text import working_code
from agentnb.errors import UsageError
from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.sandbox.protocol import PulledFile
from agentnb.sharing import file_fingerprint, offer_variable
from agentnb.state.progress import Progress
from agentnb.store.records import record
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import size


@record("pulled")
class PulledTo:
    """A file that `pull` wrote. Its key is the file's name."""

    digest: str
    session_id: str


@command("in and out", "pull VARIABLE-OR-FILE [as NAME]", "force", "session")
def pull(notebook: Notebook, arguments: Arguments) -> None:
    """Bring a variable, a figure or a file out of the sandbox."""
    words = arguments.words()
    if len(words) != 1 and (len(words) != 3 or words[1] != "as"):
        raise arguments.mistake("Name one variable or file, in quotes if it has spaces.")
    name, target, chosen = words[0], words[-1], arguments.options.get("session")
    at = read_point(notebook, chosen)
    progress = Progress.of(notebook.store.read(at))
    origin = progress.state.agent.get("origin") or {}
    agent = agent_from(notebook, {"agent": origin["agent"]} if origin.get("agent") in notebook.variables else {})
    value = pull_from(notebook.store, at, name, agent)
    is_figure = isinstance(value, PulledFile) and value.name != PurePath(name).name
    if isinstance(value, PulledFile) and not (is_figure and target.isidentifier()):
        save(notebook.store, value, notebook.folder / target, at, arguments.options.get("force", False))
        tell(notebook, f"Pulled {name} to the file {target} ({size(len(value.data))}).")
        return
    if not target.isidentifier():
        raise UsageError(f"{name} is a variable, and {target!r} is not a name for one.")
    if is_figure:
        display(value := Image(value.data))
    notebook.shell.user_ns[target] = value
    what = "a PNG image" if is_figure else offer_variable(target, value).caption
    tell(notebook, f"Pulled {name}{'' if target == name else f' as {target}'}: {what}.")


def read_point(notebook: Notebook, session: str | None) -> Point:
    """Return the running cell's own place on the page, so that Run All never reads the future."""
    if session:
        notebook.session_called(session)  # refuses a name that nothing has
    return notebook.cell.read_at(session)


def tell(notebook: Notebook, text: str) -> None:
    say(notebook, f"{text}\n{notebook.cell.place}".strip())


def save(store: Store, file: PulledFile, path: Path, at: Point, overwrite: bool) -> None:
    """Write a pulled file. It may replace one that a pull wrote, which the log still has, but not the user's."""
    pulled = {found.value.digest for found in store.records.read(PulledTo, key=path.name)}
    file.save(path, overwrite=overwrite or file_fingerprint(path) in pulled)
    if (digest := file_fingerprint(path)) and digest not in pulled:
        store.records.add(PulledTo(digest, at.session_id), key=path.name)


@command("in and out", "code", "session")
def code(notebook: Notebook, arguments: Arguments) -> None:
    """Put the code that worked into a new cell, without running it."""
    chosen = arguments.end().get("session")
    source = working_code(notebook.store.read(read_point(notebook, chosen)))
    if not source:
        raise UsageError("No code has run without an error in this session.")
    notebook.shell.set_next_input(source)
    tell(notebook, "The code is in a new cell. A model wrote it, and there it runs outside the sandbox: read it first.")


@command("in and out", "gc [SESSION…]", "branches", "history")
def gc(notebook: Notebook, arguments: Arguments) -> None:
    """Free the snapshots that you give up. Alone, it says what each choice would free."""
    names, given, log = arguments.words(), arguments.options, notebook.log
    lines = [f"Freed {size(log.gc(*names, **given))}."]
    if not names and not given:
        branches, history = (size(log.gc(dry_run=True, **{choice: True})) for choice in ("branches", "history"))
        lines += [
            f"%agent gc --branches would free {branches}: the branches that rewinds left.",
            f"%agent gc --history would free {history}: all but each session's latest state.",
            "%agent gc SESSION gives up all of one session's variables and files. Events always stay.",
        ]
    say(notebook, "\n".join(lines))
