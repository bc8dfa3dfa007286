"""An MCP server from the official package: over HTTP if given a port, else over stdio."""

import io
import os
import sys

import anyio
import uvicorn
from mcp import ListToolsResult
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from PIL import Image as Picture
from starlette.responses import Response

TOKEN = os.environ["SERVER_TOKEN"]


class PagedServer(MCPServer):
    async def _handle_list_tools(self, context, params):
        tools, start = await self.list_tools(), int((params and params.cursor) or 0)
        return ListToolsResult(
            tools=tools[start : start + 2], next_cursor=str(start + 2) if tools[start + 2 :] else None
        )


server = PagedServer("test", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="weather.now")
def weather() -> dict[str, int]:
    """The temperature outside."""
    return {"celsius": 21}


@server.tool()
def picture() -> Image:
    Picture.new("RGB", (3, 2)).save(jpeg := io.BytesIO(), "JPEG")
    return Image(data=jpeg.getvalue(), format="jpeg")


@server.tool()
def fail() -> str:
    raise ToolError(f"No luck with {TOKEN}.")


@server.tool()
def whoami() -> str:
    return f"{TOKEN} {os.getpid()} {os.getppid()}"


@server.tool()
async def dawdle() -> str:
    await anyio.sleep(600)
    return "late"


@server.tool()
def crash() -> str:
    os._exit(1)


def behind_token(app):
    async def guarded(scope, receive, send):
        refused = scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]
        await (Response(status_code=401) if refused else app)(scope, receive, send)

    return guarded


if sys.argv[1:]:
    uvicorn.run(behind_token(server.streamable_http_app()), port=int(sys.argv[1]), log_level="critical")
else:
    server.run()
