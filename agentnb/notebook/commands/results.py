"""Commands that bring the sandbox's work out, or let it go."""

import keyword
from pathlib import Path, PurePath
from typing import Any

from IPython.display import Image, display

from agentnb.api.session import code_for
from agentnb.api.session import pull as pull_from
from agentnb.errors import UsageError
from agentnb.harness.agent import Agent
from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.commands.running import changed_shares
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.sandbox.protocol import PulledFile
from agentnb.sharing import file_fingerprint
from agentnb.sharing.wording import some
from agentnb.state.run_state import RunState
from agentnb.store.records import record
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import size

READ_IT_FIRST = "The code is in a new cell. A model wrote it, and there it runs outside the sandbox: read it first."


@record("pulled")
class PulledTo:
    """A file that `pull` wrote. Its key is the file's name."""

    digest: str
    session_id: str


@command("in and out", "pull VARIABLE-OR-FILE [as NAME], …", "force", "session")
def pull(notebook: Notebook, arguments: Arguments) -> None:
    """Bring variables, figures or files out of the sandbox."""
    groups = arguments.groups()
    if not groups or not all(len(words) == 1 or (len(words) == 3 and words[1] == "as") for words in groups):
        raise arguments.mistake("Name variables or files, with commas between, and in quotes if they have spaces.")
    names = {words[-1]: words[0] for words in groups}  # by target
    if len(names) < len(groups):
        raise arguments.mistake("Two of these would get the same name.")
    at = read_point(notebook, arguments.options.get("session"))
    agent = agent_at(notebook, at)
    # All are fetched and checked first, so that one wrong name changes nothing.
    values = {target: pull_from(notebook.store, at, name, agent) for target, name in names.items()}
    files = {target: value for target, value in values.items() if is_for_a_file(value, names[target], target)}
    for target in values.keys() - files.keys():
        if not target.isidentifier() or keyword.iskeyword(target):
            raise UsageError(f"{names[target]} is a variable, and {target!r} is not a name for one.")
    paths, force = {target: notebook.folder / target for target in files}, arguments.options.get("force")
    replaced = {t for t, path in paths.items() if force or file_fingerprint(path) in pulled_to(notebook.store, path)}
    for target, file in files.items():
        file.check_target(paths[target], target in replaced)
    said = []
    try:
        for target, value in values.items():
            if target in files:
                save(notebook.store, value, paths[target], at, target in replaced)
                said.append(f"Pulled {names[target]} to the file {target} ({size(len(value.data))}).")
            else:
                renamed = "" if target == names[target] else f" as {target}"
                said.append(f"Pulled {names[target]}{renamed}: {assign(notebook, target, value)}.")
    finally:  # the disk may yet refuse a file
        if said:
            tell(notebook, "\n".join(said))


def is_for_a_file(value: Any, name: str, target: str) -> bool:
    """Tell whether a pulled value is to be saved: a file, or a figure that is given a file's name."""
    return isinstance(value, PulledFile) and (value.name == PurePath(name).name or not target.isidentifier())


def assign(notebook: Notebook, name: str, value: Any) -> str:
    """Put a pulled value in the notebook, and say what it is."""
    from agentnb.sharing.value_summaries import caption_of  # `sharing` loads its machinery on first use

    if isinstance(value, PulledFile):
        notebook.shell.user_ns[name] = image = Image(value.data)
        display(image)
        return "a PNG image"
    notebook.shell.user_ns[name] = value
    return caption_of(value)


def agent_at(notebook: Notebook, at: Point) -> Agent:
    """Return an agent with the sandbox that the user has chosen for this session."""
    started = notebook.store.latest(at, "run_started") if at.length else None
    origin = RunState.of([started] if started else []).agent.get("origin") or {}
    return agent_from(notebook, {"agent": origin["agent"]} if origin.get("agent") in notebook.variables else {})


def read_point(notebook: Notebook, session: str | None) -> Point:
    """Return the running cell's own place on the page, so that Run All never reads the future."""
    if session:
        notebook.session_called(session)  # refuses a name that nothing has
    return notebook.cell.read_at(session)


def tell(notebook: Notebook, text: str) -> None:
    say(notebook, f"{text}\n{notebook.cell.place}".strip())


def pulled_to(store: Store, path: Path) -> set[str]:
    """Return the fingerprints of what pulls wrote under this name. The log still has those, so they may be replaced."""
    return {found.value.digest for found in store.records.read(PulledTo, key=path.name)}


def save(store: Store, file: PulledFile, path: Path, at: Point, overwrite: bool) -> None:
    file.save(path, overwrite=overwrite)
    if (digest := file_fingerprint(path)) and digest not in pulled_to(store, path):
        store.records.add(PulledTo(digest, at.session_id), key=path.name)


@command("in and out", "code [VARIABLE-OR-FILE]", "session")
def code(notebook: Notebook, arguments: Arguments) -> None:
    """Put the code that makes that result, or all of them, into a new cell. It is checked in a new sandbox first."""
    name = arguments.word()
    at = read_point(notebook, arguments.end().get("session"))
    if not (source := code_for(notebook.store, at, name, agent_at(notebook, at))):
        raise UsageError(f"No code of this session has {f'made {name}' if name else 'run without an error'}.")
    notebook.shell.set_next_input(str(source))
    lines = [source.verdict, READ_IT_FIRST]
    if source.overwrites:
        lines.append(f"It changes {some(source.overwrites, 20, 200)}.")
    if changed := changed_shares(notebook, at):
        lines.append(f"Changed since it was shared, so the code may give another result here: {changed}.")
    tell(notebook, "\n".join(lines))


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
