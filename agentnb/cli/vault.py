"""`agentnb vault`: keeps credentials. A secret is never an argument, which the shell's history and `ps` would show."""

import argparse
import getpass
import re
import sys

from agentnb.errors import UsageError
from agentnb.support import extras
from agentnb.vault.credentials import Credential, check_name, folder, names
from agentnb.vault.hosts import Host, Origin

SHORTEST_SECRET = 6  # a shorter one would be struck from replies where it occurs by chance


def configure(vault: argparse.ArgumentParser) -> None:
    """Add the subcommands of `agentnb vault` to its parser."""
    vault.set_defaults(run=run)
    commands = vault.add_subparsers(required=True)

    setting = commands.add_parser("set", help="keep a secret, read from a hidden prompt or standard input")
    setting.set_defaults(command=set_credential)
    setting.add_argument("name")
    setting.add_argument("--host", action="append", default=[], help="a host[:port] that may get it; repeatable")
    setting.add_argument("--env", metavar="VARIABLE", help="let stdio MCP servers have it, in this variable")
    form = setting.add_mutually_exclusive_group()
    form.add_argument("--user", help="send it as this user's password, not as a bearer token")
    form.add_argument("--header", help="send it as this header, such as X-Api-Key, not as a bearer token")
    oauth = setting.add_argument_group("OAuth", "The secret is a refresh token.")
    oauth.add_argument("--token-url", metavar="URL", help="where it is exchanged for access tokens")
    oauth.add_argument("--client-id", metavar="ID")
    oauth.add_argument("--with-client-secret", action="store_true", help="read the client's secret too, as line two")

    commands.add_parser("list", help="show names and hosts, never secrets").set_defaults(command=list_credentials)

    removing = commands.add_parser("remove", help="delete a credential")
    removing.set_defaults(command=remove_credential)
    removing.add_argument("name")


def run(options: argparse.Namespace) -> int:
    extras.require("vault")
    options.command(options)
    return 0


def set_credential(options: argparse.Namespace) -> None:
    from agentnb.vault import secret_store

    credential = described_by(options)
    if credential.token_url:
        refresh_token = ask("Refresh token")
        client_secret = ask("Client secret") if options.with_client_secret else ""
        secret = secret_store.Secret(refresh_token=refresh_token, client_secret=client_secret)
    else:
        secret = secret_store.Secret(ask("Secret"))
    if not sys.stdin.isatty() and sys.stdin.read().strip():
        raise UsageError("A secret is one line, and standard input has more. Nothing was kept.")
    with secret_store.locked(credential.name):
        print(f"Kept {summary(secret_store.store(credential, secret))}")


def list_credentials(options: argparse.Namespace) -> None:
    print("\n".join(summary(Credential.load(name)) for name in names()) or "The vault is empty.")


def remove_credential(options: argparse.Namespace) -> None:
    from agentnb.vault import secret_store

    credential = Credential.load(options.name)
    with secret_store.locked(credential.name):
        secret_store.remove(credential)
    print(f"Removed {credential.name}.")


def described_by(options: argparse.Namespace) -> Credential:
    check_name(options.name)
    if not options.host and not options.env:
        raise UsageError("Say where the secret may go: --host HOST, or --env VARIABLE for a stdio MCP server.")
    for word in options.header, options.env:
        if word is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", word):
            raise UsageError("--header and --env take a name only, such as X-Api-Key or GITHUB_TOKEN.")
    if options.token_url:
        if (origin := Origin.of(options.token_url)).scheme != "https" and not origin.is_loopback:
            raise UsageError("--token-url must start with https://.")
    elif options.client_id or options.with_client_secret:
        raise UsageError("An OAuth client also needs --token-url.")
    hosts = [str(Host.parse(host)) for host in options.host]
    return Credential(
        options.name, hosts, options.user, options.header, options.env, options.token_url, options.client_id
    )


def ask(what: str) -> str:
    secret = (getpass.getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.readline()).strip()
    if len(secret) < SHORTEST_SECRET or not (secret.isascii() and secret.isprintable()):
        raise UsageError(f"The {what.lower()} must be one line of at least {SHORTEST_SECRET} ASCII characters.")
    return secret


def summary(credential: Credential) -> str:
    receivers = [*credential.hosts, *([f"stdio servers as ${credential.variable}"] if credential.variable else [])]
    kind = "OAuth token" if credential.token_url else "password" if credential.user else "token"
    place = "the system keyring" if credential.in_keyring else folder()
    return f"{credential.name}: {kind} for {', '.join(receivers)}, in {place}"
