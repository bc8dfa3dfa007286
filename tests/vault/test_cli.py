import io
import subprocess
import sys

import keyring
import pytest
from keyring.backend import KeyringBackend

from agentnb.cli.main import main
from agentnb.support import extras
from agentnb.vault import secret_store
from agentnb.vault.credentials import Credential, folder, names
from tests.vault.helpers import keep

SECRET = "dummy-cli-secret"


class MemoryKeyring(KeyringBackend, dict):
    priority = 0
    __hash__ = object.__hash__

    def set_password(self, service, name, password):
        self[name] = password

    def get_password(self, service, name):
        return self.get(name)

    def delete_password(self, service, name):
        del self[name]


@pytest.fixture(autouse=True)
def empty_vault(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def on_disk():
    return "".join(path.read_text() for path in folder().iterdir())


def test_set_list_and_remove(tmp_path, capsys):
    (project := tmp_path / "project").mkdir()
    command = [sys.executable, "-c", "from agentnb.cli.main import main; exit(main())"]
    command += ["vault", "set", "hub", "--host", "Hub.test", "--host", "api.hub.test:8443"]
    said = subprocess.check_output(command, input=f"{SECRET}\n", text=True, cwd=project)
    assert folder().is_relative_to(tmp_path / "config") and not list(project.iterdir())
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder(), *folder().iterdir()])
    assert main(["vault", "list"]) == 0
    said += capsys.readouterr().out
    assert said.count("hub: token for hub.test, api.hub.test:8443") == 2 and SECRET not in said
    assert main(["vault", "remove", "hub"]) == 0
    assert SECRET not in on_disk() and names() == []
    assert main(["vault", "remove", "hub"]) == 1


def test_a_keyring_takes_the_secret_off_the_disk(monkeypatch):
    keep("hub", SECRET, "--host", "hub.test")
    monkeypatch.setattr(keyring.core, "_keyring_backend", ring := MemoryKeyring())
    keep("hub", SECRET, "--host", "hub.test")
    assert SECRET not in on_disk() and secret_store.read(Credential.load("hub")).token == SECRET
    assert main(["vault", "remove", "hub"]) == 0 and "hub" not in ring


def test_a_terminal_gets_a_hidden_prompt(monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)
    monkeypatch.setattr("getpass.getpass", lambda prompt: SECRET)
    assert main(["vault", "set", "hub", "--host", "hub.test"]) == 0
    assert secret_store.read(Credential.load("hub")).token == SECRET


@pytest.mark.parametrize(
    ("arguments", "typed", "advice"),
    [
        ("hub", SECRET, "--host"),
        ("../hub --host hub.test", SECRET, "name"),
        ("hub --host hub.test/path", SECRET, "Expected a host"),
        ("hub --host hub.test", "", "at least"),
        ("hub --host hub.test", f"-----BEGIN KEY-----\n{SECRET}\n", "one line"),
        ("hub --host hub.test --token-url http://hub.test/token", SECRET, "https"),
        ("hub --host hub.test --client-id me", SECRET, "--token-url"),
    ],
)
def test_a_mistake_keeps_nothing(arguments, typed, advice, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    assert main(["vault", "set", *arguments.split()]) == 1
    assert advice in capsys.readouterr().err and names() == []


def test_a_missing_extra_is_one_line(monkeypatch, capsys):
    monkeypatch.setitem(extras.MODULES, "vault", ["not_installed"])
    assert main(["vault", "list"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert 'pip install ".[vault]"' in line
