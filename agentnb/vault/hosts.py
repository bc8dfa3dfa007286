"""Hosts as users name them, and the requests that a grant lets through."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from agentnb.errors import UsageError

DEFAULT_PORTS = {"http": 80, "https": 443}
HOST_NAME = re.compile(r"[a-z0-9_.:-]+")


class Origin(NamedTuple):
    """Where one request goes."""

    scheme: str
    name: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        host = Host.parse(url, whole_url=True)
        return cls(host.scheme, host.name, host.port or DEFAULT_PORTS[host.scheme])

    def __str__(self) -> str:
        return str(Host(self.scheme, self.name, None if self.port == DEFAULT_PORTS[self.scheme] else self.port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.name).is_loopback
        except ValueError:
            return self.name == "localhost"


class Host(NamedTuple):
    """A host as the user names it: `[scheme://]name[:port]`."""

    scheme: str
    name: str
    port: int | None

    @classmethod
    def parse(cls, text: str, *, whole_url: bool = False) -> "Host":
        example = "a URL such as https://example.com/path" if whole_url else "a host such as api.example.com[:8443]"
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            host = cls(parts.scheme, (parts.hostname or "").encode("idna").decode(), parts.port)
        except (ValueError, TypeError, AttributeError):
            raise UsageError(f"Expected {example}.") from None  # unquoted, since it may hold a password
        if parts.password:
            raise UsageError("A URL must not hold a password. Keep it with `agentnb vault set`, and give credential=.")
        bare = not (parts.path.strip("/") or parts.query or parts.username) and host.scheme in ("", *DEFAULT_PORTS)
        if not HOST_NAME.fullmatch(host.name) or not (host.scheme in DEFAULT_PORTS if whole_url else bare):
            raise UsageError(f"Expected {example}, not {text!r}.")
        return host

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        scheme = f"{self.scheme}://" if self.scheme else ""
        return f"{scheme}{name}:{self.port}" if self.port else f"{scheme}{name}"

    def origins(self) -> list[Origin]:
        """Return what a grant of this host opens: without a port, only the web's own two."""
        schemes = [self.scheme] if self.scheme else ["https", "http"]
        return [Origin(scheme, self.name, self.port or DEFAULT_PORTS[scheme]) for scheme in schemes]

    def may_receive(self, origin: Origin) -> bool:
        """Whether a secret that is bound here may go to `origin`. Plain HTTP to another machine must be asked for."""
        private = origin.scheme == "https" or origin.is_loopback or self.scheme == "http"
        return private and origin.name == self.name and self.port in (None, origin.port)


class Route(NamedTuple):
    """A host, or one git repository on it, that a caller may reach."""

    host: str
    credential: str | None = None
    repository: str | None = None  # its path, without ".git"
    push: bool = False
    user: str | None = None

    def reaches(self, origin: Origin) -> bool:
        return origin in Host.parse(self.host).origins()

    def allows(self, method: str, target: str) -> bool:
        """Whether this route lets a request through.

        `target` is the path and query as sent. Git's are matched whole, so no spelling leads to another place.
        """
        if self.repository is None:
            return True
        services = ["git-upload-pack", "git-receive-pack"] if self.push else ["git-upload-pack"]
        return any(
            (method, target) in (("GET", f"{path}/info/refs?service={service}"), ("POST", f"{path}/{service}"))
            for path in (self.repository, f"{self.repository}.git")
            for service in services
        )
