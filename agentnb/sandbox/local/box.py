"""One running local sandbox. The worker does all the file handling, so the kernel never follows a link that it made."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from agentnb.charts.chart import Chart, chart_of, with_summaries
from agentnb.errors import LogError, SandboxError
from agentnb.sandbox.grants import Git, Grant
from agentnb.sandbox.local.launcher import launch
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.local.replies import MAX_NAMES, Checked, Executed, Loaded, Pulled, Reply, Saved, without_surrogates
from agentnb.sandbox.local.snapshots import Entry, State
from agentnb.sandbox.protocol import Execution, Language, Share, Snapshot, Table
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sandbox.worker.wire import TEMPORARY, Message
from agentnb.support.blobs import Blobs
from agentnb.support.paths import leads_outside
from agentnb.vault.client import OnUse

NOT_IN_FORMAT_1 = {"temporary files and libraries' settings": "the agentnb that took the snapshot did not keep them"}
MOVED = {"the old absolute paths of the workspace and $TMPDIR": "both have moved, but paths in variables follow them"}


class LocalBox:
    def __init__(
        self, confinement: str, limits: Limits, blobs: Blobs, snapshot: str | None, grants: Sequence[Grant]
    ) -> None:
        self.confinement = confinement
        self._limits = limits
        self._blobs = blobs
        self._grants = grants
        self._to_clone = [grant for grant in grants if isinstance(grant, Git)]
        self._own_chunks: set[str] = set()  # the only blobs that the worker may read, or name in a snapshot
        self._allowance = 0
        self._latest = snapshot
        try:
            self._start(State.load(blobs, snapshot) if snapshot else State())
        except LogError as error:
            raise SandboxError(f"The sandbox's snapshot cannot be restored. {error}") from error

    @property
    def alive(self) -> bool:
        return self._process.alive

    def close(self) -> None:
        self._process.close()

    @contextmanager
    def online(self, session_id: str, on_use: OnUse) -> Iterator[dict[str, str]]:
        if not (proxy_link := self._process.proxy_link):
            yield {}
            return
        with proxy_link.open(session_id, self._limits.timeout * (1 + len(self._to_clone)), on_use):
            clones = {git: self.execute("bash", git.clone_command()) for git in self._to_clone}
            self._to_clone = [git for git, clone in clones.items() if clone.error]
            yield {git.remote: f"{clones[git].output[-500:]} {clones[git].error}".strip() for git in self._to_clone}

    def execute(self, language: Language, source: str) -> Execution:
        with self._process.closed_on_error():
            try:
                done = self._process.ask({"do": language, "source": source}, Executed, limit="timeout")
            except SandboxError as error:
                return Execution(self._process.channel.output.take(), str(error))
            output = self._process.channel.output.take()
            self._look_for_own_path(f"{output}{done.error}".encode())
            charts = [
                chart_of(sent.kind, sent.spec) if sent.spec else Chart(kind=sent.kind, refusal=sent.refusal)
                for sent in done.charts
            ]
            return Execution(
                with_summaries(output, charts),
                done.error,
                [{"media_type": "image/png", "data": image} for image in done.images],
                [cast(Table, table.model_dump(exclude_none=True)) for table in done.tables],
                charts,
            )

    def receive(self, shares: Sequence[Share]) -> dict[str, str]:
        try:
            manifests = [(share, ShareManifest.load(self._blobs, share["parcel"])) for share in shares]
            originals = [os.path.realpath(path) for _, manifest in manifests for path in manifest.in_place.values()]
            entries = [(share["name"], entries_of(share, manifest)) for share, manifest in manifests]
            lost = self._make_room(originals, [entry for _, own in entries for entry in own])
            for name, own in entries:
                if failed := self._load("receive", own):
                    raise SandboxError(f"The sandbox cannot take {name}: {next(iter(failed.values()))}")
            return lost
        except KeyboardInterrupt:
            self.close()
            raise

    def snapshot(self) -> Snapshot:
        with self._process.closed_on_error():
            state, unchecked = self._save()
            self._latest = replace(state, lost=state.lost | unchecked).store(self._blobs)
            return Snapshot(self._latest, state.lost, unchecked)

    def check_stored(self, has: Callable[[str], bool]) -> None:
        if not all(map(has, self._own_chunks)):
            self._process.ask({"do": "forget_stored"}, Reply)

    def pull(self, name: str) -> Any:
        try:
            from agentnb.sandbox.local.pulling import decode  # needs pandas

            return decode(name, self._process.ask({"do": "pull", "name": name}, Pulled))
        except KeyboardInterrupt:
            self.close()
            raise

    def _start(self, state: State) -> None:
        self.unrestored = state.lost | (NOT_IN_FORMAT_1 if state.format == 1 else {})
        self._has_exposed_path, self._background = False, dict[str, str]()
        self._in_place = {path: now for path in state.in_place if (now := stamp(path))}
        for entry in state.entries:
            if entry.target in state.in_place and state.in_place[entry.target] != self._in_place.get(entry.target):
                fate = "has changed" if entry.target in self._in_place else "is gone"
                self.unrestored[entry.names[0]] = f"it was read in place, and the original {fate}"
        self.confinement, self._process = launch(self.confinement, self._limits, self._in_place, self._grants)
        try:
            self.unrestored |= self._load("restore", state.entries, cells=state.cells) if state.entries else {}
            self._process.channel.output.take()  # what imports printed is no part of the next call
            if self.confinement == "landlock":
                set_times(self._process.folder, state.entries)
        except SandboxError as error:
            # A value that kills whatever loads it must not cost the session its files, or every later call.
            files = [entry for entry in state.entries if entry.kind not in ("variables", "interpreter")]
            if len(files) == len(state.entries):
                raise
            names = [name for entry in state.entries if entry.kind == "variables" for name in entry.names]
            lost = dict.fromkeys(names, f"restoring the variables failed. {error}")
            self._start(replace(state, entries=files, lost=state.lost | lost))

    def _make_room(self, paths: list[str], entries: list[Entry]) -> dict[str, str]:
        """Move to a new process if this one cannot take a share, and return what that lost.

        No confinement can be loosened, so as to read `paths`. And a connection goes on reading a file that `entries`
        replace: DuckDB even gives each new one the old database.
        """
        stamps = {}
        for path in paths:
            if not (now := stamp(path)):
                raise SandboxError(f"The sandbox cannot take {path}: it is no longer a file.")
            stamps[path] = now
        if stamps.items() <= self._in_place.items() and not self._has_open(entries):
            return {}
        earlier, (state, unchecked) = self.unrestored, self._save()
        self.close()
        self._start(replace(state, lost=state.lost | unchecked, in_place=state.in_place | stamps))
        lost, self.unrestored = self.unrestored, earlier | self.unrestored
        return lost

    def _has_open(self, entries: list[Entry]) -> bool:
        names = {entry.names[0]: entry.kind for entry in entries if entry.kind != "variables"}
        with self._process.closed_on_error():
            return bool(names) and self._process.ask({"do": "has_open", "names": names}, Checked).is_open

    def _load(self, action: str, entries: list[Entry], **more: Any) -> dict[str, str]:
        with self._process.closed_on_error():
            self._own_chunks.update(*(entry.chunks() for entry in entries))
            request = {"do": action, "entries": [entry.model_dump() for entry in entries], **more}
            return self._process.ask(request, Loaded, helper=self._give_chunk).failed

    def _save(self) -> tuple[State, dict[str, str]]:
        """Return the box's state, and what it may lack besides what it names as lost."""
        with self._process.closed_on_error():
            if self._latest and not is_stored(self._blobs, self._latest):
                self._process.ask({"do": "forget_stored"}, Reply)
            self._allowance = self._limits.max_workspace + 2 * self._limits.memory
            saved = self._process.ask({"do": "snapshot"}, Saved, helper=self._take_chunk)
            if saved.workspace_full:
                raise SandboxError(self._limits.passed("max_workspace"))
            chunks = {digest for entry in saved.entries for digest in entry.chunks()}
            if not chunks <= self._own_chunks:
                raise SandboxError("The sandbox was stopped: it sent a garbled snapshot.")
            self._own_chunks = chunks
            if saved.had_children or self._background:
                names = (without_surrogates(name) for name in self._process.background_processes()[:MAX_NAMES])
                self._background = {f"the process {name}": "a running process cannot be kept" for name in names}
            state = State(saved.entries, saved.lost | self._background, self._in_place, saved.cells)
            return state, saved.unchecked | (MOVED if self._has_exposed_path else {})

    def _look_for_own_path(self, data: bytes | memoryview) -> None:
        """Note whether `data` holds the path of a folder that moves.

        Variables follow it, but not what was printed or written.
        """
        if self._process.moving_folder and not self._has_exposed_path:
            self._has_exposed_path = self._process.folder.name.encode() in bytes(data)

    def _give_chunk(self, message: Message, _: memoryview) -> tuple[Message, bytes]:
        digest = message.get("get")
        if not isinstance(digest, str) or digest not in self._own_chunks:
            raise ValueError("a request for a blob that is not this box's")
        return {}, self._blobs.get(digest)

    def _take_chunk(self, message: Message, data: memoryview) -> tuple[Message, bytes]:
        self._allowance -= max(len(data), 4096)
        if "put" not in message or self._allowance < 0:
            raise ValueError("more than the box can hold")
        self._look_for_own_path(data)
        self._own_chunks.add(digest := self._blobs.put(data))
        return {"digest": digest}, b""


def is_stored(blobs: Blobs, digest: str) -> bool:
    try:
        return bool(blobs.get(digest))
    except LogError:
        return False


def set_times(folder: Path, entries: list[Entry]) -> None:
    """Give restored files their times, which Landlock keeps the worker from doing. No link is followed."""
    times = {(entry.is_temporary, entry.names[0]): entry.modified_ns for entry in entries if entry.modified_ns}
    for root, prefix in [(folder / "workspace", ""), (folder / "scratch", TEMPORARY)] if times else ():
        with suppress(OSError, OverflowError, RecursionError):
            for path, folders, files, descriptor in os.fwalk(root):
                for name in folders + files:
                    if time := times.get((bool(prefix), prefix + os.path.relpath(f"{path}/{name}", root))):
                        os.utime(name, ns=(time, time), dir_fd=descriptor, follow_symlinks=False)


def entries_of(share: Share, manifest: ShareManifest) -> list[Entry]:
    for path in [manifest.folder, *manifest.files, *manifest.in_place]:
        if leads_outside(path):
            raise SandboxError(f"The sandbox cannot take {share['name']}: {path} would lie outside its workspace.")
    entries = [Entry(kind="folder", names=[manifest.folder])] if manifest.folder else []
    for name, chunks in manifest.files.items():
        entries.append(Entry(kind="file", names=[name], runs=[chunks], is_shared=True))
    for name, original in manifest.in_place.items():
        entries.append(Entry(kind="link", names=[name], target=os.path.realpath(original), is_shared=True))
    if manifest.pickle:
        entries.append(Entry(kind="variables", names=[share["name"]], runs=[manifest.pickle, *manifest.buffers]))
    return entries


def stamp(path: str) -> str | None:
    """Return what tells one version of a file from the next.

    None unless it is a plain file, with no link on the way.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    plain = stat.S_ISREG(status.st_mode) and os.path.realpath(path) == path
    return f"{status.st_size} {status.st_mtime_ns}" if plain else None
