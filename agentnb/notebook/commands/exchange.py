"""Commands that bring runs in and send them out."""

from pathlib import Path

from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook


def path_in(notebook: Notebook, typed: str) -> Path:
    return notebook.folder / Path(typed).expanduser()


def whole_path(notebook: Notebook, arguments: Arguments) -> Path:
    """All the words, so that a path with spaces needs no quotes."""
    if not (words := arguments.words()):
        raise arguments.mistake("Give a path.")
    return path_in(notebook, " ".join(words))


@command("in and out", "import PATH")
def import_(notebook: Notebook, arguments: Arguments) -> object:
    """Bring in Claude Code transcripts, lists of messages or an export: a file, or a folder of them."""
    return notebook.log.import_(whole_path(notebook, arguments))
