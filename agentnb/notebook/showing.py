"""A command's short reply."""

from IPython.display import display

from agentnb.notebook.notebook import Notebook
from agentnb.redaction import redact


def say(notebook: Notebook, text: str, replayed: bool = False) -> None:
    lines = [*notebook.take_remarks(), f"{text} (replayed)" if replayed else text]
    display({"text/plain": redact("\n".join(lines))}, raw=True)
