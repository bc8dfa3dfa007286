"""Makes one request for a caller: checks it against the grant, adds the secret, and streams the reply back."""

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from agentnb.vault.hosts import Origin, Route
from agentnb.vault.proxy.outbound import outer_proxy
from agentnb.vault.proxy.scrubbing import Scrubber
from agentnb.vault.proxy.tokens import Grant, Refused

CONNECT_SECONDS = 30
REPEATABLE_BYTES = 1 << 20  # a body up to this size is kept, to send again after a token's refresh
LONGEST_LINE = 1 << 16  # of a URL or a header. Real ones outgrow the library's 8 kB
GIT_USER = "x-access-token"  # the forges take a token as the password of any user

# fmt: off
HOP_BY_HOP_HEADERS = {
    "connection", "expect", "host", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te",
    "trailer", "transfer-encoding", "upgrade",
}
# fmt: on
UNPACKED_ENCODINGS = ("identity", "gzip", "deflate")


def upstream_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        max_line_size=LONGEST_LINE,
        max_field_size=LONGEST_LINE,
    )


def refusal(status: int, message: str) -> web.Response:
    """Make the reply that refuses a request.

    The message is in the status line too, since that is all that most clients show.
    """
    line = " ".join(f"agentnb proxy: {message}".split())
    response = web.Response(status=status, reason=line.encode("ascii", "replace").decode(), text=f"{line}\n")
    response.force_close()
    return response


class Forwarding:
    def __init__(self, request: web.BaseRequest, grant: Grant, origin: Origin, target: str) -> None:
        self.request, self.grant, self.origin, self.target = request, grant, origin, target
        self.route: Route = grant.route(request.method, origin, target)
        self.key = grant.keys[self.route.credential] if self.route.credential else None

    @property
    def scrubber(self) -> Scrubber:
        return self.key.scrubber() if self.key else Scrubber()

    async def through(self, upstream: aiohttp.ClientSession) -> web.StreamResponse:
        request = self.request
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        repeatable = not request.body_exists or (request.content_length or REPEATABLE_BYTES) < REPEATABLE_BYTES
        body = (await request.content.read() or None) if repeatable else request.content
        try:
            reply = await self._send(upstream, body)
            if reply.status == 401 and self.key and self.key.can_refresh and repeatable:
                reply.release()
                reply = await self._send(upstream, body, rejected=True)
        except (aiohttp.ClientError, TimeoutError) as error:
            # A garbled reply is quoted in its error, perhaps cut in the middle of a secret.
            why = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            return refusal(502, f"{self.origin} did not answer: {why}")
        async with reply:
            return await self._relay(reply)

    async def _send(
        self, upstream: aiohttp.ClientSession, body: bytes | aiohttp.StreamReader | None, rejected: bool = False
    ) -> aiohttp.ClientResponse:
        method, headers = self.request.method, end_to_end(self.request.headers)
        if self.key:
            is_git = self.route.repository is not None
            user = (self.route.user or self.key.credential.user or GIT_USER) if is_git else None
            headers.update(await self.key.header(self.origin, user=user, rejected=rejected))
            headers["Accept-Encoding"] = "identity"
            path = self.target.partition("?")[0][:500]
            self.grant.report({"credential": self.route.credential, "action": f"{method} {self.origin}{path}"})
        return await upstream.request(
            method,
            URL(f"{self.origin}{self.target}", encoded=True),
            headers=headers,
            data=body,
            allow_redirects=False,  # the caller follows it, and so that request is checked like any other
            auto_decompress=bool(self.key),
            proxy=outer_proxy(self.origin),
        )

    async def _relay(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        scrubber, headers = self.scrubber, end_to_end(reply.headers)
        if self.key:
            headers.popall("Set-Cookie", None)  # a login cookie is as good as the secret
            if encodings := headers.popall("Content-Encoding", None):
                if ",".join(encodings).lower() not in UNPACKED_ENCODINGS:
                    raise Refused("The reply is compressed in a way that cannot be searched for the credential.")
                headers.popall("Content-Length", None)
        clean = [(scrubber.text(name), scrubber.text(value)) for name, value in headers.items()]
        response = web.StreamResponse(status=reply.status, headers=clean)
        await response.prepare(self.request)
        async for chunk in scrubber.stream(reply.content.iter_any()):
            await response.write(chunk)
        return response


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in HOP_BY_HOP_HEADERS)
