import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentnb.cli import doctor
from agentnb.cli.main import main
from agentnb.sandbox.local import launcher
from agentnb.support.redaction import KEY_VARIABLE
from agentnb.views.html import asset

KEY = "dummy-key-for-the-doctor"


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in list(filter(KEY_VARIABLE.fullmatch, os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture
def pretend(monkeypatch):
    """Makes packages seem to have these versions, or with None to be missing."""
    real = doctor.version_of
    return lambda **given: monkeypatch.setattr(doctor, "version_of", lambda name: given.get(name, real(name)))


def test_the_command_passes_here_and_names_keys_without_their_values(tmp_path):
    environment = os.environ | {"GEMINI_API_KEY": KEY, "HF_TOKEN": KEY, "OPENAI_API_KEY": " "}
    command = [Path(sys.executable).with_name("agentnb"), "doctor"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    for part in "passes its self-test", "Python runs in it", "not tried: GEMINI_API_KEY, HF_TOKEN\n", "pandas==":
        assert part in done.stdout
    assert "ANTHROPIC_API_KEY, for the default model, is not set" in done.stdout
    assert KEY not in done.stdout and not list(tmp_path.iterdir())


def test_a_confinement_that_leaks_fails_and_the_rest_is_checked_with_no_connection(monkeypatch, capsys):
    for name in "bubblewrap", "landlock", "seatbelt":
        monkeypatch.setitem(launcher.BACKENDS, name, launcher.BACKENDS["unconfined"])
    contacted = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: contacted.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: contacted.append(host))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "could read a file outside" in report and "apt install bubblewrap" in report
    assert report.count("FAIL") == 1 and "Extras" in report and contacted == []


def test_a_library_that_is_too_old_or_missing_fails_with_its_command(pretend):
    pretend(pandas="2.1.4", xxhash=None)
    old, missing = (finding for finding in doctor.versions() if finding.status == "FAIL")
    assert old[1:] == ("pandas is 2.1.4, and must be >=2.2.2", 'Run: pip install "pandas>=2.2.2"')
    assert missing.text == "xxhash is not installed"


def test_a_missing_extra_is_one_line_and_counts_for_those_that_include_it(pretend):
    pretend(aiohttp=None, mcp="2.4.1", jupyterlab="4.3.0")
    found = {finding.text.partition(",")[0]: finding for finding in doctor.extras()}
    assert found["lab"].status == "ok"
    for extra in "vault", "mcp":
        assert found[extra].text.endswith(f'aiohttp is not installed. In the clone: pip install ".[{extra}]"')
        assert (found[extra].status, found[extra].remedy) == ("note", "")


def test_the_extension_is_missing_then_of_another_version_then_right(monkeypatch, pretend, tmp_path):
    def notes():
        return "\n".join(finding.text for finding in doctor.extension() if finding.status != "ok" and finding.remedy)

    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda _: [tmp_path])
    pretend(jupyterlab=None, notebook=None, nbclassic=None)
    assert all(part in notes() for part in ("no Jupyter front end", "agentnb's extension is missing", "anywidget"))
    for name in "agentnb", *doctor.WIDGET_EXTENSIONS:
        (tmp_path / name / "static").mkdir(parents=True)
        (tmp_path / name / "package.json").write_text("{}")
    (script := tmp_path / "agentnb/static/page.js").write_text("// older")
    pretend(jupyterlab="3.6.7", notebook=None)
    assert "another version" in notes() and "needs JupyterLab 4" in notes()
    script.write_text(asset("jupyterlab/static/page.js"))
    pretend(jupyterlab="4.2.0", notebook=None)
    assert notes() == ""


def test_a_check_that_breaks_is_a_failure_with_its_cause(monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyter_core.paths", None)
    *_, last = doctor.findings_of(doctor.extension)
    assert last.status == "FAIL" and "jupyter_core.paths" in last.text and last.remedy
