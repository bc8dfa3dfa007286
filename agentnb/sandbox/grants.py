"""What a sandbox may be given beyond its workspace: a git repository, or a host. Making one contacts nothing."""

import re
import shlex
from dataclasses import KW_ONLY, dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from agentnb.errors import UsageError
from agentnb.support import extras
from agentnb.support.paths import leads_outside
from agentnb.vault.credentials import Credential, check_name
from agentnb.vault.hosts import Host, Origin, Route

REPOSITORY_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~%+@-]+)+", re.ASCII)


@dataclass(frozen=True)
class Network:
    """Lets the sandbox's code make HTTP and HTTPS requests to one host.

    host: such as "pypi.org" or "localhost:8000". Without a port, 443 and 80.
    credential: the name of one in the vault, which the proxy adds to each request.
    """

    host: str
    _: KW_ONLY
    credential: str | None = None

    def __post_init__(self) -> None:
        Host.parse(self.host)
        if self.credential is not None:
            check_name(self.credential)

    @property
    def route(self) -> Route:
        return Route(str(Host.parse(self.host)), self.credential)

    def __repr__(self) -> str:
        return f"<Network {self.route.host}{signed_with(self.credential)}>"

    def __str__(self) -> str:
        """Describe the grant to the model."""
        signed = ", where your requests are authenticated for you" if self.credential else ""
        return f"HTTP and HTTPS to {self.route.host}{signed}"


@dataclass(frozen=True)
class Git:
    """A repository that is cloned into the sandbox's workspace, where plain `git pull` then works.

    url: its HTTPS address. A user in it (https://me@host/…) is the one whose password the credential is.
    credential: the name of one in the vault, which the proxy adds to git's requests.
    push: whether `git push` works too.
    branch, depth: as for `git clone`.
    folder: where it goes in the workspace. By default, the repository's name.
    """

    url: str
    _: KW_ONLY
    credential: str | None = None
    push: bool = False
    branch: str | None = None
    depth: int | None = None
    folder: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not self.url.startswith(("https://", "http://")):
            raise UsageError("nb.Git takes a repository's https:// address, not an SSH one or a path.")
        if not REPOSITORY_PATH.fullmatch(self.route.repository or "") or urlsplit(self.url).query:
            raise UsageError(f"Expected a repository's address, such as {self.route.host}/team/project.git.")
        if self.credential is not None:
            check_name(self.credential)
        if not isinstance(self.push, bool):
            raise UsageError(f"push is True or False, not {self.push!r:.60}.")
        if self.depth is not None and not (isinstance(self.depth, int) and self.depth > 0):
            raise UsageError(f"depth is a number of commits, 1 or more, not {self.depth!r:.60}.")
        if leads_outside(self.place):
            raise UsageError(f"folder must lie inside the workspace, which {self.folder!r} does not.")

    @property
    def route(self) -> Route:
        origin, parts = Origin.of(self.url), urlsplit(self.url)
        path = parts.path.rstrip("/").removesuffix(".git")
        return Route(str(origin), self.credential, path, self.push, parts.username and unquote(parts.username))

    @property
    def remote(self) -> str:
        """The address without its user, whose password git would ask for."""
        return self.route.host + urlsplit(self.url).path.rstrip("/")

    @property
    def place(self) -> str:
        return str(self.folder or unquote(PurePosixPath(self.route.repository or "").name))

    def clone_command(self) -> str:
        """Return the command that clones the repository, unless a snapshot has brought the clone back."""
        options = [f"--{name}={value}" for name, value in [("branch", self.branch), ("depth", self.depth)] if value]
        clone = shlex.join(["git", "clone", "--quiet", *options, "--", self.remote, self.place])
        return f"[ -e {shlex.quote(self.place)}/.git ] || {clone}"

    def __repr__(self) -> str:
        return f"<Git {self.remote}{signed_with(self.credential)}{', may push' * self.push}>"

    def __str__(self) -> str:
        """Describe the grant to the model."""
        rights = "pull and push" if self.push else "pull, but not push"
        return f"{self.remote}, cloned in {self.place}/, where git can {rights}"


Grant = Git | Network


def signed_with(credential: str | None) -> str:
    return f" with {credential}" if credential else ""


def check(grant: Grant) -> None:
    """Raise now what the proxy would refuse later. It reads no secret."""
    extras.require("vault")
    if grant.credential:
        Credential.load(grant.credential).check_bound_to(*Host.parse(grant.route.host).origins())
