"""From what a user lists as `tools` to the tools that a run can call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from agentnb.errors import UsageError
from agentnb.events import CredentialUsed
from agentnb.harness import journal
from agentnb.messages import Json
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.protocol import Sandbox
from agentnb.tools.code import CodeTool
from agentnb.tools.function import FunctionTool
from agentnb.tools.mcp import MCP
from agentnb.tools.protocol import Tool, ToolCall
from agentnb.tools.recall import recall
from agentnb.tools.search import SearchTool, ToolSearch
from agentnb.tools.sql import SqlTool

RECALL = FunctionTool(recall, idempotent=True)


class Toolbox:
    """An agent's tools, sorted by kind. Only `every` and `definitions` ask MCP servers for their tools."""

    def __init__(self, specs: Sequence[Any], sandbox: Sandbox | None, as_tool: Callable[[Any], Tool]) -> None:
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
        self.own = [(as_tool(spec), deferred) for spec, deferred in members if not isinstance(spec, MCP)]
        self.servers = [(spec, deferred) for spec, deferred in members if isinstance(spec, MCP)]

    def local(self) -> dict[str, Tool]:
        return self._by_name(self.own)

    def every(self) -> dict[str, Tool]:
        users = self.own + self._served()
        return self._search(users) | self._by_name(users)

    def definitions(self, hosted_searches: Collection[str]) -> list[Json]:
        """Describe the tools to a model, whose provider may host a search of these strategies."""
        users = self.own + self._served()
        deferred = {tool.name: {"defer_loading": True} for tool, is_deferred in users if is_deferred}
        hosted = [
            {"type": "tool_search", "strategy": s.strategy} for s in self.searches if s.strategy in hosted_searches
        ]
        tools = self._by_name(users if hosted else [*((tool, False) for tool in self._search(users).values()), *users])
        return [*hosted, *self.providers, *(tool.definition | deferred.get(name, {}) for name, tool in tools.items())]

    def _search(self, users: list[tuple[Tool, bool]]) -> dict[str, Tool]:
        deferred = [tool.definition for tool, is_deferred in users if is_deferred]
        return {SearchTool.name: SearchTool(deferred, self.searches[0].strategy)} if self.searches else {}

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


def sql_tool(
    servers: Mapping[str, Json], taken: Collection[str], on_query: Callable[[Json], None] = lambda share: None
) -> dict[str, Tool]:
    """Make the tool for a session's servers, if it has any. It is the session's, whichever agent works there."""
    name = "shared_sql" if "sql" in taken else "sql"
    return {name: SqlTool(name, servers, on_query)} if servers else {}


def record_use(call: ToolCall, use: Json) -> None:
    """Write one use of a credential into the call's session."""
    store, session_id = call._harness.store, call.session_id
    if session_id in journal.Journals.get().open or store.sessions.exists(session_id):  # a check's calls belong to none
        journal.emit(store, session_id, CredentialUsed(use["credential"], use["action"], call.id))
