"""From what a user lists as `tools` to the tools that a run can call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentnb.errors import Refusal, ToolError, UsageError
from agentnb.events import Emitted
from agentnb.harness import journal
from agentnb.messages import Json
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.protocol import Sandbox
from agentnb.tools.code import CodeTool
from agentnb.tools.function import FunctionTool, check_tool_name
from agentnb.tools.mcp import MCP
from agentnb.tools.protocol import Outcome, Tool, ToolCall
from agentnb.tools.recall import recall
from agentnb.tools.search import ToolSearch

if TYPE_CHECKING:
    from agentnb.harness.agent import Agent

RECALL = FunctionTool(recall, idempotent=True)


class Toolbox:
    """Only `every` and `definitions` ask MCP servers for their tools."""

    def __init__(self, specs: Sequence[Any], sandbox: Sandbox | None, wrapped: dict[int, FunctionTool]) -> None:
        self._wrapped = wrapped  # kept by the agent, so that a function's schema is worked out once
        self._sandbox = sandbox
        self.searches = [spec for spec in specs if isinstance(spec, ToolSearch)]
        self.providers = [spec for spec in specs if isinstance(spec, dict)]
        if not all("type" in spec for spec in self.providers):
            raise UsageError(
                'A dict among the tools is one of the provider\'s own, so it has a "type". Yours are functions.'
            )
        if len(self.searches) > 1:
            raise UsageError("An agent takes one ToolSearch. Put all the deferred tools in it.")
        members = [
            (member, isinstance(spec, ToolSearch))
            for spec in specs
            if not isinstance(spec, dict | Grant)
            for member in (spec.tools if isinstance(spec, ToolSearch) else [spec])
        ]
        # Each with whether it is deferred.
        self.own = [(self._as_tool(spec), deferred) for spec, deferred in members if not isinstance(spec, MCP)]
        self.servers = [(spec, deferred) for spec, deferred in members if isinstance(spec, MCP)]

    def local(self) -> dict[str, Tool]:
        return self._by_name(self.own)

    def every(self) -> dict[str, Tool]:
        return self._by_name(self.own + self._served())

    def definitions(self) -> list[Json]:
        users = self.own + self._served()
        deferred = {tool.name: {"defer_loading": True} for tool, is_deferred in users if is_deferred}
        return [
            *({"type": "tool_search", "strategy": search.strategy} for search in self.searches),
            *self.providers,
            *(tool.definition | deferred.get(name, {}) for name, tool in self._by_name(users).items()),
        ]

    def _served(self) -> list[tuple[Tool, bool]]:
        return [(tool, deferred) for server, deferred in self.servers for tool in server.tools(record_use)]

    def _by_name(self, users: list[tuple[Tool, bool]]) -> dict[str, Tool]:
        sandbox = self._sandbox
        code: list[Tool] = [CodeTool(name, sandbox, record_use) for name in ("python", "bash")] if sandbox else []
        tools: dict[str, Tool] = {}
        for tool in (*code, RECALL, *(tool for tool, _ in users)):
            if tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(
                    f"Two tools are called {tool.name}. Rename one, with "
                    "nb.tool(f, name=…), Agent(name=…) or MCP(prefix=…)."
                )
        return tools

    def _as_tool(self, spec: Any) -> Tool:
        from agentnb.harness.agent import Agent

        if isinstance(spec, Agent):
            return AgentTool(spec)
        if hasattr(spec, "invoke") and hasattr(spec, "needs_approval"):
            if isinstance(spec, type):
                raise UsageError(f"{spec.__name__} is a class. Make a tool of it: {spec.__name__}().")
            tool: Tool = spec
            return tool
        if not callable(spec):
            raise UsageError(f"A tool is a function, an Agent, a ToolSearch, an MCP or a Memory, not {spec!r:.60}.")
        if id(spec) not in self._wrapped:
            self._wrapped[id(spec)] = FunctionTool(spec)
        return self._wrapped[id(spec)]


@dataclass(frozen=True)
class AgentTool:
    agent: "Agent"
    idempotent = True  # entering it again resumes the child
    lane = None

    @property
    def name(self) -> str:
        return check_tool_name(self.agent.name)

    @property
    def definition(self) -> Json:
        about = self.agent.description or f"Hand a task to the agent {self.name}, and get its answer."
        prompt = {"type": "string", "description": "The whole task. The agent sees nothing else of this conversation."}
        schema = {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}
        return {"name": self.name, "description": about, "input_schema": schema}

    def needs_approval(self, input: Json) -> bool:
        return False

    def invoke(self, input: Json, call: ToolCall) -> Outcome:
        if not isinstance(prompt := input.get("prompt"), str) or not prompt.strip():
            raise ToolError(f"Wrong arguments for {self.name}: `prompt` must be a string with the task.")
        try:
            return Outcome(call.run(self.agent, prompt).text)
        except Refusal as refusal:
            raise ToolError(str(refusal)) from None


def record_use(call: ToolCall, use: Json) -> None:
    store, session_id = call._harness.store, call.session_id
    if session_id in journal.open_journals or store.sessions.exists(session_id):  # a check's calls belong to none
        journal.emit(store, session_id, Emitted(use | {"tool_call_id": call.id}), "credential_used")
