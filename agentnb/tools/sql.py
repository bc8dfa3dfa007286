"""The tool that queries the database servers which a session has been given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agentnb.errors import ToolError
from agentnb.messages import Json
from agentnb.tools.protocol import ToolCall, ToolResult
from agentnb.tools.results import result_of

DESCRIPTION = (
    "Run one read-only PostgreSQL query on the database that the user shared as {names}. Each call has a connection of"
    " its own, so nothing carries over. The result is a pandas DataFrame, in which fractional `numeric` values are"
    " floats. Time and rows are limited, so filter and aggregate in SQL."
)


@dataclass(frozen=True)
class SqlTool:
    name: str
    servers: Mapping[str, Json]  # their shares, by name
    on_query: Callable[[Json], None]
    idempotent = True
    effects = False
    lane = None

    @property
    def definition(self) -> Json:
        properties: Json = {"query": {"type": "string"}}
        if len(self.servers) > 1:
            properties["database"] = {"type": "string", "enum": [*self.servers]}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        about = DESCRIPTION.format(names=" or ".join(f"`{name}`" for name in self.servers))
        return {"name": self.name, "description": about, "input_schema": schema}

    def needs_approval(self, input: Json) -> bool:
        return False

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        from agentnb.sharing.connections.servers import server_of

        query, names = input.get("query"), [*self.servers]
        if not isinstance(query, str):
            raise ToolError(f"Wrong arguments for {self.name}: `query` must be a string.")
        if (database := input.get("database") if names[1:] else names[0]) not in names:
            raise ToolError(f"Wrong arguments for {self.name}: `database` must be one of {', '.join(names)}.")
        share = self.servers[str(database)]
        self.on_query(share)
        frame, cut_by = server_of(share).query(query)
        remark = f"[INCOMPLETE: the result was cut off at the limit of {cut_by}. Filter or aggregate in SQL.]"
        return result_of(frame, call, remark if cut_by else "")
