"""The default sandbox: a confined process on this machine. Importing this starts nothing, on any platform."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from agentnb.errors import SandboxError, UsageError
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.protocol import Box
from agentnb.support.blobs import Blobs

if TYPE_CHECKING:
    from agentnb.sandbox.grants import Grant

Confinement = Literal["auto", "bubblewrap", "landlock", "seatbelt", "unconfined"]


@dataclass(frozen=True)
class LocalSandbox(Limits):
    """Runs code on this machine, under the first confinement that passes its self-test. It takes `Limits`' keywords."""

    confinement: Confinement = "auto"
    grants: tuple["Grant", ...] = ()  # an agent adds its `resources` here

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.confinement not in get_args(Confinement):
            choices = ", ".join(get_args(Confinement))
            raise UsageError(f"There is no confinement called {self.confinement!r}. Choose one of: {choices}.")

    @property
    def isolated(self) -> bool:
        return self.confinement != "unconfined" and not self.grants

    def provision(self, blobs: Blobs, snapshot: str | None = None) -> Box:
        if sys.platform == "win32":
            raise SandboxError(
                "The sandbox does not run on Windows itself. Run Jupyter inside WSL 2 (`wsl --install`), "
                "or give the agent sandbox=False."
            )
        from agentnb.sandbox.local.box import LocalBox  # needs POSIX, and a run with no code call never pays for it

        return LocalBox(self.confinement, self, blobs, snapshot, self.grants)
