"""The manual, in brief."""

from agentnb.notebook.arguments import OPTIONS, Arguments
from agentnb.notebook.commands.registry import COMMANDS, PURPOSES, command
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say


@command("look", "help [COMMAND]")
def help_(notebook: Notebook, arguments: Arguments) -> None:
    """The commands, or one command's options."""
    name = arguments.word()
    arguments.end()
    if name and name not in COMMANDS:
        raise arguments.mistake(f"There is no command {name!r}. The commands are: {', '.join(COMMANDS)}.")
    chosen = COMMANDS[name or "ask"]
    options = [OPTIONS[option] for option in chosen.options]
    listed = [f"  {option.flags[0] + ' ' + (option.value or ''):<16}{option.help}" for option in options]
    if name:
        say(notebook, "\n".join([f"%agent {chosen.usage}", chosen.help, *listed]))
        return
    lines = ["%%agent [options]   The cell's body is the prompt. @name shares a variable or a file.", *listed]
    for purpose in PURPOSES:
        lines += [
            "",
            f"%agent: {purpose}",
            *(f"  {c.usage:<22} {c.help}" for c in COMMANDS.values() if c.purpose == purpose),
        ]
    say(notebook, "\n".join([*lines, "", "Settings: %config AgentMagics"]))
