"""Importing and exporting sessions."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb.api.session import Session, sandbox_for
from agentnb.errors import UsageError
from agentnb.formats.bundle import gather
from agentnb.formats.importer import Importer, files_in, is_log_of
from agentnb.formats.readers.json_files import Refused
from agentnb.formats.readers.registry import KNOWN, Unrecognised
from agentnb.formats.writers import writer_for
from agentnb.harness.agent import Agent
from agentnb.replay import lessons
from agentnb.replay.memo import Notebook, memo_of
from agentnb.replay.records import Entry
from agentnb.sandbox.protocol import Pull
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.cycle_collector import collector_slowed
from agentnb.support.paths import written_aside
from agentnb.support.words import listed, plural, size

if TYPE_CHECKING:
    from pandas import DataFrame

    from agentnb.reproduction.report import Report

MAX_LISTED = 10


class Imported(list[Session]):
    """The sessions of what was imported, whether they are new or not. Sub-agents are their runs' `children`.

    added: how many events are new.
    skipped: what was passed over, with counts.
    lacking: what the source did not record, and so is null.
    failed: for a folder, why each file that was left out was.
    """

    def __init__(self, sessions: Iterable[Session], importer: Importer, failed: Sequence[str]) -> None:
        super().__init__(sessions)
        self.added, self.failed, self._scores = importer.added, list(failed), importer.scores
        self.skipped, self.lacking = dict(importer.notes.skipped), sorted(importer.notes.lacking)

    @property
    def scores(self) -> "DataFrame":
        """A row for each session that came with a verdict or a reward, as `nb.compare` takes them."""
        import pandas as pd

        rows = [row | {"session_id": session_id} for session_id, row in self._scores.items()]
        return pd.DataFrame(rows, columns=None if rows else ["agent", "task", "trial", "score", "session_id"])

    def __repr__(self) -> str:
        names = listed(self, MAX_LISTED, lambda session: session.name or session.id)
        lines = [f"Imported {plural(len(self), 'session')}, with {plural(self.added, 'new event')}: {names}."]
        if self._scores:
            lines.append(f"Scored: {len(self._scores):,}. The result's `scores` has them, for nb.compare.")
        if self.lacking:
            lines.append(f"The source lacks: {', '.join(self.lacking)}.")
        if self.skipped:
            counts = [f"{what} ({count:,})" for what, count in self.skipped.items()]
            lines.append(f"Skipped {sum(self.skipped.values()):,}: {listed(counts, MAX_LISTED)}.")
        if self.failed:
            lines += [f"Left out {plural(len(self.failed), 'file')}:", *self.failed[:MAX_LISTED]]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def progress_bar(files: Sequence[Path]) -> Iterable[Path]:
    from tqdm.auto import tqdm

    return tqdm(files, "Importing", unit=" files", delay=0.5, leave=False)


@collector_slowed()
def import_(store: Store, source: object) -> Imported:
    """Import a file, a folder, or an object in memory."""
    importer, failed = Importer(store), []
    if not isinstance(source, str | os.PathLike):
        importer.take_object(source)
    elif os.path.isdir(path := Path(source).expanduser()):
        failed = take_folder(importer, [file for file in files_in(path) if not is_log_of(store, file)])
    elif os.path.isfile(path):
        importer.take(path)
    else:
        raise Refused(Path(str(path)[:300]), "there is no such file or folder")
    importer.commit()
    if not importer.session_ids:
        raise UsageError("\n".join(failed[:MAX_LISTED])) if failed else Refused(path, f"it holds no runs. {KNOWN}")
    if failed:
        warnings.warn(f"Left out {plural(len(failed), 'file')}. {failed[0]}", stacklevel=4)
    sessions = (Session(store.location, session_id=session_id) for session_id in importer.session_ids)
    return Imported(sessions, importer, failed)


def take_folder(importer: Importer, files: Sequence[Path]) -> list[str]:
    """Import each file, and return why those that were refused were. Folders hold other JSON too, which is counted."""
    failed = []
    for file in progress_bar(files):
        try:
            importer.take(file)
        except Unrecognised:
            importer.notes.skipped["file without messages"] += 1
        except Refused as refusal:
            failed.append(str(refusal))
    return failed


@dataclass(frozen=True, repr=False)
class Exported:
    """What the file carries, to look over before passing it on."""

    path: Path
    sessions: list[str]  # the chosen ones, by name or id
    others: int  # sub-agents' sessions, and the parts of earlier ones that they build on
    events: int
    cells: int
    shared: Sequence[str]  # the variables and files of which it has copies
    snapshots: int
    pulls: Sequence[str]
    data_bytes: int
    left_out: Sequence[str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        others = f", and {plural(self.others, 'session')} of sub-agents or earlier branches" if self.others else ""
        data = [f"a copy of {name}" for name in self.shared] + [f"the pulled {name}" for name in self.pulls]
        if self.snapshots:
            data.append(f"{plural(self.snapshots, 'snapshot')} of the sandbox's variables and files")
        lines = [
            f"Exported to {self.path.name}: {listed(self.sessions, MAX_LISTED)}{others}.",
            f"It carries {plural(self.events, 'event')}, with every prompt, reply and tool result.",
            f"It carries {size(self.data_bytes)} of data: {', '.join(data)}." if data else "",
            f"It can replay {plural(self.cells, 'cell')}." if self.cells else "",
            f"Left out: {', '.join(self.left_out)}." if self.left_out else "",
        ]
        return "\n".join(filter(None, lines))


@collector_slowed()
def export(
    store: Store,
    path: str | os.PathLike[str],
    session_ids: Sequence[str],
    overwrite: bool = False,
    notebook: tuple[Notebook, Sequence[Entry]] | None = None,
    pulls: Sequence[Pull] = (),
) -> Exported:
    """Export these sessions, or all. With a notebook and its cells' entries, add what replaying those needs."""
    from agentnb.jobs import listing

    path = check_target(store, path, overwrite)
    with store.exclusive():
        chosen = list(dict.fromkeys(session_ids or (session_id for _, session_id in store.sessions.numbered())))
        if not chosen:
            raise UsageError("The log has no session to export.")
        points = [p for entry in (notebook[1] if notebook else ()) for p in (entry.begin, entry.end) if p.length]
        bundle = gather(store, chosen, points)
        bundle.chosen = chosen if session_ids else [id for id in chosen if not bundle.is_sub_agent(id)]
        notebooks = [notebook] if notebook else memo_of(store).answered()
        recordings = (lessons.recording_of(*answered, bundle) for answered in notebooks)
        bundle.recordings = [recording for recording in recordings if recording["entries"]]
        bundle.pulls = list(pulls)
        bundle.jobs, bundle.experiments = listing.jobs_in(store), listing.experiments_in(store)
    with written_aside(path) as draft:
        carried = writer_for(path).write(bundle, store.blobs, draft)
    names = [bundle.parts[session_id].name or session_id for session_id in bundle.chosen]
    return Exported(
        path, names, len(bundle.parts) - len(names), sum(len(p.events) for p in bundle.parts.values()), *carried
    )


def is_report(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".ipynb"


def export_report(
    store: Store, path: str | os.PathLike[str], ends: Sequence[Point], overwrite: bool, agent: Agent | None = None
) -> "Report":
    """Write one session, as far as its end, as a notebook that runs without agentnb."""
    from agentnb.reproduction.report import write_report

    if len(ends) != 1:
        raise UsageError("A report is of one session. Name it after the path.")
    with sandbox_for(ends[0], agent) as sandbox:
        return write_report(store, ends[0], sandbox, check_target(store, path, overwrite), overwrite)


def check_target(store: Store, given: str | os.PathLike[str], overwrite: bool) -> Path:
    path = Path(given).expanduser()
    if not is_report(path):
        writer_for(path)
    if is_log_of(store, path) or Path(f"{path}.wal").exists():
        raise UsageError(f"{path} is a log in use. Export to another file.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} already exists. To replace it: --force, or overwrite=True.")
    return path
