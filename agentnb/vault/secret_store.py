"""The secrets themselves: in the system's keyring, or else in files that only the user can read."""

import dataclasses
import json
from contextlib import suppress

import keyring
from filelock import BaseFileLock, FileLock
from keyring.errors import KeyringError, PasswordDeleteError

from agentnb.errors import UsageError
from agentnb.vault.credentials import Credential, folder, path_of, write_private

SERVICE = "agentnb"


@dataclasses.dataclass(frozen=True, repr=False)
class Secret:
    token: str = ""  # what is sent
    refresh_token: str = ""
    client_secret: str = ""
    expires_at: float | None = None


def locked(name: str) -> BaseFileLock:
    """Return the lock to hold while a secret changes, since a refresh token may be good for one exchange only."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(path_of(name, "lock"), mode=0o600)


def store(credential: Credential, secret: Secret) -> Credential:
    text = json.dumps(dataclasses.asdict(secret))
    try:
        keyring.set_password(SERVICE, credential.name, text)
        in_keyring = keyring.get_password(SERVICE, credential.name) == text  # the null keyring keeps nothing
    except KeyringError:
        in_keyring = False
    if in_keyring:
        path_of(credential.name, "secret").unlink(missing_ok=True)
    else:
        write_private(path_of(credential.name, "secret"), text)
    credential = dataclasses.replace(credential, in_keyring=in_keyring)
    credential.save()
    return credential


def read(credential: Credential) -> Secret:
    try:
        if credential.in_keyring:
            return Secret(**json.loads(keyring.get_password(SERVICE, credential.name) or ""))
        return Secret(**json.loads(path_of(credential.name, "secret").read_text()))
    except (KeyringError, OSError, ValueError, TypeError):
        advice = "Unlock the keyring, or set it again" if credential.in_keyring else "Set it again"
        raise UsageError(f"The secret of the credential {credential.name} cannot be read. {advice}.") from None


def remove(credential: Credential) -> None:
    if credential.in_keyring:
        try:
            with suppress(PasswordDeleteError):
                keyring.delete_password(SERVICE, credential.name)
        except KeyringError as error:
            raise UsageError(f"The keyring did not let go of {credential.name}: {error}") from None
    for suffix in "secret", "json":
        path_of(credential.name, suffix).unlink(missing_ok=True)
