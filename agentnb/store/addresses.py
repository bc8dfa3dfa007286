"""A PostgreSQL log is known by its address: its URL less the password, which stays in this process's memory."""

import re
import sys
from urllib.parse import unquote

from agentnb.errors import UsageError
from agentnb.redaction import protect

URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/?]*))?@)?"
    r"(?P<place>[^@/?]*(?:/[^@?]*)?)(?:\?(?P<options>[^@]*))?"
)
SECRETS = ("password", "sslpassword")

# Kept outside this module, so that they outlast a reload of the extension, as the stores do.
_secrets: dict[str, dict[str, str]] = vars(sys).setdefault("_agentnb_database_secrets", {})


def is_address(location: object) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def address_of(url: str) -> str:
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
    address = f"postgresql://{user}{parts['place']}{'?' * bool(shown)}{shown}"
    _secrets.setdefault(address, {}).update(secrets)
    for secret in secrets.values():
        protect(secret)
    return address


def secrets_for(address: str) -> dict[str, str]:
    return _secrets.get(address, {})
