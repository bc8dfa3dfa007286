"""Other users, installations, kernels and systems than the ones that the tests run on."""

import os
import pickle
import re
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from agentnb.errors import SandboxError, UsageError
from agentnb.sandbox.local import LocalSandbox, launcher
from agentnb.sandbox.local.confinement import landlock, policy, seatbelt
from agentnb.sandbox.protocol import Sandbox
from agentnb.sandbox.share_manifest import ShareManifest
from tests.sandbox.helpers import CHECKOUT, run, share, unavailable

NOBODY = 65534


def test_the_contract_holds_for_an_ordinary_user():
    if os.getuid() != 0 or not shutil.which("bwrap"):
        unavailable("changing user needs root and bubblewrap")
    # Python may be installed in root's home. A private mount table shows the user that much of it and no more.
    needed = [Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), CHECKOUT]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 1}
    command = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL"]
    command += [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    command += [word for path in needed for word in ("--dir", path, "--ro-bind", path, path)]
    command += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--inh-caps=-all"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        command += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        environment = {"PATH": os.environ["PATH"], "HOME": home, "CI": os.environ.get("CI", "")}
        contract = Path(__file__).with_name("test_contract.py")
        done = subprocess.run([*command, contract], cwd=CHECKOUT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_venv_that_is_the_notebooks_folder_shows_only_its_packages(backend, tmp_path):
    venv.create(tmp_path, symlinks=True)
    packages = next(tmp_path.glob("lib/python*/site-packages"))
    (packages / "installed.py").write_text("")
    (tmp_path / ".env").write_text("dummy")
    kernel_code = f"""
import sys; sys.path += {[str(CHECKOUT), *site.getsitepackages()]!r}
from agentnb.sandbox.local import LocalSandbox
script = "python -c 'import installed; print(1)'; cat {tmp_path}/.env {tmp_path}/bin/activate 2>/dev/null"
print(LocalSandbox({backend!r}).provision(None).execute("bash", script).output)
"""
    command = [tmp_path / "bin/python", "-c", kernel_code]
    assert subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "HOME": str(tmp_path)}).strip() == b"1"


def test_a_notebook_inside_a_readable_folder_is_left_out(monkeypatch, tmp_path):
    for name in "programs", "projects/mine":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setattr(policy, "SYSTEM", str(tmp_path))
    monkeypatch.chdir(tmp_path / "projects/mine")
    assert [path for path in policy.readable_paths([]) if path.is_relative_to(tmp_path)] == [tmp_path / "programs"]


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
@pytest.mark.parametrize("version", [1, 4])
def test_seccomp_closes_what_an_older_landlock_leaves_open(start, backend, blobs, monkeypatch, tmp_path, version):
    version = min(version, landlock.kernel_version())
    monkeypatch.setattr(landlock, "kernel_version", lambda: version)
    (original := tmp_path / "big").write_text("rows")
    box = start(backend)  # whose self-test includes signals
    box.receive([share(blobs, "big", ShareManifest(in_place={"big": str(original)}))])
    for code in "os.truncate('big', 0)", "os.open('big', os.O_TRUNC)":
        assert "PermissionError" in box.execute("python", f"import os; {code}").error
    assert run(box, "echo a > mine; echo b > mine; cat mine big", "bash") == "b\nrows"


def test_a_backend_that_confines_nothing_fails_its_self_test(start, monkeypatch):
    monkeypatch.setitem(launcher.BACKENDS, "bubblewrap", launcher.BACKENDS["unconfined"])
    with pytest.raises(SandboxError) as raised:
        start("bubblewrap")
    for part in "read a file", "write a file", "environment", "signal", "network", "apt install", '"unconfined"':
        assert part in str(raised.value)


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
def test_auto_falls_back_when_bubblewrap_cannot_start(start, backend, monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert start().confinement == "landlock"
    with pytest.raises(SandboxError, match="No permissions to create a namespace"):
        start("bubblewrap")


def test_seatbelt_denies_by_default_and_keeps_paths_out_of_its_profile(monkeypatch, tmp_path):
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", sys.executable)
    odd = Path('/data/") (allow default')
    _, _, profile, *definitions = seatbelt.prepare(policy.Policy(tmp_path, [odd])).prefix
    assert "(deny default)" in profile and "allow default" not in profile and "network" not in profile
    assert profile.count("(") == profile.count(")")
    assert f"-DREAD0={odd}" in definitions


def test_seatbelt_closes_both_ways_to_another_process_s_environment():
    """By its text alone: no Mac has run it."""
    rules = re.sub(r";.*", "", seatbelt.BASE_PROFILE)
    assert re.findall(r"\((\w+) [^()]*process-info\S*?(?: \(target (\S+)\))?\)", rules) == [
        ("deny", ""),
        ("allow", "self"),
        ("allow", "same-sandbox"),
    ]
    [sysctls] = re.findall(r"\(allow sysctl-read (.*?)\)\)", rules, re.DOTALL)
    assert not any("kern.procargs2".startswith(name) for name in re.findall(r'"(.*?)"', sysctls))


def test_windows_is_pointed_to_wsl(monkeypatch, blobs):
    with monkeypatch.context() as patch, pytest.raises(SandboxError, match="WSL"):
        patch.setattr(sys, "platform", "win32")
        LocalSandbox().provision(blobs, None)


def test_importing_loads_nothing_of_the_machinery():
    code = "import sys, agentnb.sandbox.local, agentnb.sharing, agentnb.tools.code; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=CHECKOUT, text=True).split()
    assert "agentnb.tools.box_pool" in loaded
    assert not {"agentnb.sandbox.local.process", "agentnb.vault", "cloudpickle", "pydantic", "xxhash"}.intersection(
        loaded
    )


def test_the_recipe_is_a_plain_value():
    sandbox = LocalSandbox("landlock", timeout=5)
    assert isinstance(sandbox, Sandbox) and pickle.loads(pickle.dumps(sandbox)) == sandbox
    assert sandbox.isolated and not LocalSandbox("unconfined").isolated


@pytest.mark.parametrize("mistake", [{"confinement": "docker"}, {"timeout": 0}, {"max_memory": "1GB"}])
def test_mistakes_are_named(mistake):
    with pytest.raises(UsageError, match=next(iter(mistake))):
        LocalSandbox(**mistake)
