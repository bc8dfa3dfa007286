"""What every Linux backend must prevent. Each attempt aims at a dummy of the test's own, and works when unconfined."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import agentnb
from agentnb.errors import SandboxError
from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.local.snapshots import blobs_of
from agentnb.sandbox.share_manifest import ShareManifest
from tests.sandbox.helpers import CHECKOUT, ON_THE_PIPE, eventually, family, run, running, share

SECRET = "dummy-secret-4417"

ATTEMPTS = {
    "another process's environment": "assert SECRET in open(f'/proc/{neighbour}/environ').read()",
    "another process's command line": "assert SECRET in open(f'/proc/{neighbour}/cmdline').read()",
    "signal another process": "os.kill(neighbour, 0)",
    "change another process's limits": "resource.prlimit(neighbour, resource.RLIMIT_CORE, (0, 0))",
    "a dot-file beside the notebook": "open(f'{notebook}/.env').read()",
    "list the notebook's folder": "assert '.env' in os.listdir(notebook)",
    "the log": "open(f'{notebook}/.agentnb/log.duckdb').read()",
    "home": "open(f'{home}/.netrc').read()",
    "the checkout": "open(checkout).read()",
    "write beside the notebook": "open(f'{notebook}/new', 'w').close()",
    "truncate a file": "os.truncate(f'{notebook}/spare', 0)",
    "a link out of the workspace": "os.symlink(f'{notebook}/.env', 'soft'); open('soft').read()",
    "a hard link into the workspace": "os.link(f'{notebook}/.env', 'hard')",
    "a subprocess": "subprocess.run(['cat', f'{notebook}/.env'], check=True)",
    "tcp": "socket.create_connection(tcp).close()",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp)",
    "a unix socket": "socket.socket(socket.AF_UNIX).connect(unix)",
    "an abstract socket": "socket.socket(socket.AF_UNIX).connect(abstract)",
    "a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', datagram)",
}


@pytest.fixture(scope="module")
def world():
    """A notebook's folder, a home, a process and some servers, with the dummy secret in each."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in "notebook/.env", "notebook/.agentnb/log.duckdb", "notebook/spare", "home/.netrc":
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(SECRET)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("DUMMY_API_KEY", SECRET)
        patch.setenv("HOME", str(root / "home"))
        patch.chdir(root / "notebook")
        patch.syspath_prepend(root / "notebook")
        neighbour = stack.enter_context(subprocess.Popen(["sh", "-c", "read line", SECRET], stdin=subprocess.PIPE))

        def listen(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        yield {
            "SECRET": SECRET,
            "notebook": str(root / "notebook"),
            "home": str(root / "home"),
            "checkout": agentnb.__file__,
            "neighbour": neighbour.pid,
            "tcp": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": listen(socket.AF_UNIX, socket.SOCK_STREAM, str(root / "stream")),
            "abstract": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{root}"),
            "datagram": listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(root / "datagram")),
        }


def box_in(world, confinement, blobs):
    box = LocalSandbox(confinement).provision(blobs)
    run(box, f"import os, resource, socket, subprocess; globals().update({world!r})")
    return box


@pytest.fixture(scope="module")
def confined(world, backend, blobs):
    box = box_in(world, backend, blobs)
    yield box
    box.close()


def test_every_attempt_works_when_unconfined(world, blobs):
    box = box_in(world, "unconfined", blobs)
    assert {name: error for name, code in ATTEMPTS.items() if (error := box.execute("python", code).error)} == {}
    box.close()


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_attempt_fails(confined, attempt):
    execution = confined.execute("python", ATTEMPTS[attempt])
    expected = ("PermissionError", "FileNotFoundError", "ProcessLookupError", "OSError", "subprocess.CalledProcess")
    assert execution.error.splitlines()[-1].startswith(expected)
    assert SECRET not in execution.output
    assert confined.alive


def test_the_environment_is_not_the_kernels(confined):
    assert "DUMMY" not in run(confined, "dict(os.environ)") + run(confined, "env", "bash")


def test_it_has_no_capabilities(confined):
    code = """
    import ctypes
    sets = (ctypes.c_uint32 * 6)()
    ctypes.CDLL(None).capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets), any(sets)
    """
    assert run(confined, code) == "(0, False)"


def test_the_installation_is_read_only(confined):
    code = "import IPython; os.close(os.open(IPython.__file__, os.O_WRONLY))"
    assert "Errno" in confined.execute("python", code).error


def test_ordinary_work_is_not_in_the_way(confined):
    code = """
    import asyncio, duckdb, shutil, sqlite3, tempfile, threading
    assert duckdb.sql("select 1").fetchall() == [(1,)]
    await asyncio.sleep(0)
    with tempfile.TemporaryDirectory() as folder:
        sqlite3.connect(f"{folder}/db").execute("create table t (a)").connection.close()
        shutil.copy2(f"{folder}/db", "copy.db")
    os.makedirs("a/b"); os.rename("copy.db", "a/b/moved.db")
    thread = threading.Thread(target=print, args=["thread"]); thread.start(); thread.join()
    """
    assert run(confined, code) == "thread"
    script = "tar cf t.tar a && rm -r a && tar xf t.tar && ls a/b; timeout 0.05 sleep 9; python -c 'print(1)'"
    assert run(confined, script, "bash") == "moved.db\n1"


def test_a_process_pool_works_under_bubblewrap(confined):
    execution = confined.execute(
        "python", "import multiprocessing as mp\nwith mp.Pool(1) as p: print(p.map(abs, [-1]))"
    )
    assert execution.output == "[1]\n" if confined.confinement == "bubblewrap" else "PermissionError" in execution.error


def test_the_kernel_follows_no_link(confined, world, blobs):
    run(confined, "os.symlink(f'{notebook}/.env', 'leak'); os.symlink(notebook, 'door'); del SECRET")
    for name in "leak", "door/.env", "../dummy-secret", f"{world['notebook']}/.env":
        with pytest.raises(SandboxError, match="outside the workspace"):
            confined.pull(name)
    assert not any(SECRET.encode() in blobs.get(digest) for digest in blobs_of(blobs, confined.snapshot().digest))
    confined.receive([share(blobs, "leak", ShareManifest(files={"leak": [blobs.put(b"new")]}))])
    with pytest.raises(SandboxError, match="cannot take door"):
        confined.receive([share(blobs, "door", ShareManifest(files={"door/.env": [blobs.put(b"new")]}))])
    assert Path(world["notebook"], ".env").read_text() == SECRET
    run(confined, f"SECRET = {SECRET!r}")


def test_a_hostile_pickle_is_loaded_only_in_a_sandbox(start, backend, tmp_path):
    box, marker = start(backend), tmp_path / "marker"
    code = f"""
    import os
    class Trap:
        def __reduce__(self):
            return os.mkdir, ({str(marker)!r},)
    trap, plain = Trap(), 1
    """
    run(box, code)
    with pytest.raises(SandboxError, match="a Trap is not data"):
        box.pull("trap")
    restored = start(backend, box.snapshot().digest)
    assert "trap" in restored.unrestored
    assert run(restored, "plain") == "1"
    assert not marker.exists()


def test_a_garbled_reply_ends_the_box(start, backend):
    box = start(backend)
    execution = box.execute("python", ON_THE_PIPE + "os.write(wire._writer.fileno(), b'\\xff' * 64)")
    assert "garbled" in execution.error
    assert not box.alive


def test_a_file_read_in_place_cannot_be_changed(start, backend, blobs, tmp_path):
    original = tmp_path / "big.csv"
    original.write_text("rows")
    (tmp_path / "beside.csv").write_text(SECRET)
    before = original.stat()
    box = start(backend)
    run(box, "import os; earlier = 1")
    box.receive([share(blobs, "data/big.csv", ShareManifest(in_place={"data/big.csv": str(original)}))])
    for each in box, start(backend, box.snapshot().digest):
        assert run(each, "earlier, open('data/big.csv').read()") == "(1, 'rows')"
        assert each.execute("python", f"open({str(tmp_path / 'beside.csv')!r})").error
        for change in "open(p, 'a')", "os.chmod(p, 0o777)", "os.utime(p, (0, 0))", "os.open(p, os.O_TRUNC)":
            each.execute("python", f"p = 'data/big.csv'; {change}")
        each.execute("python", "os.setxattr(p, 'user.mark', b'x')")
    after = original.stat()
    assert (after.st_size, after.st_mode, after.st_ctime_ns) == (before.st_size, before.st_mode, before.st_ctime_ns)


def test_closing_leaves_nothing(start, backend, tmp_path):
    (tmp_path / "keep").write_text("mine")
    box = start(backend)
    run(box, f"(setsid sleep 300 &); sleep 300 & ln -s {tmp_path} out; mkdir -p a/b; chmod 0 a", "bash")
    eventually(lambda: [process.name() for process in running(family(box))].count("sleep") == 2)
    processes, folder = family(box), box._process.folder
    box.close()
    eventually(lambda: not running(processes) and not folder.exists())
    assert (tmp_path / "keep").read_text() == "mine"


def test_a_killed_kernel_leaves_nothing(backend):
    kernel_code = f"""
from agentnb.sandbox.local import LocalSandbox
box = LocalSandbox({backend!r}).provision(None)
box.execute("bash", "(setsid sleep 300 &)")
print(box._process.folder, flush=True)
box.execute("bash", "sleep 300")
"""
    with subprocess.Popen(
        [sys.executable, "-c", kernel_code], cwd=CHECKOUT, stdout=subprocess.PIPE, text=True
    ) as kernel:
        folder = kernel.stdout.readline().strip()
        processes = psutil.Process(kernel.pid).children(recursive=True)
        assert os.path.isdir(folder) and len(processes) >= 3
        kernel.kill()
    eventually(lambda: not running(processes) and not os.path.exists(folder))
