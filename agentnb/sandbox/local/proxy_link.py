"""One box's line to the proxy. It carries requests only while the kernel presents a token for it."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from agentnb.errors import ToolError
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.local.confinement.proxy_route import ProxyRoute
from agentnb.vault.client import OnUse, ProxyError, proxy

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
TRUST_VARIABLES = (
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
GIT_SETTINGS = """\
[user]
name = agentnb
email = agent@agentnb.invalid
[http]
proxyAuthMethod = basic
"""
HANDOVER_SECONDS = 60


class ProxyLink:
    def __init__(self, grants: Sequence[Grant], folder: Path) -> None:
        self._grants = grants
        self._proxy = proxy()
        self._endpoint: int | None = None
        self._certificate, self._git_settings = self.files = folder / "proxy.pem", folder / "gitconfig"
        self._certificate.write_text(self._proxy.ask("certificate"))
        self._git_settings.write_text(GIT_SETTINGS)
        self._receiver, self.handover = socket.socketpair()

    @property
    def alive(self) -> bool:
        return self._proxy.alive

    def environment(self, proxy_route: ProxyRoute) -> dict[str, str]:
        return {
            **dict.fromkeys(PROXY_VARIABLES, proxy_route.url),
            **dict.fromkeys(TRUST_VARIABLES, str(self._certificate)),
            "GIT_CONFIG_SYSTEM": str(self._git_settings),
            "GIT_CONFIG_NOSYSTEM": "0",
            "GIT_TERMINAL_PROMPT": "0",
        }

    def attach(self, proxy_route: ProxyRoute) -> bool:
        """Pass the starting box's descriptor on to the proxy. False if the box died before it sent one."""
        self.handover.close()
        with self._receiver:
            self._receiver.settimeout(HANDOVER_SECONDS)
            _, descriptors, _, _ = socket.recv_fds(self._receiver, 1, 1)
        for descriptor in descriptors:
            port = proxy_route.port if proxy_route.kind == "intercepted" else None
            try:
                self._endpoint = self._proxy.ask(
                    "open_endpoint", descriptor, intercepted_port=port, login=proxy_route.login
                )
            finally:
                socket.close(descriptor)
        return bool(descriptors)

    @contextmanager
    def open(self, session_id: str, seconds: float, on_use: OnUse) -> Iterator[None]:
        routes = [grant.route for grant in self._grants]
        try:
            with self._proxy.granted(session_id, seconds, on_use, routes) as granted:
                self._proxy.ask("present", endpoint=self._endpoint, session=granted.session, token=granted.token)
                yield
        except ProxyError as error:  # the run can go on: the next call starts another proxy
            raise ToolError(str(error)) from None

    def close(self) -> None:
        self.handover.close()
        self._receiver.close()
        if self._endpoint is not None:
            self._proxy.tell("close_endpoint", endpoint=self._endpoint)
