"""The proxy's main loop. It takes orders only on its standard input, which is the kernel's, and opens no port."""

import asyncio
import importlib
import itertools
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.vault.hosts import Route
from agentnb.vault.proxy.endpoints import Endpoint, authority
from agentnb.vault.proxy.forwarding import upstream_session
from agentnb.vault.proxy.tokens import Refused, Tokens

if TYPE_CHECKING:
    from agentnb.vault.proxy.mcp_clients import Clients

CHECK_SECONDS = 0.5
CLOSING_SECONDS = 8


class Control:
    """Carries out the kernel's orders, each with the public coroutine of its name."""

    def __init__(self, settings: Json) -> None:
        self._settings = settings
        self._to_kernel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints is no message
        self._tokens = Tokens(self._send)
        self._upstream = upstream_session()
        self._endpoints: dict[int, Endpoint] = {}
        self._endpoint_numbers = itertools.count()
        self._clients: Clients | None = None
        self._stopping = asyncio.Event()

    async def serve(self) -> None:
        threading.Thread(target=self._read_orders, args=[asyncio.get_running_loop()], daemon=True).start()
        # A fork of the kernel can hold the pipe open after the kernel's death.
        while not self._stopping.is_set() and (os.name != "posix" or os.getppid() == self._settings["kernel"]):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), CHECK_SECONDS)
        if self._clients:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._clients.close(), CLOSING_SECONDS)

    async def stop(self) -> None:
        self._stopping.set()

    async def issue(self, session: str, seconds: float, routes: list[list[Any]], servers: list[Json]) -> str:
        return await self._tokens.issue(session, seconds, [Route(*route) for route in routes], servers)

    async def revoke(self, token: str) -> None:
        self._tokens.revoke(token)
        for endpoint in self._endpoints.values():
            if endpoint.presented and endpoint.presented[1] == token:
                endpoint.presented = None

    async def certificate(self) -> str:
        return authority().cert_pem.bytes().decode()

    async def open_endpoint(self, intercepted_port: int | None, login: str | None) -> int:
        """Serve a sandbox on this order's descriptor: a listening socket, or its intercepted calls."""
        with socket.socket(fileno=os.dup(self._settings["descriptor_socket"])) as descriptor_socket:
            _, [descriptor], _, _ = socket.recv_fds(descriptor_socket, 1, 1)
        os.set_inheritable(descriptor, False)
        endpoint = self._endpoints[number := next(self._endpoint_numbers)] = Endpoint(
            self._tokens, self._upstream, login
        )
        if intercepted_port:
            from agentnb.vault.proxy.interception import Interceptor  # Linux only

            endpoint.close = Interceptor(descriptor, intercepted_port, endpoint.accept).close
        else:
            await endpoint.listen(socket.socket(fileno=descriptor))
        return number

    async def present(self, endpoint: int, session: str, token: str) -> None:
        self._tokens.check(session, token)
        self._endpoints[endpoint].presented = session, token

    async def close_endpoint(self, endpoint: int) -> None:
        self._endpoints[endpoint].presented = None
        self._endpoints.pop(endpoint).close()

    async def mcp(self, session: str, token: str, **request: Any) -> Any:
        if not self._clients:  # the import takes a second, in which sandboxes are still served
            module = await asyncio.to_thread(importlib.import_module, "agentnb.vault.proxy.mcp_clients")
            self._clients = self._clients or module.Clients()
        return await self._clients.request(self._tokens.check(session, token), **request)

    def _read_orders(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            for line in sys.stdin.buffer:
                asyncio.run_coroutine_threadsafe(self._obey(json.loads(line)), loop)
        finally:
            loop.call_soon_threadsafe(self._stopping.set)

    async def _obey(self, order: Json) -> None:
        reply: Json
        try:
            reply = {"result": await getattr(self, order["do"])(**order["with"])}
        except (Refused, UsageError) as error:
            reply = {"error": str(error), "mistake": isinstance(error, UsageError)}
        except (Exception, asyncio.CancelledError) as error:  # its text was not written to be free of secrets
            reply = {"error": f"The proxy could not do that ({type(error).__name__}).", "mistake": False}
        self._send({"id": order["id"], **reply})

    def _send(self, message: Json) -> None:
        with suppress(OSError):
            print(json.dumps(message), file=self._to_kernel, flush=True)


def main(settings: str) -> None:
    async def run() -> None:
        await Control(json.loads(settings)).serve()
        os._exit(0)  # a thread is still blocked on the pipe

    asyncio.run(run())
