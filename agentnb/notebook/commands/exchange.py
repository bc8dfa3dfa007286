"""Commands that bring runs in and send them out."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentnb.api import exchange
from agentnb.api.session import pull
from agentnb.errors import AgentnbError, SandboxError, UsageError
from agentnb.formats.importer import Importer
from agentnb.jobs.listing import RowsAskedFor, sessions_of_job
from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import COMMANDS, command
from agentnb.notebook.commands.results import agent_at, read_point
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.pages import cells_saved_at
from agentnb.notebook.showing import say
from agentnb.replay import lessons, notices
from agentnb.replay.files import stamp_of
from agentnb.replay.memo import memo_of
from agentnb.replay.records import Entry
from agentnb.sandbox.protocol import Pull
from agentnb.store.records import Erasure, Freed, record
from agentnb.store.store import Store
from agentnb.support.digests import digest
from agentnb.support.words import plural
from agentnb.tools.code import sandbox_progress
from agentnb.views.text import sentence

PULL = re.compile(r"^\s*%agent\s+pull\s(.*)", re.MULTILINE)
REPLAY = re.compile(r"^[ \t]*%agent[ \t]+replay[ \t]+(.+)", re.MULTILINE)


@record("exported")
class ExportedTo:
    """A file that `export` wrote. Its key is the file's name."""

    stamp: str


def path_in(notebook: Notebook, typed: str) -> Path:
    return notebook.folder / Path(typed).expanduser()


def whole_path(arguments: Arguments) -> str:
    """Return all the words, so that a path with spaces needs no quotes."""
    if not (words := arguments.words()):
        raise arguments.mistake("Give a path.")
    return " ".join(words)


@command("in and out", "import PATH")
def import_(notebook: Notebook, arguments: Arguments) -> exchange.Imported:
    """Bring in other tools' runs, or an export: a file, or a folder of them."""
    return notebook.log.import_(path_in(notebook, whole_path(arguments)))


@command("in and out", "export PATH [SESSION…]", "session", "force")
def export(notebook: Notebook, arguments: Arguments) -> Any:
    """Write this notebook's sessions, or those named, as .ipynb (a report), .duckdb, .html, .parquet or .json."""
    path = path_in(
        notebook, arguments.word(needed="a file's name, ending in .ipynb, .duckdb, .html, .parquet or .json")
    )
    names, given = arguments.words(), arguments.options
    names += [given["session"]] if "session" in given else []
    if path.resolve() in recordings_of(notebook):
        say(notebook, f"{path.name} is what this notebook replays, so it was left as it is.")
        return None
    # So that Run All gets past this cell, it may replace what it wrote itself.
    written = {found.value.stamp for found in notebook.store.records.read(ExportedTo, key=path.name)}
    overwrite = given.get("force", False) or stamp_of_export(notebook.store, path, names) in written
    exported = (export_report if exchange.is_report(path) else export_sessions)(notebook, path, names, overwrite)
    notebook.store.records.add(ExportedTo(stamp_of_export(notebook.store, path, names)), key=path.name)
    return exported


def stamp_of_export(store: Store, path: Path, names: list[str]) -> str:
    """Stamp an export's files. That changes with them, or when the log gives up something that only they may hold."""
    from agentnb.reproduction.report import inputs_of

    files = [stamp_of(f"file:{path.resolve()}"), stamp_of(f"folder:{inputs_of(path).resolve()}")]
    return digest([files, names, [found.serial for found in store.records.read(Erasure, Freed)]])


def export_sessions(notebook: Notebook, path: Path, names: list[str], overwrite: bool) -> exchange.Exported:
    exchange.check_target(notebook.store, path, overwrite)
    notebook.cell.look()
    if names:
        ids = [
            id for name in names for id in sessions_of_job(notebook.store, name) or [notebook.session_called(name).id]
        ]
        return exchange.export(notebook.store, path, ids, overwrite)
    page = notebook.cell.below()
    stale = page.stale()
    outdated = {answer.entry.id for answer in stale if answer.entry}
    entries = [entry for entry in page.used.values() if entry.id not in outdated]
    # A session that the page has no answer in may hold only what has been deleted from it.
    is_pageless = notebook.name not in page.notebook.tips
    names = sorted({*(entry.session for entry in entries), *([notebook.name] if is_pageless else [])})
    rows = notebook.store.derived(RowsAskedFor).session_ids() if path.suffix.lower() == ".html" else []
    if not names and not rows:
        raise UsageError("No cell on the page has an answer that is up to date. Run the cells, or name a session.")
    sessions = [notebook.session_called(name) for name in names]
    session_ids = [*(session.id for session in sessions if len(session) or not rows), *rows]
    if stale:
        say(notebook, sentence(f"Left out, as out of date: {notices.labels_of(stale)}"))
    if path.suffix.lower() != ".duckdb":
        return exchange.export(notebook.store, path, session_ids, overwrite)
    cells, pulls = (page.notebook, entries), list(pulls_of(notebook, entries))
    return exchange.export(notebook.store, path, session_ids, overwrite, cells, pulls)


def export_report(notebook: Notebook, path: Path, names: list[str], overwrite: bool) -> Any:
    is_this_one = path.resolve() == (notebook.folder / (notebook.settings.location.name or "")).resolve()
    if is_this_one or any(cell.text.sessions for cell in cells_saved_at(path)):
        raise UsageError(f"{path.name} is a notebook with agent cells, and not a report. Choose another name.")
    ends = [read_point(notebook, name) for name in names] or [read_point(notebook, None)]
    if notices := notebook.take_notices():
        say(notebook, "\n".join(notices))
    return exchange.export_report(notebook.store, path, ends, overwrite, agent_at(notebook, ends[0]))


def recordings_of(notebook: Notebook) -> set[Path]:
    """Return the files that the page replays."""
    page = notebook.cell.page
    lines = (line for cell in page.cells for line in REPLAY.findall(cell.source))
    found = {path_in(notebook, line.strip().strip("'\"")).resolve() for line in lines}
    return found if page.is_whole and not notebook.cell.above.recording else found | notebook.recordings


def pulls_of(notebook: Notebook, entries: list[Entry]) -> Iterator[Pull]:
    """Yield all that this kernel has pulled, as it stood after each cell that had it."""
    from agentnb.sandbox.recorded import recorded

    history: Any = notebook.shell.history_manager
    names: set[str] = set()
    for line in PULL.findall("\n".join(history.input_hist_raw)):
        with suppress(AgentnbError):
            names.update(words[0] for words in Arguments(line, "", COMMANDS["pull"].options).groups())
    ends = {
        sandbox_progress(notebook.store.read(entry.end)).snapshot: entry.end for entry in reversed(entries) if names
    }
    for snapshot, end in ends.items():
        for name in sorted(names) if snapshot else ():
            with suppress(SandboxError):  # it was not there yet
                yield recorded(str(snapshot), name, pull(notebook.store, end, name, agent_from(notebook, {})))


@command("in and out", "replay PATH")
def replay(notebook: Notebook, arguments: Arguments) -> None:
    """Make the cells that follow replay from an export, with no key and no sandbox. `replay off` ends that."""
    from agentnb.sandbox.recorded import RecordedSandbox

    typed, settings = whole_path(arguments), notebook.settings
    call, path = notebook.call(verb="replay"), path_in(notebook, typed)
    if typed != "off" and path.suffix.lower() != ".duckdb":
        raise UsageError(f"A recording is a .duckdb file that %agent export wrote, not {path.name}.")
    bundle = None if typed == "off" else Importer(notebook.store).take_log(path)
    recording, cells = lessons.take_in(memo_of(notebook.store), bundle, path) if bundle else (None, 0)
    if isinstance(settings.sandbox, RecordedSandbox):
        settings.sandbox = settings.sandbox.setting
    notebook.cell.switch(call._replace(target=recording))
    if not bundle:
        say(notebook, "Cells now run live, in this notebook's own session.")
        return
    notebook.recordings.add(path.resolve())
    if bundle.pulls and (real := agent_from(notebook, {}).sandbox_recipe):
        settings.sandbox = RecordedSandbox(real, bundle.pulls, settings.sandbox)
    say(notebook, f"Replaying {plural(cells, 'cell')} from {typed}.")
