"""Connections to MCP servers. They last from call to call, and one that has broken is made again by the next."""

import asyncio
import json
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import httpx2
import mcp
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.vault.hosts import Origin
from agentnb.vault.proxy.keys import Key
from agentnb.vault.proxy.outbound import outer_proxy
from agentnb.vault.proxy.scrubbing import Scrubber
from agentnb.vault.proxy.tokens import Grant, Refused

CONNECT_SECONDS = 10
MAX_PAGES = 1000
STDERR_TAIL_SIZE = 500


class Connection(httpx2.Auth):
    """One connection to a server.

    It lives in a task of its own, since a client must be closed by the task that opened it.
    """

    requires_request_body = True

    def __init__(self, server: Json, key: Key | None, environment: dict[str, str]) -> None:
        self.server, self.key, self.environment = server, key, environment
        self.client: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
        self.refused_with: int | None = None
        self._complaints = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._closing = asyncio.Event()
        self.task = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            if url := self.server["url"]:
                timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
                http = httpx2.AsyncClient(
                    auth=self, timeout=timeout, transport=httpx2.AsyncHTTPTransport(proxy=outer_proxy(Origin.of(url)))
                )
                transport = streamable_http_client(url, http_client=await stack.enter_async_context(http))
            else:
                program, *arguments = self.server["command"]
                start = StdioServerParameters(
                    command=program, args=arguments, env=self.environment, cwd=self.server["folder"]
                )
                transport = stdio_client(start, self._complaints)
            self.client.set_result(await stack.enter_async_context(mcp.Client(transport, cache=None)))
            await self._closing.wait()

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        origin = Origin.of(str(request.url))
        if self.key:
            request.headers.update(await self.key.header(origin))
        response = yield request
        if response.status_code == 401 and self.key and self.key.can_refresh:
            request.headers.update(await self.key.header(origin, rejected=True))
            response = yield request
        self.refused_with = response.status_code if response.status_code in (401, 403) else None

    async def use(self, work: Callable[[mcp.Client], Awaitable[Any]]) -> Any:
        async def when_connected() -> Any:
            return await work(await asyncio.shield(self.client))

        working = asyncio.create_task(when_connected())
        try:
            await asyncio.wait([working, self.task], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
            raise (not self.task.cancelled() and self.task.exception()) or ConnectionError("The connection closed.")
        finally:
            working.cancel()

    def close(self) -> None:
        self._closing.set()
        if not self.client.done():
            self.task.cancel()

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self.refused_with:
            return f"it refused {'the credential' if self.key else 'a call with no credential'} ({self.refused_with})"
        # Scrubbed before it is cut, since part of a secret would not be recognised.
        self._complaints.seek(0)
        complaints = self.scrubber().text(self._complaints.read())[-STDERR_TAIL_SIZE:]
        unreadable = isinstance(error, ValueError) and not isinstance(error, UsageError)  # it quotes parts of the reply
        reason = "its reply is not valid" if unreadable else str(error) or type(error).__name__
        return f"{self.scrubber().text(reason)}\n{complaints}".strip()

    def scrubber(self) -> Scrubber:
        return self.key.scrubber() if self.key else Scrubber()


class Clients:
    def __init__(self) -> None:
        self._connections: dict[str, Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def request(self, grant: Grant, server: Json, tool: str | None, input: Json, seconds: float) -> Any:
        """Call a tool, or with none list them."""
        if server not in grant.servers:
            raise Refused("This MCP server was not granted to the token.")
        grant.revoke_with_grant()
        key = grant.keys.get(server["credential"])
        environment = dict(server["env"])
        if key and not server["url"]:
            environment[key.credential.check_for_programs()] = await key.token()
        elif key:
            await key.header(Origin.of(server["url"]))
        if key:
            grant.report({"credential": server["credential"], "action": f"call {tool}" if tool else "list tools"})

        async def work(client: mcp.Client) -> Any:
            return as_json(await client.call_tool(tool, input)) if tool else await all_tools(client)

        may_retry = True
        while True:
            connection = self._connection(server, key, environment)
            try:
                async with asyncio.timeout(seconds):
                    result = await connection.use(work)
                return connection.scrubber().json(result)
            except TimeoutError:
                if not connection.client.done():
                    self._drop(connection)
                raise Refused(f"it did not answer within {seconds:g} s") from None
            except Exception as error:
                forgotten = isinstance(error, mcp.SessionNotFoundError)  # it has restarted, and did not run the call
                if forgotten or isinstance(error, mcp.ConnectionClosedError) or not isinstance(error, mcp.MCPError):
                    self._drop(connection)
                if not (forgotten and may_retry):
                    raise Refused(connection.explain(error)) from None
                may_retry = False

    async def close(self) -> None:
        for connection in list(self._connections.values()):
            self._drop(connection)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _connection(self, server: Json, key: Key | None, environment: dict[str, str]) -> Connection:
        name = json.dumps(server, sort_keys=True)
        connection = self._connections.get(name)
        if connection and (connection.task.done() or connection.environment != environment):
            self._drop(connection)
        if name not in self._connections:
            self._connections[name] = Connection(server, key, environment)
            self._tasks.add(task := self._connections[name].task)
            task.add_done_callback(self._tasks.discard)
        connection = self._connections[name]
        if key and connection.key:  # the secret may have been set again since
            connection.key.follow(key)
        return connection

    def _drop(self, connection: Connection) -> None:
        self._connections = {name: other for name, other in self._connections.items() if other is not connection}
        connection.close()


async def all_tools(client: mcp.Client) -> list[Json]:
    tools: list[Json] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += map(as_json, page.tools)
        if not (cursor := page.next_cursor):
            return tools
    raise RuntimeError(f"its list of tools has more than {MAX_PAGES} pages")


def as_json(model: Any) -> Json:
    dumped: Json = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dumped
