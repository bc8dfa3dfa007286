"""Starts a worker and its supervisor, and ends them."""

import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentnb.errors import SandboxError
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.local import supervisor
from agentnb.sandbox.local.channel import Channel, Helper, R
from agentnb.sandbox.local.confinement.policy import WORKER, Launch, Policy, readable_paths, user_site
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.local.proxy_link import ProxyLink
from agentnb.sandbox.worker.probe import DUMMY_VARIABLE
from agentnb.sandbox.worker.wire import CACHES, Message
from agentnb.support.blobs import CHUNK_SIZE
from agentnb.support.words import size

CLOSE_SECONDS = 0.7
POOL_PROCESS = re.compile(r"\bpopen_loky_posix\b|\bresource_tracker\b")  # joblib starts them again when it needs them

# The worker's package is loaded under a name of its own, since the rest of agentnb may be unreadable to it.
BOOTSTRAP = """\
import gc, sys
gc.disable()
sys.modules["agentnb_worker"] = package = type(sys)("agentnb_worker")
package.__path__ = [sys.argv[1]]
from agentnb_worker.serve import main
main(sys.argv[2])
"""

# The shell forks the box and becomes its supervisor, so the two start side by side.
# Its arguments are Python, the supervisor's script, its plan, and the box's command.
# The raised score makes a machine that runs out of memory kill the box and not the kernel.
FORK_BOX = f"""
(shift 3; unset {DUMMY_VARIABLE}; echo 1000 2>/dev/null >/proc/self/oom_score_adj; exec "$@" </dev/null) &
exec "$1" -I -S "$2" $! "$3"
"""


class WorkerProcess:
    def __init__(
        self, confine: Callable[[Policy], Launch], limits: Limits, shared: Collection[str], grants: Sequence[Grant]
    ) -> None:
        self.limits = limits
        self.folder = Path(tempfile.mkdtemp(prefix="agentnb-")).resolve()
        self.dummy_secret = self.folder / "dummy-secret"  # for the self-test
        resources = ExitStack()
        self.close = weakref.finalize(self, release, resources, os.getpid())
        try:
            self.proxy_link = proxy_link = (
                resources.enter_context(closing(ProxyLink(grants, self.folder))) if grants else None
            )
            readable = readable_paths([*shared, *map(str, proxy_link.files if proxy_link else ())])
            policy = Policy(self.folder, readable, proxy_link.handover if proxy_link else None)
            policy.workspace.mkdir()
            policy.scratch.mkdir()
            self.dummy_secret.write_text("dummy")  # now, since a box that dies at once takes the folder with it
            self._start(confine(policy), resources)
        except BaseException:
            self.close()
            supervisor.remove(str(self.folder))
            raise

    def _start(self, launch: Launch, resources: ExitStack) -> None:
        # Where the box sees its folders at their real paths, the next box sees them elsewhere.
        self.moving_folder = str(self.folder) if self.folder in launch.workspace.parents else None
        with ExitStack() as theirs:
            for descriptor in launch.descriptors:
                theirs.callback(os.close, descriptor)
            line, their_line = map(resources.enter_context, socket.socketpair())
            control, their_control = map(resources.enter_context, socket.socketpair())
            theirs.callback(their_line.close)
            theirs.callback(their_control.close)
            descriptors = [their_control.fileno(), *launch.descriptors]
            variables = {DUMMY_VARIABLE: "dummy", **environment(launch.scratch, self.limits.hash_seed)}
            if self.proxy_link and launch.proxy_route:
                variables |= self.proxy_link.environment(launch.proxy_route)
                descriptors += [] if launch.proxy_route.kind == "shared" else [self.proxy_link.handover.fileno()]
            supervisor_arguments = [sys.executable, supervisor.__file__, self._supervisor_plan(descriptors)]
            box_command = self._box_command(launch, their_control.fileno())
            self._supervisor = subprocess.Popen(
                ["/bin/sh", "-c", FORK_BOX, "sh", *supervisor_arguments, *box_command],
                stdin=their_line.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                cwd="/",
                env=variables,
                start_new_session=True,  # Jupyter interrupts and kills a kernel's whole process group
            )
            assert self._supervisor.stdout
            printed = resources.enter_context(self._supervisor.stdout).fileno()
            resources.callback(hang_up, line, self._supervisor, self.folder)
        self.channel = Channel(control, printed, line, self.limits)
        self.channel.wait_for_supervisor()
        if self.proxy_link and launch.proxy_route and not self.proxy_link.attach(launch.proxy_route):
            raise self.channel.exit_error()

    def _box_command(self, launch: Launch, control: int) -> list[str]:
        settings: Message = {
            "control": control,
            "workspace": str(launch.workspace),
            "scratch": str(launch.scratch),
            "mounted": launch.mounted,
            "moving_folder": self.moving_folder,
            "user_site": user_site(),
            "chunk_size": CHUNK_SIZE,
            "max_workspace": self.limits.max_workspace,
            "max_variable": self.limits.max_variable,
            "too_large": f"it is larger than {size(self.limits.max_variable)} (max_variable)",
        }
        if self.proxy_link and launch.proxy_route and launch.proxy_route.kind == "own network":
            settings["listen"] = {"handover": self.proxy_link.handover.fileno(), "port": launch.proxy_route.port}
        # Not -I, which would ignore PYTHONHASHSEED. The environment is ours alone.
        python = [sys.executable, "-s", "-P", "-B", "-u", "-X", "utf8"]
        return [*launch.prefix, *python, "-c", BOOTSTRAP, str(WORKER), json.dumps(settings)]

    def _supervisor_plan(self, descriptors: list[int]) -> str:
        psutil = importlib.util.find_spec("psutil")
        assert psutil and psutil.origin
        plan = {
            "descriptors": descriptors,
            "folder": str(self.folder),
            "kernel": os.getpid(),
            "psutil": str(Path(psutil.origin).parents[1]),
            "max_memory": self.limits.memory,
            "max_processes": self.limits.max_processes,
            "max_workspace": self.limits.max_workspace,
        }
        return json.dumps(plan)

    @property
    def pid(self) -> int:
        """The supervisor's process id."""
        return self._supervisor.pid

    @property
    def alive(self) -> bool:
        return self.close.alive and self._supervisor.poll() is None and (not self.proxy_link or self.proxy_link.alive)

    def background_processes(self) -> list[str]:
        """Return the names of the processes that the code has left running."""
        import psutil

        found = []
        with suppress(psutil.Error):
            for process in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error), process.oneshot():
                    is_ours = process.name() == "bwrap" or POOL_PROCESS.search(" ".join(process.cmdline()))
                    if not is_ours and process.status() != psutil.STATUS_ZOMBIE:
                        found.append((process.create_time(), process.pid, process.name()))
        return [name for _, _, name in sorted(found)[1:]]  # the oldest is the worker

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def ask(
        self, request: Message, shape: type[R], *, limit: str = "transfer_timeout", helper: Helper | None = None
    ) -> R:
        """Send a request and return its reply.

        Any failure ends the worker, since the conversation is then out of step.
        """
        if not self.close.alive:
            raise SandboxError("The sandbox has ended.")
        with self.closed_on_error():
            return self.channel.ask(request, shape, limit, helper)


def environment(scratch: Path, hash_seed: int) -> dict[str, str]:
    folders = [os.path.dirname(sys.executable), f"{sys.base_prefix}/bin", "/usr/local/bin", "/usr/bin", "/bin"]
    libraries = f"{sys.base_prefix}/lib"  # some builds of Python find their own library only through the variable
    return {
        **({"LD_LIBRARY_PATH": libraries} if libraries in os.environ.get("LD_LIBRARY_PATH", "") else {}),
        "PATH": os.pathsep.join(folders),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "sandbox",
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "COLUMNS": "200",  # or pandas hides columns to fit 80
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "GIT_CONFIG_NOSYSTEM": "1",  # git stops at a file that it can see but not read
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": str(hash_seed),
        "XDG_CACHE_HOME": str(scratch / CACHES),
    }


def release(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the kernel must not end the kernel's boxes when it exits
        resources.close()


def hang_up(line: socket.socket, supervisor_process: "subprocess.Popen[bytes]", folder: Path) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + CLOSE_SECONDS
    while supervisor_process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.002)
    if supervisor_process.returncode:  # it was killed before it could tidy up. One that is still at it will finish
        supervisor.remove(str(folder))
