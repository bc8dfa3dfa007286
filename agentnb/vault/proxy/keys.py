"""A credential with its secret: how it is sent, and how an OAuth token is kept fresh."""

import asyncio
import base64
import dataclasses
import json
import time
from urllib.parse import quote, quote_plus

import aiohttp

from agentnb.errors import UsageError
from agentnb.vault import secret_store
from agentnb.vault.credentials import Credential
from agentnb.vault.hosts import Origin
from agentnb.vault.proxy.outbound import outer_proxy
from agentnb.vault.proxy.scrubbing import Scrubber

EXPIRY_MARGIN_SECONDS = 30  # a token is not sent this close to its end
REFRESH_SECONDS = 30


class Key:
    def __init__(self, name: str) -> None:
        self.credential = Credential.load(name)
        self._secret = secret_store.read(self.credential)
        self._spellings: set[str] = set()  # every form in which a server has seen a secret, or might repeat it

    @property
    def can_refresh(self) -> bool:
        return bool(self.credential.token_url)

    def scrubber(self) -> Scrubber:
        return Scrubber(self._spellings)

    def follow(self, newer: "Key") -> None:
        """Send what `newer` does from now on. What was sent before is still struck from replies."""
        self.credential, self._secret = newer.credential, newer._secret
        self._spellings |= newer._spellings

    async def token(self, *, rejected: bool = False) -> str:
        """Return the token to send, refreshed if need be.

        `rejected` says that a server has just turned the current one down.
        """
        secret = self._secret
        if self.can_refresh and (rejected or not is_fresh(secret)):
            secret = self._secret = await asyncio.to_thread(self._refreshed, secret)
        for text in filter(None, [secret.token, secret.refresh_token, secret.client_secret]):
            escaped = json.dumps(text)[1:-1]
            self._spellings |= {text, quote(text), quote_plus(text), escaped, escaped.replace("/", r"\/")}
        return secret.token

    async def header(self, origin: Origin, *, user: str | None = None, rejected: bool = False) -> dict[str, str]:
        """Return the header with the secret, which gets into a request in no other way.

        With a `user`, it goes as a password.
        """
        self.credential.check_bound_to(origin)
        token = await self.token(rejected=rejected)
        if user := user or self.credential.user:
            pair = base64.b64encode(f"{user}:{token}".encode()).decode()
            self._spellings |= {pair.rstrip("="), quote_plus(pair.rstrip("="))}
            return {"Authorization": f"Basic {pair}"}
        return {self.credential.header: token} if self.credential.header else {"Authorization": f"Bearer {token}"}

    def _refreshed(self, stale: secret_store.Secret) -> secret_store.Secret:
        """Exchange the refresh token and store the result.

        This runs in a thread, so that a cancelled request cannot lose a refresh token that has just been replaced.
        """
        with secret_store.locked(self.credential.name):
            if Credential.load(self.credential.name) != self.credential:
                raise UsageError(f"The credential {self.credential.name} has just been changed. Try again.")
            secret = secret_store.read(self.credential)
            if secret.token == stale.token or not is_fresh(secret):  # or another request or kernel has done it
                secret = asyncio.run(exchange(self.credential, secret))
                self.credential = secret_store.store(self.credential, secret)
            return secret


def is_fresh(secret: secret_store.Secret) -> bool:
    return bool(secret.token) and (secret.expires_at is None or time.time() < secret.expires_at - EXPIRY_MARGIN_SECONDS)


async def exchange(credential: Credential, secret: secret_store.Secret) -> secret_store.Secret:
    assert credential.token_url
    form = {"grant_type": "refresh_token", "refresh_token": secret.refresh_token}
    form |= {"client_id": credential.client_id} if credential.client_id else {}
    form |= {"client_secret": secret.client_secret} if secret.client_secret else {}
    failure = f"The credential {credential.name} could not be refreshed"
    try:
        async with aiohttp.request(
            "POST",
            credential.token_url,
            data=form,
            headers={"Accept": "application/json"},
            allow_redirects=False,
            proxy=outer_proxy(Origin.of(credential.token_url)),
            timeout=aiohttp.ClientTimeout(REFRESH_SECONDS),
        ) as response:
            if response.status != 200:
                raise UsageError(f"{failure}: its server answered {response.status}. It may have to be set again.")
            issued = await response.json()
        return dataclasses.replace(
            secret,
            token=str(issued["access_token"]),
            refresh_token=issued.get("refresh_token") or secret.refresh_token,
            expires_at=time.time() + float(issued["expires_in"]) if issued.get("expires_in") else None,
        )
    except UsageError:
        raise
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{failure} ({type(error).__name__}).") from None  # its text may quote the reply
