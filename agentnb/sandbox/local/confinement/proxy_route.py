"""How a box with grants gets to the proxy, and to nothing else.

Each way ends in one descriptor, sent on the policy's `handover` socket, on which the proxy then serves the box.
"""

import secrets
import socket
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ProxyRoute:
    # own network: the worker listens on its private loopback. intercepted: the proxy answers the box's socket calls.
    # shared: a port of the machine's own loopback, which other users can reach too, so it takes a login.
    kind: Literal["own network", "intercepted", "shared"]
    port: int = 3128
    login: str | None = None

    @classmethod
    def shared(cls, handover: socket.socket) -> "ProxyRoute":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            socket.send_fds(handover, [b"."], [listener.fileno()])
            return cls("shared", listener.getsockname()[1], f"sandbox:{secrets.token_urlsafe()}")

    @property
    def url(self) -> str:
        return f"http://{f'{self.login}@' if self.login else ''}127.0.0.1:{self.port}"
