"""Short-lived tokens, each good for one session and what was granted to it."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agentnb.messages import Json
from agentnb.vault.hosts import Origin, Route
from agentnb.vault.proxy.keys import Key


class Refused(Exception):
    """A request is not allowed. The message is for the caller, and holds no secret."""


@dataclass(repr=False)
class Grant:
    session: str
    expires_at: float
    routes: list[Route]
    servers: list[Json]
    keys: dict[str, Key]
    report: Callable[[Json], None]
    work: set[asyncio.Task[Any]] = field(default_factory=set)  # ends when the grant is revoked

    def routes_to(self, origin: Origin) -> list[Route]:
        if not (routes := [route for route in self.routes if route.reaches(origin)]):
            granted = ", ".join(route.host + (route.repository or "") for route in self.routes) or "nothing"
            raise Refused(f"{origin} was not granted to this sandbox. It may reach: {granted}.")
        return routes

    def route(self, method: str, origin: Origin, target: str) -> Route:
        allowed = [route for route in self.routes_to(origin) if route.allows(method, target)]
        if allowed:  # a repository's own grant comes before one of its whole host
            return max(allowed, key=lambda route: (route.repository is not None, route.credential is not None))
        if any(route._replace(push=True).allows(method, target) for route in self.routes_to(origin)):
            raise Refused("Pushing was not granted. The user can grant it with nb.Git(url, push=True).")
        raise Refused(f"On {origin}, this sandbox may only use git, with the repositories that it was granted.")

    def revoke_with_grant(self) -> None:
        """Tie the running task to this grant."""
        task = asyncio.current_task()
        assert task
        self.work.add(task)
        task.add_done_callback(self.work.discard)


class Tokens:
    def __init__(self, report: Callable[[Json], None]) -> None:
        self._grants: dict[str, Grant] = {}
        self._report = report

    async def issue(self, session: str, seconds: float, routes: list[Route], servers: list[Json]) -> str:
        names = {route.credential for route in routes} | {server["credential"] for server in servers}
        keys = {name: await asyncio.to_thread(Key, name) for name in names if name}
        token = secrets.token_urlsafe()

        def report(use: Json) -> None:
            self._report({"token": token, "use": use})

        self._grants[token] = Grant(session, time.time() + seconds, routes, servers, keys, report)
        return token

    def check(self, session: str, token: str) -> Grant:
        grant = self._grants.get(token)
        if not grant or grant.session != session:
            raise Refused("The token is not one of this session's.")
        if time.time() >= grant.expires_at:
            raise Refused("The token has expired.")
        return grant

    def revoke(self, token: str) -> None:
        if grant := self._grants.pop(token, None):
            for task in grant.work:
                task.cancel()
