"""The table of `%agent` commands, from which dispatch, help and completion all work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from agentnb.notebook.arguments import Arguments
from agentnb.notebook.notebook import Notebook

# What a handler returns is the magic's value. A `Run` is returned only to an assignment, as its view is already shown.
Handler = Callable[[Notebook, Arguments], Any]
PURPOSES = ("run", "sessions", "context", "look", "in and out")


@dataclass(frozen=True)
class Subcommand:
    purpose: str
    usage: str
    options: Sequence[str]
    handle: Handler

    @property
    def help(self) -> str:
        return (self.handle.__doc__ or "").splitlines()[0]


COMMANDS: dict[str, Subcommand] = {}


def command(purpose: str, usage: str, *options: str) -> Callable[[Handler], Handler]:
    """Register a command. `usage` starts with its name. The handler's docstring is its help."""

    def register(handle: Handler) -> Handler:
        COMMANDS[usage.split()[0]] = Subcommand(purpose, usage, options, handle)
        return handle

    return register
