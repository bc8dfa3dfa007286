"""PostgreSQL addresses. A log is known by its URL less the password, which stays in this process's memory."""

import re
from urllib.parse import unquote

from agentnb.errors import UsageError
from agentnb.support.redaction import protect
from agentnb.support.runtime import Service

URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/?]*))?@)?"
    r"(?P<place>[^@/?]*(?:/[^@?]*)?)(?:\?(?P<options>[^@]*))?"
)
SECRETS = ("password", "sslpassword")


class Passwords(Service):
    """The secrets of each address."""

    is_inherited = True

    def __init__(self) -> None:
        self.by_address: dict[str, dict[str, str]] = {}


def is_address(location: object) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def address_of(url: str) -> str:
    """Return a URL without its secrets, and remember those for `secrets_for`."""
    if not (parts := URL.fullmatch(url)):
        raise UsageError(
            "That is not a URL such as postgresql://user:password@host:5432/database."
            " Percent-encode any @, / or ? in the password."
        )
    options = [option.partition("=") for option in (parts["options"] or "").split("&") if option]
    secrets = {"password": parts["password"]} | {unquote(key): value for key, _, value in options}
    secrets = {key: unquote(value) for key, value in secrets.items() if key in SECRETS and value}
    shown = "&".join("".join(option) for option in options if unquote(option[0]) not in SECRETS)
    user = f"{parts['user']}@" if parts["user"] else ""
    address = f"postgresql://{user}{parts['place']}" + (f"?{shown}" if shown else "")
    Passwords.get().by_address.setdefault(address, {}).update(secrets)
    for secret in secrets.values():
        protect(secret)
    return address


def secrets_for(address: str) -> dict[str, str]:
    return Passwords.get().by_address.get(address, {})
