"""What the vault knows about each credential, apart from its secret. The kernel may read all of this."""

import json
import os
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from agentnb.errors import UsageError
from agentnb.vault.hosts import Host, Origin

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Credential:
    name: str
    hosts: list[str]
    user: str | None = None  # it is sent as this user's password
    header: str | None = None  # it is sent as this header's value
    variable: str | None = None  # a stdio MCP server may get it, in this environment variable
    token_url: str | None = None  # it is an OAuth refresh token, exchanged here
    client_id: str | None = None
    in_keyring: bool = False

    @classmethod
    def load(cls, name: str) -> "Credential":
        try:
            return cls(**json.loads(path_of(name, "json").read_text()))
        except FileNotFoundError:
            # Not named, since a secret is easily pasted in the name's place.
            known = ", ".join(names()) or "none"
            raise UsageError(
                f"The vault has no credential of that name (it has: {known}). "
                "Add it in a terminal: agentnb vault set NAME --host HOST"
            ) from None
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot read {path_of(name, 'json')} ({error}). Set the credential again.") from None

    def save(self) -> None:
        write_private(path_of(self.name, "json"), json.dumps(asdict(self), indent=2))

    def check_bound_to(self, *origins: Origin) -> None:
        """Raise unless the secret may go to one of `origins`."""
        if not any(Host.parse(host).may_receive(origin) for host in self.hosts for origin in origins):
            only = f"{', '.join(self.hosts)}, over HTTPS" if self.hosts else "no host"
            raise UsageError(f"The credential {self.name} is not sent to {origins[0]}: it is bound to {only}.")

    def check_for_programs(self) -> str:
        """Return the variable in which a program gets the secret."""
        if not self.variable:
            raise UsageError(f"The credential {self.name} is given to no program. Set it again with --env VARIABLE.")
        return self.variable


def check_name(name: object) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError("A credential goes by its name in the vault: up to 64 letters, digits, _, . or -.")


def folder() -> Path:
    import platformdirs

    return platformdirs.user_config_path("agentnb", appauthor=False) / "vault"


def names() -> list[str]:
    return sorted(path.stem for path in folder().glob("*.json"))


def path_of(name: str, suffix: str) -> Path:
    check_name(name)
    return folder() / f"{name}.{suffix}"


def write_private(path: Path, text: str) -> None:
    """Write a file, whole or not at all, that is at no moment readable by another user."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "w") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    os.replace(draft, path)
