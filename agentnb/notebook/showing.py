"""Putting things in a cell's output."""

import secrets

from IPython.display import display

from agentnb.notebook.notebook import Notebook
from agentnb.replay.running_cell import Played
from agentnb.views.html import Bundle
from agentnb.views.text import readable


def say(notebook: Notebook, text: str) -> None:
    """Show a command's short reply."""
    lines = [*notebook.take_notices(), text]
    display({"text/plain": readable("\n".join(lines))}, raw=True)


def say_played(notebook: Notebook, text: str, played: Played) -> None:
    """Show the reply of a command that writes, with the cell that it continues from."""
    lines = [f"{text} (replayed)" if played.replayed else text, notebook.cell.place]
    say(notebook, "\n".join(filter(None, lines)))


def is_interactive(notebook: Notebook) -> bool:
    """Whether someone may be watching a front end that redraws: not a terminal, a batch run or `%%capture`."""
    return hasattr(notebook.shell.display_pub, "pub_socket") and not notebook.is_under_a_runner


class Output:
    """One output of a cell. Showing something again replaces it."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(16)
        self._shown = False
        self.css_class = f"anb-{self._id[:12]}"  # on its view, so that a widget can find that in any front end

    def show(self, view: Bundle) -> None:
        display(view, raw=True, display_id=self._id, update=self._shown)
        self._shown = True

    def clear(self) -> None:
        if self._shown:
            self.show({"text/plain": ""})
