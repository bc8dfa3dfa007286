"""Starts a worker under the first confinement that passes its self-test."""

import select
import socket
import sys
from collections.abc import Callable, Collection, Sequence

from agentnb.errors import SandboxError
from agentnb.sandbox.grants import Grant
from agentnb.sandbox.local.confinement import bubblewrap, landlock, seatbelt, unconfined
from agentnb.sandbox.local.confinement.policy import Launch, Policy
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.local.process import WorkerProcess
from agentnb.sandbox.local.replies import Probed

BACKENDS: dict[str, Callable[[Policy], Launch]] = {
    "bubblewrap": bubblewrap.prepare,
    "landlock": landlock.prepare,
    "seatbelt": seatbelt.prepare,
    "unconfined": unconfined.prepare,
}

REMEDIES = """\
To get one:
  - on Linux, install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`) and allow it user namespaces;
  - or use a kernel with Landlock enabled (Linux 5.13 or later);
  - on macOS or anywhere else, run Jupyter in a Linux virtual machine or container that has either.
sandbox="unconfined" runs the model's code with all of your own access; sandbox=False runs none."""


def launch(
    confinement: str, limits: Limits, shared: Collection[str], grants: Sequence[Grant]
) -> tuple[str, WorkerProcess]:
    """Return the name of the confinement that was used, and a worker that has run nothing but its self-test."""
    automatic = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
    failures = ""
    for name in automatic if confinement == "auto" else [confinement]:
        try:
            process = WorkerProcess(BACKENDS[name], limits, shared, grants)
            if name != "unconfined":
                self_test(process)
            return name, process
        except (SandboxError, OSError) as error:
            failures += f"  - {name}: {error}\n"
    raise SandboxError(f"The model's code was not run, because no confinement works here:\n{failures}{REMEDIES}")


def self_test(process: WorkerProcess) -> None:
    """Ask the new worker to reach a dummy secret and a listener of ours, and end it if it can."""
    with process.closed_on_error(), socket.socket() as listener:
        try:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            port = listener.getsockname()[1]
        except OSError:  # this machine has no loopback to protect
            port = None
        request = {"do": "probe", "secret": str(process.dummy_secret), "supervisor": process.pid, "port": port}
        breaches = process.ask(request, Probed).breaches
        if port and was_called(listener):
            breaches = [*breaches, "open a network connection"]
        if breaches:
            raise SandboxError(f"it failed its self-test: the sandbox could {', '.join(breaches)}")


def was_called(listener: socket.socket) -> bool:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return bool(waiting.poll(0))
