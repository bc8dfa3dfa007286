"""Tab completion on a magic's line."""

from agentnb.harness.agent import Agent
from agentnb.notebook.arguments import OPTIONS
from agentnb.notebook.commands import COMMANDS
from agentnb.notebook.notebook import Notebook

TAKE_A_SESSION = ("use", "forget", "diff", "gc", "-s", "--session")


def completions(notebook: Notebook, line: str, symbol: str) -> list[str]:
    before, _, after = line.partition("%agent")
    *words, typed = f"x{after}".split(" ")[1:] or [""]
    words = [word for word in ["ask" if before.endswith("%") else "", *words] if word]
    # IPython replaces only `symbol`, which may be less than the word: it ends at a dash or a tilde.
    return [
        choice[len(typed) - len(symbol) :] for choice in choices(notebook, words, typed) if choice.startswith(typed)
    ]


def choices(notebook: Notebook, words: list[str], typed: str) -> list[str]:
    namespace = {name: value for name, value in notebook.shell.user_ns.items() if not name.startswith("_")}
    if not words or words == ["help"]:
        return list(COMMANDS)
    if words[0] not in COMMANDS:
        return []
    if typed.startswith("-"):
        return [flag for option in COMMANDS[words[0]].options for flag in OPTIONS[option].flags]
    if words[-1] in TAKE_A_SESSION or words[0] in TAKE_A_SESSION:
        return list(notebook.store.sessions.names())
    if words[-1] in OPTIONS["agent"].flags:
        return [name for name, value in namespace.items() if isinstance(value, Agent)]
    if words[0] in ("approve", "deny") and (run := notebook.session.last_run):
        return [request["tool_call_id"] for request in run.approvals]
    return []
