"""What the harness needs from a sandbox: provision, execute, snapshot."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict, runtime_checkable

from agentnb.charts.chart import Chart
from agentnb.errors import UsageError
from agentnb.support.blobs import Blobs
from agentnb.support.lock_safe import Reader, open_files

Language = Literal["python", "bash"]


class Share(TypedDict):
    """A variable or a path that the user gave to a run, as the log records it."""

    kind: Literal["variable", "path"]
    name: str
    summary: str
    fingerprint: str | None
    parcel: str  # the digest of a `ShareManifest`


class Image(TypedDict):
    media_type: str
    data: str  # base64


class Table(TypedDict):
    """The corner of a table, as text, for the user to look at."""

    columns: list[str]
    rows: list[list[str]]
    shape: list[int]  # of the whole table
    caption: NotRequired[str]


@dataclass(frozen=True)
class Execution:
    """What one call did. `error` is a traceback, an exit status, a limit that was reached or the sandbox's death."""

    output: str = ""
    error: str | None = None
    images: list[Image] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    digest: str
    lost: dict[str, str] = field(default_factory=dict)  # what it could not keep: name -> reason
    unchecked: dict[str, str] = field(default_factory=dict)  # what it may lack, which only a restore needs to tell
    blobs: Collection[str] | None = None  # the digests of all that it needs, so that `gc` keeps exactly those


@dataclass(frozen=True)
class PulledFile:
    name: str
    data: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
        """Write it, by default under its own name. A different file that is already there is kept."""
        target = Path(path or self.name)
        try:
            if self.check_target(target, overwrite):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb" if overwrite else "xb") as file:
                    file.write(self.data)
        except OSError as error:
            raise UsageError(f"Cannot write {target}: {error.strerror}.") from None
        return target

    def check_target(self, target: Path, overwrite: bool) -> bool:
        """Tell whether `save` has anything to write there. Raises `UsageError` if it would refuse."""
        if os.path.isdir(target):
            raise UsageError(f"{target} is a folder. Give a file's name.")
        if not os.path.isfile(target):
            return True
        if (status := target.stat()).st_size == len(self.data):
            with Reader() as reader:
                if reader.call(Path.read_bytes, target) == self.data:
                    return False
        if not overwrite:
            raise UsageError(
                f"{target} already exists, and differs. Give another name. To replace it: --force, or overwrite=True."
            )
        if (status.st_dev, status.st_ino) in open_files():
            raise UsageError(f"{target} is open in this kernel. Close it, or give another name.")
        return True

    def _repr_png_(self) -> bytes | None:
        return self.data if self.data.startswith(b"\x89PNG") else None


class Pull(NamedTuple):
    """What `pull` gave, in the form in which a sandbox sends it."""

    snapshot: str
    name: str
    parts: list[bytes]


class Box(Protocol):
    """One running sandbox. Its methods are called one at a time, from any thread.

    A `KeyboardInterrupt` in any of them ends the box and its processes before it travels on.
    """

    @property
    def confinement(self) -> str:
        """The name of what confines it, or "unconfined"."""

    @property
    def alive(self) -> bool: ...

    @property
    def unrestored(self) -> dict[str, str]:
        """What the snapshot it started from could not bring back: name -> reason."""

    def receive(self, shares: Sequence[Share]) -> dict[str, str] | None:
        """Take copies of variables and paths. Raises `SandboxError`, naming one that it cannot take.

        If it had to restart to take them, it returns what that lost: name -> reason.
        """

    def execute(self, language: Language, source: str) -> Execution:
        """Run code. Whatever the code does, killing the box included, comes back as an `Execution`."""

    def snapshot(self) -> Snapshot:
        """Store the variables and the workspace. Raises `SandboxError` if the box dies or is past a limit."""

    def pull(self, name: str) -> Any:
        """Return a variable as plain data, or else a `PulledFile`.

        Raises `SandboxError` with the reason if it is neither.
        """

    def close(self) -> None: ...


@runtime_checkable
class GrantedBox(Protocol):
    """What a box has besides, if it can be given repositories and hosts."""

    def online(
        self, session_id: str, on_use: Callable[[dict[str, Any]], None]
    ) -> AbstractContextManager[dict[str, str]]:
        """Let the grants hold inside the block.

        Clones what is missing, and gives what it could not: address -> reason.
        """


@runtime_checkable
class IncrementalBox(Protocol):
    """What a box has besides, if a snapshot of it relies on blobs that it stored earlier."""

    def check_stored(self, has: Callable[[str], bool]) -> None:
        """Make sure that the next snapshot stores again whatever a `gc` has deleted while the box was idle."""


@runtime_checkable
class Sandbox(Protocol):
    """A recipe for boxes. Making one starts nothing."""

    @property
    def isolated(self) -> bool:
        """Whether its code can reach nothing outside, so that a call cut short by a crash may run again."""

    def provision(self, blobs: Blobs, snapshot: str | None) -> Box:
        """Start a box in the state of `snapshot`, or an empty one. Raises `SandboxError`."""
