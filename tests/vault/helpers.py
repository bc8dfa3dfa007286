import io
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

from agentnb.cli.main import main

API_SECRET, GIT_SECRET, MCP_SECRET = "dummy-api-secret/7f3a9c", "dummy-git-secret-51be02", "dummy-mcp-secret-c4d810"


def isolated(folder):
    """Variables that keep the vault in `folder`, and away from the machine's keyring."""
    return {
        "XDG_CONFIG_HOME": str(folder / "config"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
    }


def keep(name, secret, *options):
    with patch.object(sys, "stdin", io.StringIO(f"{secret}\n")), redirect_stdout(io.StringIO()):
        assert main(["vault", "set", name, *options]) == 0


def payloads(session, *kinds):
    return [event.payload for event in session[:] if event.kind in kinds]


def results(session):
    """Each call's error, or else its output."""
    return [call.get("error") or call["output"] for call in payloads(session, "tool_completed", "tool_failed")]


def uses(session):
    return [(use["credential"], use["action"]) for use in payloads(session, "credential_used")]
