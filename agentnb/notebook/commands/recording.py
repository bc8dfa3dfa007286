"""The command that records a cell of the user's own Python."""

import functools

from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say


@command("in and out", "record NAME", "live")
def record(notebook: Notebook, arguments: Arguments) -> None:
    """Record the requests that the rest of this cell makes through the anthropic or openai SDK, or replay them."""
    from agentnb.api.recording import Recording

    name = arguments.word(needed="a name for the recording")
    if arguments.words():
        raise arguments.mistake("Give one name.")
    recording = Recording(notebook.store, name, not arguments.options.get("live"), functools.partial(say, notebook))
    events = notebook.shell.events

    def stop() -> None:
        events.unregister("post_execute", stop)
        recording.__exit__()

    # The cell stays IPython's to run, so that `await`, tracebacks and its last value are as ever.
    recording.__enter__()
    events.register("post_execute", stop)
