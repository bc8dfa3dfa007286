"""The kernel's end of a worker: starting it, talking to it against a deadline, and ending it."""

import importlib.util
import itertools
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from agentnb.blobs import CHUNK_SIZE
from agentnb.errors import SandboxError
from agentnb.sandbox import keeper
from agentnb.sandbox.confinement.policy import WORKER, Launch, Policy, readable_paths, user_site
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.limits import Limits
from agentnb.sandbox.output import Output
from agentnb.sandbox.replies import Reply
from agentnb.sandbox.uplink import Uplink
from agentnb.sandbox.worker.probe import DUMMY_VARIABLE
from agentnb.sandbox.worker.wire import HEADER, frame
from agentnb.words import size

WAKE_SECONDS = 0.04  # an interrupt that is sent to a thread arrives only when its wait ends
CLOSE_SECONDS = 0.7
MAX_MESSAGE = 128 << 20

# The worker's package is loaded under a name of its own, since the rest of agentnb may be unreadable to it.
BOOTSTRAP = """\
import gc, sys
gc.disable()
sys.modules["agentnb_worker"] = package = type(sys)("agentnb_worker")
package.__path__ = [sys.argv[1]]
from agentnb_worker.serve import main
main(sys.argv[2])
"""

# The shell forks the box and becomes its keeper, so the two start side by side. Arguments: Python, keeper, plan, box.
# The raised score makes a machine that runs out of memory kill the box and not the kernel.
FORK_BOX = f"""
(shift 3; unset {DUMMY_VARIABLE}; echo 1000 2>/dev/null >/proc/self/oom_score_adj; exec "$@" </dev/null) &
exec "$1" -I -S "$2" $! "$3"
"""

R = TypeVar("R", bound=Reply)
Message = dict[str, Any]
Helper = Callable[[Message, memoryview], tuple[Message, bytes]]


class WorkerProcess:
    def __init__(
        self, confine: Callable[[Policy], Launch], limits: Limits, shared: Collection[str], grants: Sequence[Grant]
    ) -> None:
        self.limits = limits
        self.output = Output(limits.max_output)
        self.folder = Path(tempfile.mkdtemp(prefix="agentnb-")).resolve()
        self._ids = itertools.count()
        self._limit, self._deadline = "transfer_timeout", 0.0
        resources = ExitStack()
        self.close = weakref.finalize(self, release, resources, os.getpid())
        try:
            self.uplink = uplink = resources.enter_context(closing(Uplink(grants, self.folder))) if grants else None
            readable = readable_paths([*shared, *map(str, uplink.files if uplink else ())])
            policy = Policy(self.folder, readable, uplink.handover if uplink else None)
            policy.workspace.mkdir()
            policy.scratch.mkdir()
            self._start(confine(policy), resources)
        except BaseException:
            self.close()
            keeper.remove(str(self.folder))
            raise

    def _start(self, launch: Launch, resources: ExitStack) -> None:
        with ExitStack() as theirs:
            for descriptor in launch.descriptors:
                theirs.callback(os.close, descriptor)
            self._line, line = map(resources.enter_context, socket.socketpair())
            self._control, control = map(resources.enter_context, socket.socketpair())
            theirs.callback(line.close)
            theirs.callback(control.close)
            descriptors = [control.fileno(), *launch.descriptors]
            variables = {DUMMY_VARIABLE: "dummy", **environment(launch.scratch)}
            if self.uplink and launch.doorway:
                variables |= self.uplink.environment(launch.doorway)
                descriptors += [] if launch.doorway.kind == "shared" else [self.uplink.handover.fileno()]
            keeper_arguments = [sys.executable, keeper.__file__, self._keeper_plan(descriptors)]
            self._keeper = subprocess.Popen(
                ["/bin/sh", "-c", FORK_BOX, "sh", *keeper_arguments, *self._box_command(launch, control.fileno())],
                stdin=line.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                cwd="/",
                env=variables,
                start_new_session=True,  # Jupyter interrupts and kills a kernel's whole process group
            )
            assert self._keeper.stdout
            self._printed = resources.enter_context(self._keeper.stdout).fileno()
            resources.callback(hang_up, self._line, self._keeper, self.folder)
        self._line.settimeout(WAKE_SECONDS)
        if self._hear_keeper(len(keeper.READY), seconds=60) != keeper.READY:
            raise SandboxError("its keeper process did not start")
        self._control.setblocking(False)
        os.set_blocking(self._printed, False)
        self._selector = selectors.PollSelector()
        for source in self._line, self._control, self._printed:
            self._selector.register(source, selectors.EVENT_READ)
        if self.uplink and launch.doorway and not self.uplink.attach(launch.doorway):
            raise self._death()

    def _box_command(self, launch: Launch, control: int) -> list[str]:
        settings: Message = {
            "control": control,
            "workspace": str(launch.workspace),
            "user_site": user_site(),
            "chunk_size": CHUNK_SIZE,
            "max_workspace": self.limits.max_workspace,
            "max_variable": self.limits.max_variable,
            "too_large": f"it is larger than {size(self.limits.max_variable)} (max_variable)",
        }
        if self.uplink and launch.doorway and launch.doorway.kind == "own network":
            settings["listen"] = {"handover": self.uplink.handover.fileno(), "port": launch.doorway.port}
        worker = [sys.executable, "-I", "-B", "-u", "-X", "utf8", "-c", BOOTSTRAP, str(WORKER), json.dumps(settings)]
        return [*launch.prefix, *worker]

    def _keeper_plan(self, descriptors: list[int]) -> str:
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
        """The keeper's."""
        return self._keeper.pid

    @property
    def alive(self) -> bool:
        return self.close.alive and self._keeper.poll() is None and (not self.uplink or self.uplink.alive)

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
        """Send `request` and return its checked reply. `helper` answers what the worker asks for on the way.

        Any failure ends the worker, since the conversation is then out of step.
        """
        if not self.close.alive:
            raise SandboxError("The sandbox has ended.")
        with self.closed_on_error():
            self._limit, self._deadline = limit, time.monotonic() + getattr(self.limits, limit)
            request_id = next(self._ids)
            self._send({**request, "id": request_id})
            try:
                while True:
                    message, data = self._receive(self.limits.max_variable if shape.has_data else CHUNK_SIZE)
                    if message.get("id") == request_id:
                        self._drain_output()
                        return shape.model_validate({**message, "data": data})
                    if helper is None:
                        raise ValueError("a message that nothing asked for")
                    self._send(*helper(message, data))
            except (ValueError, RecursionError) as error:
                raise SandboxError("The sandbox was stopped: it sent a garbled reply.") from error

    def _send(self, message: Message, data: bytes = b"") -> None:
        unsent = memoryview(frame(message, len(data)) + data)
        while unsent:
            try:
                unsent = unsent[self._control.send(unsent) :]
            except BlockingIOError:
                self._wait(selectors.EVENT_WRITE)
            except OSError:
                raise self._death() from None

    def _receive(self, max_data: int) -> tuple[Message, memoryview]:
        text_size, data_size = HEADER.unpack(self._read(HEADER.size))
        if text_size > MAX_MESSAGE or data_size > max_data:
            raise ValueError("an oversized message")
        message = json.loads(self._read(text_size))
        if not isinstance(message, dict):
            raise ValueError("not a message")
        return message, memoryview(self._read(data_size))

    def _read(self, count: int) -> bytearray:
        received = bytearray()
        while len(received) < count:
            self._wait(selectors.EVENT_READ)
            try:
                piece = self._control.recv(min(count - len(received), CHUNK_SIZE))
            except BlockingIOError:
                continue
            except OSError:
                piece = b""
            if not piece:
                raise self._death()
            received += piece
        return received

    def _wait(self, event: int) -> None:
        """Collect output until the worker's pipe is ready for `event`."""
        self._selector.modify(self._control, event)
        while time.monotonic() < self._deadline:
            ready = {key.fileobj for key, _ in self._selector.select(WAKE_SECONDS)}
            if self._printed in ready:
                self._drain_output()
            if self._control in ready:
                return
            if self._line in ready:
                raise self._death()
        raise SandboxError(self.limits.passed(self._limit))

    def _drain_output(self) -> None:
        with suppress(BlockingIOError):
            self.output.add(os.read(self._printed, 1 << 20))  # one read empties a pipe

    def _hear_keeper(self, count: int, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        with suppress(ConnectionError):
            while time.monotonic() < deadline:
                with suppress(TimeoutError):
                    return self._line.recv(count)
        return b""

    def _death(self) -> SandboxError:
        """What the keeper has to say about the worker's end."""
        verdict = json.loads(self._hear_keeper(100, seconds=2) or "null")
        self._drain_output()
        if isinstance(verdict, str):
            return SandboxError(self.limits.passed(verdict))
        last_words = "" if self._limit == "timeout" else self.output.take()[-500:].strip()
        return SandboxError(f"The sandbox died ({ending(verdict)}). {last_words}".strip())


def environment(scratch: Path) -> dict[str, str]:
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
    }


def ending(status: int | None) -> str:
    if status is None:
        return "its pipe was closed"
    number = -status if status < 0 else status - 128  # bubblewrap reports a signal as a shell does
    return f"killed by {signal.Signals(number).name}" if number in list(signal.Signals) else f"exit status {status}"


def release(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the kernel must not end the kernel's boxes when it exits
        resources.close()


def hang_up(line: socket.socket, keeper_process: "subprocess.Popen[bytes]", folder: Path) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + CLOSE_SECONDS
    while keeper_process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.002)
    if keeper_process.returncode:  # it was killed before it could tidy up. One that is still at it will finish
        keeper.remove(str(folder))
