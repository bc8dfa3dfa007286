"""A sandbox's own way into the proxy. The kernel presents the token for it, so the sandbox holds none."""

import asyncio
import base64
import functools
import secrets
import socket
import ssl
from collections.abc import Callable

import aiohttp
import trustme
from aiohttp import web
from yarl import URL

from agentnb.errors import UsageError
from agentnb.vault.hosts import Origin
from agentnb.vault.proxy.forwarding import LONGEST_LINE, Forwarding, refusal
from agentnb.vault.proxy.tokens import Refused, Tokens


@functools.cache
def authority() -> trustme.CA:
    """Return the proxy's certificate authority. Only sandboxes trust it, and it ends with this process."""
    return trustme.CA(organization_name="agentnb proxy")


@functools.cache
def tls_context_for(name: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority().issue_cert(name).configure_cert(context)
    return context


class Endpoint:
    """An HTTP proxy. It ends HTTPS itself, so that every request is checked, and can be given a credential."""

    def __init__(self, tokens: Tokens, upstream: aiohttp.ClientSession, login: str | None) -> None:
        self.presented: tuple[str, str] | None = None
        self.close: Callable[[], None] = lambda: None
        self._tokens, self._upstream = tokens, upstream
        self._login = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self._server = self._server_for(None)
        self._arriving: set[asyncio.Task[None]] = set()

    async def listen(self, listener: socket.socket) -> None:
        self.close = (await asyncio.get_running_loop().create_server(self._server, sock=listener)).close

    def accept(self, connection: socket.socket, tunnel: Origin | None = None) -> None:
        task = asyncio.create_task(self._serve(connection, tunnel))
        self._arriving.add(task)
        task.add_done_callback(self._arriving.discard)

    async def _serve(self, connection: socket.socket, tunnel: Origin | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            connection.setblocking(False)
            if tunnel:
                await loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n\r\n")
                await loop.connect_accepted_socket(
                    self._server_for(tunnel), connection, ssl=tls_context_for(tunnel.name)
                )
            else:
                await loop.connect_accepted_socket(self._server, connection)
        except (OSError, ValueError):
            connection.close()

    def _server_for(self, tunnel: Origin | None) -> web.Server:
        return web.Server(
            functools.partial(self._handle, tunnel),
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            max_line_size=LONGEST_LINE,
            max_field_size=LONGEST_LINE,
        )

    async def _handle(self, tunnel: Origin | None, request: web.BaseRequest) -> web.StreamResponse:
        offered = request.headers.get("Proxy-Authorization", "").encode(errors="replace")
        if self._login and not tunnel and not secrets.compare_digest(offered, self._login.encode()):
            challenge = refusal(407, "This port belongs to a sandbox.")
            challenge.headers["Proxy-Authenticate"] = "Basic"
            return challenge
        try:
            if not self.presented:
                raise Refused("The network is open only while a call is running.")
            grant = self._tokens.check(*self.presented)
            if request.method == "CONNECT":
                origin = Origin.of(f"https://{request.raw_path}")
                grant.routes_to(origin)
                return self._open_tunnel(request, origin)
            grant.revoke_with_grant()
            origin = tunnel or Origin.of(request.raw_path)
            target = URL(request.raw_path, encoded=True).raw_path_qs if not tunnel else request.raw_path
            if not target.startswith("/"):
                raise Refused("The request names no path.")
            return await Forwarding(request, grant, origin, target).through(self._upstream)
        except (Refused, UsageError) as error:
            return refusal(403, str(error))

    def _open_tunnel(self, request: web.BaseRequest, origin: Origin) -> web.StreamResponse:
        """Take the connection away from the HTTP server, to serve it anew under TLS."""
        assert request.transport
        connection = request.transport.get_extra_info("socket").dup()
        request.transport.abort()
        self.accept(connection, origin)
        return web.Response()
