"""Going on with a session that another framework began: its system prompt, and the tools that it expects."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentnb import events as ev
from agentnb.harness.agent import Agent
from agentnb.harness.journal import Journal
from agentnb.messages import Json
from agentnb.models.protocol import Model

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class Inheritance(NamedTuple):
    system: str
    tools: list[Json]  # definitions
    called: list[str]  # the tools that its own steps called, of which a source may have no definitions

    def setup(self, agent: Agent, model: Model) -> Json:
        """Make the agent's setup, with this system prompt unless it has one, and those of these tools that it lacks."""
        setup = (agent if agent.system is not None else agent.replace(system=self.system)).setup(model)
        own = {tool.get("name") for tool in setup["tools"]}
        tools = [*(tool for tool in self.tools if tool["name"] not in own), *setup["tools"]]
        return setup | {"tools": tools, "inherited": self._asdict()}

    def expects(self, tool: str) -> bool:
        return tool in self.called or any(tool == known["name"] for known in self.tools)


def inheritance_of(journal: Journal) -> Inheritance | None:
    """Find what a recorded or imported session goes on with. Our own steps hand it on, under `inherited`."""
    setup = journal.transcript.setup
    if not setup or setup.get("foreign"):
        setup = next_setup(journal) or setup or unused_setup(journal)
    if "inherited" in setup:
        return Inheritance(*(setup["inherited"][name] for name in Inheritance._fields))
    if not setup.get("foreign"):
        return None
    replies = (event.body for event in journal.events if isinstance(event.body, ev.StepCompleted))
    called = {block["name"]: None for reply in replies for block in reply.content if block["type"] == "tool_use"}
    return Inheritance(setup["system"], list({tool["name"]: tool for tool in offered(setup)}.values()), list(called))


def next_setup(journal: Journal) -> Json | None:
    """Return the setup that the parent changed to at the step that a fork takes again, such as its first."""
    store = journal.store
    if not (ancestors := store.sessions.inherited(journal.session_id)):
        return None
    parent, forked_at = ancestors[-1]
    if any(event.kind == "step_started" for event in journal.events[forked_at:]):
        return None
    steps = (
        step.body for step in store.of_kind(store.sessions.head(parent), "step_started") if step.position >= forked_at
    )
    return step.setup if isinstance(step := next(steps, None), ev.StepStarted) else None


def unused_setup(journal: Journal) -> Json:
    """Return the setup of an import that has no step yet, which its metadata holds."""
    match journal.events[:1]:
        case [ev.Event(body=ev.Emitted({"setup": {"foreign": True, "system": str(), "tools": list()} as setup}))]:
            return dict(setup)
    return {}


def offered(setup: Json) -> Iterator[Json]:
    """Give the definitions that any model takes. A provider's own tools would act, so a file cannot turn them on."""
    for tool in setup["tools"]:
        match tool:
            case {"name": str(name), "input_schema": dict(schema)} if TOOL_NAME.fullmatch(name):
                about = {"description": tool["description"]} if isinstance(tool.get("description"), str) else {}
                yield {"name": name, **about, "input_schema": schema | {"type": "object"}}
