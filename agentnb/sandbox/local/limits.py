"""How much a box may use, and what it is told when it passes a limit."""

import os
from dataclasses import dataclass, fields

from agentnb.errors import UsageError
from agentnb.support.words import size


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How much a box may use. Times are in seconds and sizes in bytes."""

    timeout: float = 600  # for one call
    transfer_timeout: float = 600  # for one snapshot, restore, share or pull
    max_memory: int | None = None  # of all its processes together; None is three quarters of the machine's
    max_processes: int = 512
    max_output: int = 10 * 10**6  # of one call
    max_workspace: int = 10 * 10**9  # temporary files included
    max_variable: int = 2 * 10**9  # the largest that a snapshot keeps or `pull` brings out
    hash_seed: int = 0  # fixed, so that a restored box hashes and orders text as the first one did

    def __post_init__(self) -> None:
        for limit in fields(Limits):
            value = getattr(self, limit.name)
            if value is not limit.default and not (isinstance(value, int | float) and 0 < value < float("inf")):
                raise UsageError(f"{limit.name} must be a positive number, not {value!r}.")

    @property
    def memory(self) -> int:
        return self.max_memory or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4

    def passed(self, limit: str) -> str:
        """Say why a box that passed the limit of this name was stopped."""
        what = {
            "timeout": f"the call passed the time limit of {self.timeout:g} s",
            "transfer_timeout": f"moving its data passed the time limit of {self.transfer_timeout:g} s",
            "max_memory": f"it passed the memory limit of {size(self.memory)}",
            "max_processes": f"it passed the limit of {self.max_processes} processes",
            "max_workspace": f"its files passed the workspace limit of {size(self.max_workspace)}",
        }[limit]
        return f"The sandbox was stopped: {what}. LocalSandbox({limit}=…) sets this limit."
