"""What the harness needs from a sandbox: provision, execute, snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable

from agentnb.blobs import Blobs

Language = Literal["python", "bash"]


class Share(TypedDict):
    """A variable or a path that the user gave to a run, as the log records it."""

    kind: Literal["variable", "path"]
    name: str
    summary: str
    fingerprint: str | None
    parcel: str  # the digest of a `Parcel`


class Image(TypedDict):
    media_type: str
    data: str  # base64


class Table(TypedDict):
    """The corner of a table, as text, for the user to look at."""

    columns: list[str]
    rows: list[list[str]]
    shape: list[int]  # of the whole table


@dataclass(frozen=True)
class Execution:
    """What one call did. `error` is a traceback, an exit status, a limit that was reached or the sandbox's death."""

    output: str = ""
    error: str | None = None
    images: list[Image] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    digest: str
    lost: dict[str, str] = field(default_factory=dict)  # what it could not keep: name -> reason


@dataclass(frozen=True)
class PulledFile:
    name: str
    data: bytes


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

    def receive(self, shares: Sequence[Share]) -> None:
        """Take copies of variables and paths. Raises `SandboxError`, naming one that it cannot take."""

    def execute(self, language: Language, source: str) -> Execution:
        """Run code. Whatever the code does, killing the box included, comes back as an `Execution`."""

    def snapshot(self) -> Snapshot:
        """Store the variables and the workspace. Raises `SandboxError` if the box dies or is past a limit."""

    def pull(self, name: str) -> Any:
        """A variable as plain data, or else a `PulledFile`. Raises `SandboxError` with the reason if it is neither."""

    def close(self) -> None: ...


@runtime_checkable
class Sandbox(Protocol):
    """A recipe for boxes. Making one starts nothing."""

    @property
    def isolated(self) -> bool:
        """Whether its code can reach nothing outside, so that a call cut short by a crash may run again."""

    def provision(self, blobs: Blobs, snapshot: str | None) -> Box:
        """Start a box in the state of `snapshot`, or an empty one. Raises `SandboxError`."""
