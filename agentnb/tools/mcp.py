"""The tools of an MCP server. The client runs in the proxy, so the kernel sees neither its secret nor its libraries."""

import hashlib
import json
import os
import re
import shlex
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agentnb.errors import ToolError, UsageError
from agentnb.messages import Json
from agentnb.support import extras
from agentnb.support.runtime import Service
from agentnb.tools.mcp_results import result_of
from agentnb.tools.protocol import RecordUse, ToolCall, ToolResult
from agentnb.tools.schemas import parameters_of, portable_name, portable_schema, with_own_names
from agentnb.vault.client import OnUse, ProxyError, proxy
from agentnb.vault.credentials import Credential, check_name, write_private
from agentnb.vault.hosts import Origin

LISTING_SECONDS = 30.0
LISTING_LASTS_SECONDS = 60.0
FAILURE_LASTS_SECONDS = 3.0


class MCP:
    """Give it to an agent, or a `ToolSearch`, as a tool. Nothing is contacted until a run needs it.

    server: a streamable HTTP server's URL, or a stdio server's command, as a list or one string.
    credential: the name of one in the vault.
    only: the names of the tools to offer, if not all.
    approve: True, the names of the tools that wait for the user's decision, or a predicate `(name, input)`.
    prefix: put before each tool's name, to tell two servers' tools apart.
    env: more variables for a stdio server. They are no secret: the kernel holds them.
    timeout: the seconds that one call may take.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        credential: str | None = None,
        only: Collection[str] | None = None,
        approve: bool | Collection[str] | Callable[[str, Json], bool] = False,
        prefix: str = "",
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
    ) -> None:
        url, command = address_of(server)
        if credential is not None:
            check_name(credential)
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError(f"timeout is a number of seconds, not {timeout!r:.60}.")
        variables = {name: str(value) for name, value in (env or {}).items()}
        self.server: Json = {"url": url, "command": command, "credential": credential, "env": variables}
        self.server["folder"] = None if url else os.getcwd()
        self.only = None if only is None else sorted([only] if isinstance(only, str) else only)
        self.approve = [approve] if isinstance(approve, str) else approve
        self.prefix, self.timeout = prefix, timeout
        # Without the query or the arguments, where some servers take a key.
        self.name = str(Origin.of(url)) if url else Path(command[0]).name

    def __repr__(self) -> str:
        return f"<MCP {self.name}>"

    @property
    def fingerprint(self) -> str:
        """A fingerprint of these settings. What the server does with them cannot be known without asking it."""
        return digest([self.server | {"folder": None}, self.only, self.prefix])

    def tools(self, record: RecordUse) -> list["MCPTool"]:
        """Those that it lists. If it is down, those that it last listed, whose calls fail until it is back."""
        listing = self.listing
        with listing.lock:
            if time.monotonic() >= listing.good_until:
                self._list(listing)
        if listing.tools is None:
            about = f"The MCP server {self.name} could not be reached, so its tools are missing. This tells you why."
            return [
                MCPTool(self, {"name": f"mcp_{self.fingerprint[:8]}", "description": about}, record, listing.failure)
            ]
        names = [tool["name"] for tool in listing.tools]
        gated = self.approve if isinstance(self.approve, Collection) else ()
        if unknown := [name for name in (*(self.only or ()), *gated) if name not in names]:
            raise UsageError(f"The MCP server {self.name} has no tool {unknown[0]}. It has: {', '.join(names[:50])}.")
        offered = [tool for tool in listing.tools if self.only is None or tool["name"] in self.only]
        return [MCPTool(self, tool, record) for tool in offered]

    @property
    def listing(self) -> "Listing":
        return Listings.get().by_server.setdefault(digest(self.server), Listing())

    def unrecorded_uses(self) -> list[Json]:
        """Each use of the credential for a listing, once. Tools are listed before there is a run to record it."""
        with (listing := self.listing).lock:
            uses, listing.unrecorded = listing.unrecorded, []
        return uses

    def request(self, session_id: str, on_use: OnUse, tool: str | None, input: Json, seconds: float) -> Any:
        def named(use: Json) -> None:
            on_use(use | {"action": f"{use['action']} on {self.name}"})

        with (running := proxy()).granted(session_id, seconds, named, servers=[self.server]) as granted:
            return running.ask("mcp", **granted._asdict(), server=self.server, tool=tool, input=input, seconds=seconds)

    def _list(self, listing: "Listing") -> None:
        self._check()
        import platformdirs

        kept = platformdirs.user_cache_path("agentnb", appauthor=False) / "mcp" / f"{digest(self.server)}.json"
        try:
            listing.tools = self.request("", listing.unrecorded.append, None, {}, min(self.timeout, LISTING_SECONDS))
        except (ProxyError, UsageError) as error:
            listing.failure = f"The MCP server {self.name} could not be used: {error}"
            listing.good_until = time.monotonic() + FAILURE_LASTS_SECONDS
            warnings.warn(listing.failure, stacklevel=1)
            with suppress(OSError, ValueError):
                listing.tools = json.loads(kept.read_text())
        else:
            listing.good_until = time.monotonic() + LISTING_LASTS_SECONDS
            with suppress(OSError):
                write_private(kept, json.dumps(listing.tools))

    def _check(self) -> None:
        extras.require("mcp")
        if name := self.server["credential"]:
            if self.server["url"]:
                Credential.load(name).check_bound_to(Origin.of(self.server["url"]))
            else:
                Credential.load(name).check_for_programs()


class Listing:
    """A server's tools, as this process last heard of them."""

    def __init__(self) -> None:
        self.tools: list[Json] | None = None
        self.failure = ""
        self.good_until = float("-inf")
        self.unrecorded: list[Json] = []  # uses of the credential that no session has been told of
        self.lock = threading.Lock()


class Listings(Service):
    """Each server's listing, by a digest of its settings."""

    def __init__(self) -> None:
        self.by_server: dict[str, Listing] = {}

    def close(self) -> None:
        for listing in list(self.by_server.values()):
            listing.good_until = float("-inf")


@dataclass(frozen=True)
class MCPTool:
    mcp: MCP
    listed: Json
    record: RecordUse
    failure: str | None = None  # set if this only stands for tools that could not be listed
    idempotent = False  # a server's own hints are not to be relied on
    lane = None

    @property
    def name(self) -> str:
        return portable_name(self.mcp.prefix + self.listed["name"])

    @property
    def definition(self) -> Json:
        about = self.listed.get("description") or self.listed.get("title") or self.name
        return {"name": self.name, "description": about, "input_schema": portable_schema(self._schema)}

    def needs_approval(self, input: Json) -> bool:
        approve, name = self.mcp.approve, self.listed["name"]
        if callable(approve):
            return bool(approve(name, self._arguments(input)))
        return name in approve if isinstance(approve, Collection) else bool(approve)

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        if self.failure:
            raise ToolError(self.failure)
        on_use, name, arguments = partial(self.record, call), self.listed["name"], self._arguments(input)
        try:
            return result_of(self.mcp.request(call.session_id, on_use, name, arguments, self.mcp.timeout))
        except (ProxyError, UsageError) as error:
            raise ToolError(f"The call to the MCP server {self.mcp.name} failed: {error}") from None

    @property
    def _schema(self) -> Json:
        return dict(self.listed.get("inputSchema", {}))

    def _arguments(self, input: Json) -> Json:
        return with_own_names(input, parameters_of(self._schema))


def address_of(server: Any) -> tuple[str | None, list[str]]:
    """Its URL, or else its command."""
    if isinstance(server, str) and re.match(r"\w+://", server):
        Origin.of(server)
        return server, []
    with suppress(TypeError, ValueError):
        if command := shlex.split(server) if isinstance(server, str) else list(map(os.fspath, server)):
            return None, command
    raise UsageError('nb.MCP takes a URL, or a command such as ["python", "server.py"].')


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
