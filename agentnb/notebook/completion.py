"""Tab completion on a magic's line."""

from typing import TYPE_CHECKING

from agentnb.harness.agent import Agent
from agentnb.notebook.arguments import OPTIONS
from agentnb.notebook.commands import COMMANDS

if TYPE_CHECKING:
    from agentnb.notebook.magics import AgentMagics

TAKE_A_SESSION = ("use", "forget", "diff", "gc", "-s", "--session")


def completions(magics: "AgentMagics", line: str, symbol: str) -> list[str]:
    before, _, after = line.partition("%agent")
    *words, typed = f"x{after}".split(" ")[1:] or [""]
    words = ["ask"] * before.endswith("%") + [word for word in words if word]
    # IPython replaces only `symbol`, which may be less than the word: it ends at a dash or a tilde.
    return [choice[len(typed) - len(symbol) :] for choice in choices(magics, words, typed) if choice.startswith(typed)]


def choices(magics: "AgentMagics", words: list[str], typed: str) -> list[str]:
    assert magics.shell
    namespace = {name: value for name, value in magics.shell.user_ns.items() if not name.startswith("_")}
    if not words or words == ["help"]:
        return list(COMMANDS)
    if words[0] not in COMMANDS:
        return []
    if typed.startswith("-"):
        return [flag for option in COMMANDS[words[0]].options for flag in OPTIONS[option].flags]
    if words[-1] in TAKE_A_SESSION or words[0] in TAKE_A_SESSION:
        return list(magics.notebook.store.sessions.names())
    if words[-1] in OPTIONS["agent"].flags:
        return [name for name, value in namespace.items() if isinstance(value, Agent)]
    if words[0] in ("approve", "deny") and (run := magics.notebook.session.last_run):
        return [request["tool_call_id"] for request in run.approvals]
    return []
