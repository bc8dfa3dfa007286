"""Commands that bring runs in and send them out."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentnb import events as ev
from agentnb.api import exchange
from agentnb.api.commands import Command, label_of, wording_of
from agentnb.api.lines import replay as replaying
from agentnb.api.lines.batch import BatchLine
from agentnb.api.lines.record import Entry
from agentnb.api.session import pull
from agentnb.context.progress import Progress
from agentnb.errors import AgentnbError, SandboxError
from agentnb.formats.bundle import Bundle, Pull
from agentnb.messages import Json
from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import OPTIONS, Arguments
from agentnb.notebook.commands.registry import COMMANDS, command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.sharing import offer_path, offer_variable
from agentnb.words import plural

PULL = re.compile(r"^\s*%agent\s+pull\s(.*)", re.MULTILINE)
OF_THE_AGENT = {"models": "model", "system": "system prompt", "tools": "list of tools", "sandbox": "sandbox"}


def path_in(notebook: Notebook, typed: str) -> Path:
    return notebook.folder / Path(typed).expanduser()


def whole_path(arguments: Arguments) -> str:
    """All the words, so that a path with spaces needs no quotes."""
    if not (words := arguments.words()):
        raise arguments.mistake("Give a path.")
    return " ".join(words)


@command("in and out", "import PATH")
def import_(notebook: Notebook, arguments: Arguments) -> exchange.Imported:
    """Bring in Claude Code transcripts, lists of messages or an export: a file, or a folder of them."""
    return notebook.log.import_(path_in(notebook, whole_path(arguments)))


@command("in and out", "export PATH [SESSION…]", "session", "force")
def export(notebook: Notebook, arguments: Arguments) -> exchange.Exported:
    """Write this notebook's sessions, or those named, as a log (.duckdb), a page (.html) or a table (.parquet)."""
    path = path_in(notebook, arguments.word(needed="a file's name, ending in .duckdb, .html or .parquet"))
    names, given = arguments.words(), arguments.options
    names += [given["session"]] if "session" in given else []
    exchange.check_target(notebook.store, path, overwrite := given.get("force", False))
    if names:
        return exchange.export(notebook.store, path, [notebook.session_called(name).id for name in names], overwrite)
    line = notebook.line
    line.refresh()
    entries = [*line.entries.values()] or (line._replayed if isinstance(line, BatchLine) else [])
    session_ids = [notebook.session_called(name).id for name in {*(entry.name for entry in entries), notebook.name}]
    if path.suffix.lower() != ".duckdb":
        return exchange.export(notebook.store, path, sorted(session_ids), overwrite)
    cells, pulls = exchange.Cells(line.home, entries), list(pulls_of(notebook, entries))
    return exchange.export(notebook.store, path, sorted(session_ids), overwrite, cells, pulls)


def pulls_of(notebook: Notebook, entries: list[Entry]) -> Iterator[Pull]:
    """All that this kernel has pulled, as it stood after each cell that had it."""
    from agentnb.formats.pulls import recorded

    history: Any = notebook.shell.history_manager
    names: set[str] = set()
    for line in PULL.findall("\n".join(history.input_hist_raw)):
        with suppress(AgentnbError):
            names.update(Arguments(line, "", COMMANDS["pull"].options).words()[:1])
    ends = {Progress.of(notebook.store.read(entry.end)).snapshot: entry.end for entry in reversed(entries) if names}
    for snapshot, end in ends.items():
        for name in sorted(names) if snapshot else ():
            with suppress(SandboxError):  # it was not there yet
                yield recorded(str(snapshot), name, pull(notebook.store, end, name, agent_from(notebook, {})))


@command("in and out", "replay PATH")
def replay(notebook: Notebook, arguments: Arguments) -> None:
    """Make the cells that follow replay from an export, with no key and no sandbox. `replay off` ends that."""
    from agentnb.formats.pulls import RecordedSandbox

    typed, settings = whole_path(arguments), notebook.settings
    loaded = None if typed == "off" else replaying.load(notebook.store, path_in(notebook, typed))
    if isinstance(settings.sandbox, RecordedSandbox):
        settings.sandbox = settings.sandbox.setting
    vars(notebook).pop("line", None)
    notebook.last_played = notebook._switch = None
    if not loaded:
        say(notebook, "Cells now run live, in this notebook's own session.")
        return
    bundle, lines = loaded
    notebook.line = replaying.ReplayLine(
        notebook.store,
        lines,
        lambda cell, entry: list(differences(notebook, bundle, cell, entry)),
        lambda text: say(notebook, text),
    )
    if bundle.pulls and (real := agent_from(notebook, {}).sandbox_recipe):
        settings.sandbox = RecordedSandbox(real, bundle.pulls, settings.sandbox)
    say(notebook, f"Replaying {plural(len(lines[0].entries), 'cell')} from {typed}.")


def differences(notebook: Notebook, bundle: Bundle, cell: Command, entry: Entry) -> Iterator[str]:
    """What the notebook has now, against the recorded cell that it should match."""
    events = bundle.history(entry.end.session_id)[entry.first : entry.end.length]
    started = next((event.body for event in events if isinstance(event.body, ev.RunStarted)), None)
    if not (cell.is_prompt and entry.is_prompt and started):
        options = " Its options differ." * (label_of(cell.label) == entry.label)
        yield f"The recorded cell is: {'' if entry.is_prompt else '%agent '}{entry.label}{options}"
    elif (then := wording_of(started.prompt)) != (now := wording_of(cell.label)):
        yield "The prompt differs:"
        yield from difflib.unified_diff(then.split("\n"), now.split("\n"), "recorded", "now", lineterm="")
    elif cell.fingerprint == entry.fingerprint and cell.fingerprint:
        yield f"The code of a tool differs. Its tools are: {', '.join((started.agent or {}).get('tools', ()))}."
    else:
        found = [*changed_shares(notebook, cell, started), *changed_agent(notebook, started.agent or {})]
        yield from found or [f"Its options, or its model's settings, differ. It was recorded {options_of(started)}."]


def changed_shares(notebook: Notebook, cell: Command, started: ev.RunStarted) -> Iterator[str]:
    namespace, recorded = notebook.variables, {share["name"]: share for share in started.shares}
    yield from (f"@{name} was not shared in the recording." for name in cell.shared if name not in recorded)
    for name, share in recorded.items():
        if name not in cell.shared:
            yield f"@{name} was shared in the recording, and is not found now."
            continue
        is_variable = name in namespace
        now = offer_variable(name, namespace[name], namespace) if is_variable else offer_path(name, notebook.folder)
        if not now.fingerprint:
            yield f"@{name} is a value that cannot be compared, so this cell never replays."
        elif now.fingerprint != share["fingerprint"]:
            yield f"The content of @{name} differs. Recorded: {share.get('caption')}. Now: {now.caption}."


def changed_agent(notebook: Notebook, recorded: Json) -> Iterator[str]:
    """Whether the recorded options would give another agent today. It is only described, never run."""
    with suppress(AgentnbError, TypeError):
        now = agent_from(notebook, recorded.get("origin") or {}).outline()
        for key, noun in OF_THE_AGENT.items():
            if now[key] != recorded.get(key) and (key != "sandbox" or not (now[key] and recorded.get(key))):
                yield f"The {noun} differs. Recorded: {recorded.get(key)!r:.200}. Now: {now[key]!r:.200}."


def options_of(started: ev.RunStarted) -> str:
    agent = started.agent or {}
    origin = agent.get("origin") or {}
    given = [f"{OPTIONS[key].flags[0]} {origin[key]}" for key in ("model", "agent") if key in origin]
    given += ["--fresh"] * started.fresh
    tools = ", ".join(agent.get("tools", ())) or "none"
    return (
        f"with the model {', '.join(agent.get('models', ()))}, the tools {tools}"
        + f", and {' '.join(given)}" * bool(given)
    )
