"""Commands that decide what the model sees."""

from collections.abc import Callable, Sequence

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.preview import preview
from agentnb.harness.wake import Options
from agentnb.notebook.arguments import Arguments, position
from agentnb.notebook.commands.registry import command
from agentnb.notebook.commands.running import finder, identity
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say_played
from agentnb.replay import commands
from agentnb.replay.running_cell import Played
from agentnb.views.context import holds
from agentnb.views.formatting import cost_of_edits

DONE = {"slice": "Sliced to", "drop": "Dropped", "restore": "Restored", "pin": "Pinned", "unpin": "Unpinned"}


@command("context", "slice RANGES", "session", "anyway")
def slice_(notebook: Notebook, arguments: Arguments) -> None:
    """Show the model only these positions, such as 0:4,20: and what comes later. A lone : brings all back."""
    select(notebook, arguments, "slice")


@command("context", "drop RANGES", "session", "anyway")
def drop(notebook: Notebook, arguments: Arguments) -> None:
    """Leave these positions out."""
    select(notebook, arguments, "drop")


@command("context", "restore RANGES", "session", "anyway")
def restore(notebook: Notebook, arguments: Arguments) -> None:
    """Bring these positions back, and leave the rest as it is, a summary too."""
    select(notebook, arguments, "restore")


@command("context", "pin RANGES", "session", "anyway")
def pin(notebook: Notebook, arguments: Arguments) -> None:
    """Keep these positions through slices, compaction and trimming."""
    select(notebook, arguments, "pin")


@command("context", "unpin RANGES", "session", "anyway")
def unpin(notebook: Notebook, arguments: Arguments) -> None:
    """Let later slices, compaction and trimming take these positions again."""
    select(notebook, arguments, "unpin")


@command("context", "edit POS TEXT", "session", "anyway")
def edit(notebook: Notebook, arguments: Arguments) -> None:
    """Show the model TEXT in place of a prompt, a tool's result, or the text of one of its replies."""
    at, text = arguments.word(position, "a position, from %agent context"), arguments.verbatim()
    apply(
        notebook,
        arguments,
        f"edit {at} {text}",
        f"Edited position {at}.",
        lambda events: edits.rewrite(events, at, text),
        commands.from_the_start(at),
    )


@command("context", "compact [FOCUS]", "session", "anyway", "model", "agent")
def compact(notebook: Notebook, arguments: Arguments) -> None:
    """Have the model summarise the history, and show it the summary instead."""
    focus, given = arguments.text(), arguments.options
    compacting = commands.compact(notebook.store, finder(notebook, given), Options(), focus, *identity(given))
    played = notebook.play(compacting, given)
    summary = notebook.store.read(played.entry.end, played.entry.first)[0].payload["text"]
    report(notebook, played, f"Compacted to this summary:\n\n{summary}\n")


@command("context", "undo [POS]", "session", "anyway")
def undo(notebook: Notebook, arguments: Arguments) -> None:
    """Take back the latest edit of the context, or the one at POS."""
    at = arguments.word(position)
    arguments.end()
    text = "undo" if at is None else f"undo {at}"
    apply(notebook, arguments, text, "Undone.", lambda events: edits.undo(events, at), commands.from_the_start(at))


def select(notebook: Notebook, arguments: Arguments, operation: edits.Selecting) -> None:
    if not (words := arguments.words()):
        raise arguments.mistake("Give positions, such as 0:4,7,20:")
    ranges = ",".join(filter(None, (word.strip(",") for word in words)))
    done = f"{DONE[operation]} {ranges}."
    text, named = f"{operation} {ranges}", edits.positions_named(ranges)
    apply(notebook, arguments, text, done, lambda events: edits.select(operation, events, ranges), named)


def apply(
    notebook: Notebook,
    arguments: Arguments,
    label: str,
    done: str,
    make: Callable[[Sequence[ev.Event]], ev.ContextEdited],
    positions: Sequence[int],
) -> None:
    editing = commands.edit(notebook.store, label, make, positions)
    report(notebook, notebook.play(editing, arguments.options), done)


def report(notebook: Notebook, played: Played, done: str) -> None:
    next_request = preview(notebook.store.read(played.entry.end))
    lines = [done, holds(next_request), cost_of_edits(next_request)]
    say_played(notebook, "\n".join(filter(None, lines)), played)
