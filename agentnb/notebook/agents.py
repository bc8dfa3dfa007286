"""The agent that a cell's options describe. They are names, so a resumed run gets today's functions."""

import inspect
from typing import Any

from agentnb.errors import UsageError
from agentnb.events import AgentSettings
from agentnb.harness.agent import Agent, limits_in, listed
from agentnb.messages import Json
from agentnb.models.human import HumanModel
from agentnb.notebook.notebook import Notebook

# The settings that tell agents apart.
IDENTIFYING_SETTINGS = ("name", "models", "system", "instructions", "tools", "sandbox", "custom")


def agent_from(notebook: Notebook, options: Json) -> Agent:
    options = {name: value for name, value in options.items() if value is not None}
    base = named_agent(notebook, options["agent"]) if options.get("agent") else default_agent(notebook)
    changes: Json = {name: options[name] for name in ("budget", "approve") if name in options}
    if names := options.get("model"):
        known = {"human": HumanModel(), **notebook.variables}
        changes["model"] = [model for name in names.split(",") for model in listed(known.get(name, name))]
    tools = [tool for name in options.get("tools") or () for tool in listed(variable(notebook, name, "tool"))]
    return base.replace(tools=[*base.tools, *(t for t in tools if t not in base.tools)], origin=options, **changes)


def agent_of_run(notebook: Notebook, recorded: AgentSettings, given: Json) -> Agent:
    """Make the agent of an earlier run again, with the options that are `given` now."""
    origin = recorded.get("origin")
    if origin is None:  # the run was started from Python, or imported
        origin = matching_agent_option(notebook, recorded)
    if given.get("agent"):
        origin = {"approve": (recorded if origin is None else origin).get("approve")}
    if origin is None:
        return rebuilt(notebook, recorded, given)
    tools = list(dict.fromkeys([*(origin.get("tools") or ()), *given.get("tools", ())]))
    return agent_from(notebook, origin | given | {"tools": tools})


def matching_agent_option(notebook: Notebook, recorded: AgentSettings) -> Json | None:
    """Return the option that names the latest of the notebook's agents with these settings."""
    for name, value in reversed(list(notebook.variables.items())):
        if isinstance(value, Agent) and not name.startswith("_"):
            settings = value.settings()
            if recorded and all(
                settings.get(part) == then for part, then in recorded.items() if part in IDENTIFYING_SETTINGS
            ):
                return {"agent": name}
    return None


def rebuilt(notebook: Notebook, recorded: AgentSettings, given: Json) -> Agent:
    if recorded.get("custom"):
        raise UsageError("This run's agent has middleware, a context or an output type. Name it: -a AGENT.")
    models = ",".join(recorded.get("models") or ())
    agent = agent_from(
        notebook, {"tools": recorded.get("tools"), "approve": recorded.get("approve"), "model": models} | given
    )
    if not models:  # an import, which recorded no agent
        return agent
    limits = {name: value for name, value in limits_in(recorded).items() if name not in given}
    sandbox = bool(recorded.get("sandbox")) and agent.sandbox
    told: Json = {"system": recorded.get("system"), "instructions": recorded.get("instructions")}
    return agent.replace(name=recorded["name"], sandbox=sandbox, **told, **limits)


def default_agent(notebook: Notebook) -> Agent:
    config = notebook.settings
    return Agent(
        config.model,
        system=config.system,
        instructions=config.instructions,
        tools=[tool for given in listed(config.tools or ()) for tool in listed(as_defined_now(notebook, given))],
        sandbox=config.sandbox,
        max_steps=config.max_steps,
        budget=config.budget,
    )


def as_defined_now(notebook: Notebook, tool: Any) -> Any:
    """Look up a tool of the settings by its name, so that a function that a cell has defined again is the new one."""
    if isinstance(tool, str):
        return variable(notebook, tool, "tool")
    function = inspect.unwrap(tool)
    if not (inspect.isfunction(function) and function.__globals__ is notebook.shell.user_ns):
        return tool
    name = function.__qualname__
    if inspect.unwrap(now := notebook.variables.get(name, tool)) is function:
        return tool
    if tool is not function:  # the new one may lack what was put around this one, such as an approval
        raise UsageError(f"{name} has been defined again. Set AgentMagics.tools again, or list it by name: [{name!r}].")
    return now


def named_agent(notebook: Notebook, name: str) -> Agent:
    if not isinstance(agent := variable(notebook, name, "agent"), Agent):
        raise UsageError(f"{name} is not an nb.Agent.")
    return agent


def variable(notebook: Notebook, name: str, role: str) -> Any:
    ipythons_own = notebook.shell.user_ns_hidden
    if name not in notebook.variables or (name in ipythons_own and ipythons_own[name] is notebook.variables[name]):
        raise UsageError(f"The {role} {name} is not defined in this notebook. Run the cell that defines it.")
    return notebook.variables[name]
