"""Which of an agent's tools may change something outside the log, so that an experiment must not repeat them."""

from collections.abc import Iterator

from agentnb.errors import FailureKind, UsageError
from agentnb.harness.agent import Agent
from agentnb.tools.code import grants_of
from agentnb.tools.mcp import MCP
from agentnb.tools.memory import Memory
from agentnb.tools.search import ToolSearch


class HasEffects(UsageError):
    """An experiment would repeat something that cannot be taken back."""

    failure: FailureKind = "other"  # and not the failure of a tool, which would count against the agent


def refuse_effects(agent: Agent) -> None:
    """Raise unless the agent and its sub-agents can change nothing but the log."""
    if found := [*dict.fromkeys(effects_of(agent, set()))]:
        raise HasEffects(
            f"An experiment makes an agent's calls many times over, and these may have effects: {', '.join(found)}. "
            "Mark a tool that has none with @nb.tool(effects=False), or pass all_tools=True (--all)."
        )


def effects_of(agent: Agent, seen: set[Agent]) -> Iterator[str]:
    seen.add(agent)
    if agent.settings()["sandbox"] == "unconfined":
        yield "the unconfined sandbox"
    yield from (f"the sandbox's {grant!r}" for grant in grants_of(agent.sandbox_recipe))
    for given in agent.tools:
        for spec in given.tools if isinstance(given, ToolSearch) else [given]:
            if isinstance(spec, MCP):
                yield f"the MCP server {spec.name}"
            elif isinstance(spec, dict):
                yield f"the provider's {spec.get('name', spec['type'])}"
    for name, tool in agent.own_tools().items():
        if isinstance(tool, Agent):
            yield from (f"{found} (in {name})" for found in (() if tool in seen else effects_of(tool, seen)))
        elif getattr(tool, "effects", True) and not isinstance(tool, Memory):  # which is read-only in experiments
            yield name
