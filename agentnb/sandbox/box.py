"""One running local sandbox. The worker does all the file handling, so the kernel never follows a link that it made."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from agentnb.blobs import Blobs
from agentnb.errors import LogError, SandboxError
from agentnb.sandbox.grants import Git, Grant
from agentnb.sandbox.launcher import launch
from agentnb.sandbox.limits import Limits
from agentnb.sandbox.parcel import Parcel
from agentnb.sandbox.protocol import Execution, Language, Share, Snapshot
from agentnb.sandbox.replies import Executed, Loaded, Pulled, Saved
from agentnb.sandbox.snapshots import Entry, State
from agentnb.sandbox.worker.wire import Message
from agentnb.vault.client import OnUse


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
        if not (uplink := self._process.uplink):
            yield {}
            return
        with uplink.open(session_id, self._limits.timeout * (1 + len(self._to_clone)), on_use):
            clones = {git: self.execute("bash", git.clone_command()) for git in self._to_clone}
            self._to_clone = [git for git, clone in clones.items() if clone.error]
            yield {git.remote: f"{clones[git].output[-500:]} {clones[git].error}".strip() for git in self._to_clone}

    def execute(self, language: Language, source: str) -> Execution:
        with self._process.closed_on_error():
            try:
                done = self._process.ask({"do": language, "source": source}, Executed, limit="timeout")
            except SandboxError as error:
                return Execution(self._process.channel.output.take(), str(error))
            return Execution(
                self._process.channel.output.take(),
                done.error,
                [{"media_type": "image/png", "data": image} for image in done.images],
                [{"columns": table.columns, "rows": table.rows, "shape": table.shape} for table in done.tables],
            )

    def receive(self, shares: Sequence[Share]) -> None:
        try:
            parcels = [(share, Parcel.load(self._blobs, share["parcel"])) for share in shares]
            self._allow_reading([os.path.realpath(path) for _, parcel in parcels for path in parcel.in_place.values()])
            for share, parcel in parcels:
                if failed := self._load("receive", entries_of(share, parcel)):
                    raise SandboxError(f"The sandbox cannot take {share['name']}: {next(iter(failed.values()))}")
        except KeyboardInterrupt:
            self.close()
            raise

    def snapshot(self) -> Snapshot:
        with self._process.closed_on_error():
            state = self._save()
            return Snapshot(state.store(self._blobs), state.lost)

    def pull(self, name: str) -> Any:
        try:
            from agentnb.sandbox.pulling import decode  # needs pandas

            return decode(name, self._process.ask({"do": "pull", "name": name}, Pulled))
        except KeyboardInterrupt:
            self.close()
            raise

    def _start(self, state: State) -> None:
        self.unrestored = dict(state.lost)
        self._in_place = {path: now for path in state.in_place if (now := stamp(path))}
        for entry in state.entries:
            if entry.target in state.in_place and state.in_place[entry.target] != self._in_place.get(entry.target):
                fate = "has changed" if entry.target in self._in_place else "is gone"
                self.unrestored[entry.names[0]] = f"it was read in place, and the original {fate}"
        self.confinement, self._process = launch(self.confinement, self._limits, self._in_place, self._grants)
        try:
            self.unrestored |= self._load("restore", state.entries) if state.entries else {}
        except SandboxError as error:
            # A value that kills whatever loads it must not cost the session its files, or every later call.
            files = [entry for entry in state.entries if entry.kind not in ("variables", "interpreter")]
            if len(files) == len(state.entries):
                raise
            names = [name for entry in state.entries if entry.kind == "variables" for name in entry.names]
            lost = dict.fromkeys(names, f"restoring the variables failed. {error}")
            self._start(State(files, state.lost | lost, state.in_place))

    def _allow_reading(self, paths: list[str]) -> None:
        """No confinement can be loosened once it holds, so the box moves to a new one that also reads `paths`."""
        stamps = {}
        for path in paths:
            if not (now := stamp(path)):
                raise SandboxError(f"The sandbox cannot take {path}: it is no longer a file.")
            stamps[path] = now
        if not stamps.items() <= self._in_place.items():
            earlier, state = self.unrestored, self._save()
            self.close()
            self._start(State(state.entries, earlier | state.lost, state.in_place | stamps))

    def _load(self, action: str, entries: list[Entry]) -> dict[str, str]:
        with self._process.closed_on_error():
            self._own_chunks.update(*(entry.chunks() for entry in entries))
            request = {"do": action, "entries": [entry.model_dump() for entry in entries]}
            return self._process.ask(request, Loaded, helper=self._give_chunk).failed

    def _save(self) -> State:
        with self._process.closed_on_error():
            self._allowance = self._limits.max_workspace + 2 * self._limits.memory
            saved = self._process.ask({"do": "snapshot"}, Saved, helper=self._take_chunk)
            if saved.workspace_full:
                raise SandboxError(self._limits.passed("max_workspace"))
            if not all(entry.names and self._own_chunks.issuperset(entry.chunks()) for entry in saved.entries):
                raise SandboxError("The sandbox was stopped: it sent a garbled snapshot.")
            return State(saved.entries, saved.lost, self._in_place)

    def _give_chunk(self, message: Message, _: memoryview) -> tuple[Message, bytes]:
        digest = message.get("get")
        if not isinstance(digest, str) or digest not in self._own_chunks:
            raise ValueError("a request for a blob that is not this box's")
        return {}, self._blobs.get(digest)

    def _take_chunk(self, message: Message, data: memoryview) -> tuple[Message, bytes]:
        self._allowance -= max(len(data), 4096)
        if "put" not in message or self._allowance < 0:
            raise ValueError("more than the box can hold")
        self._own_chunks.add(digest := self._blobs.put(data))
        return {"digest": digest}, b""


def entries_of(share: Share, parcel: Parcel) -> list[Entry]:
    for path in map(PurePosixPath, [parcel.folder, *parcel.files, *parcel.in_place]):
        if path.is_absolute() or ".." in path.parts:
            raise SandboxError(f"The sandbox cannot take {share['name']}: {path} would lie outside its workspace.")
    entries = [Entry(kind="folder", names=[parcel.folder])] if parcel.folder else []
    for name, chunks in parcel.files.items():
        entries.append(Entry(kind="file", names=[name], runs=[chunks], is_shared=True))
    for name, original in parcel.in_place.items():
        entries.append(Entry(kind="link", names=[name], target=os.path.realpath(original), is_shared=True))
    if parcel.pickle:
        entries.append(Entry(kind="variables", names=[share["name"]], runs=[parcel.pickle, *parcel.buffers]))
    return entries


def stamp(path: str) -> str | None:
    """What tells one version of a file from the next. None unless it is a plain file, with no link on the way."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    plain = stat.S_ISREG(status.st_mode) and os.path.realpath(path) == path
    return f"{status.st_size} {status.st_mtime_ns}" if plain else None
