"""The kernel's end of the proxy: starting it, and asking it for things. No secret ever comes back."""

import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from agentnb.errors import AgentnbError, UsageError
from agentnb.messages import Json
from agentnb.support import extras
from agentnb.support.interrupts import POLL_SECONDS, uninterrupted
from agentnb.support.redaction import KEY_VARIABLE
from agentnb.support.runtime import Service
from agentnb.vault.hosts import Route

BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from agentnb.vault.proxy.control import main; main(sys.argv[2])"
STOP_SECONDS = 10

OnUse = Callable[[Json], None]


class ProxyError(AgentnbError):
    """The proxy refused a request, could not carry it out, or has stopped."""


class Token(NamedTuple):
    """What a caller presents in a credential's place."""

    session: str
    token: str


class Proxy:
    def __init__(self) -> None:
        extras.require("vault")
        self._ids = itertools.count()
        self._sending = threading.RLock()  # collecting a forgotten box sends too, at any moment
        self._awaited: dict[int, Future[Json]] = {}
        self._on_use: dict[str, OnUse] = {}
        self._ended = False
        # Descriptors cannot travel on a pipe. Windows has no sandbox, and so none to send.
        self._descriptor_socket, theirs = socket.socketpair()
        with theirs:
            settings = json.dumps({"kernel": os.getpid(), "descriptor_socket": theirs.fileno()})
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", BOOTSTRAP, str(Path(__file__).parents[2]), settings],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # a library's warning could quote a secret into the notebook
                pass_fds=[theirs.fileno()] if os.name == "posix" else [],
                env={name: value for name, value in os.environ.items() if not KEY_VARIABLE.fullmatch(name)},
                start_new_session=True,  # Jupyter interrupts a kernel's whole process group
            )
        threading.Thread(target=self._listen, daemon=True, name="agentnb-proxy").start()

    @property
    def alive(self) -> bool:
        return not self._ended and self.process.poll() is None

    def ask(self, action: str, descriptor: int | None = None, /, **arguments: Any) -> Any:
        """Send an order, and return its answer.

        Raises `UsageError` for a mistake in the vault or a grant, and `ProxyError` for anything else.
        """
        answer = self.tell(action, descriptor, **arguments)
        while not wait([answer], POLL_SECONDS).done:
            if self._ended and not answer.done():
                raise ProxyError("The proxy process has stopped. The next call starts another.")
        reply = answer.result()
        if "error" in reply:
            raise (UsageError if reply["mistake"] else ProxyError)(reply["error"])
        return reply["result"]

    def tell(self, action: str, descriptor: int | None = None, /, **arguments: Any) -> Future[Json]:
        """Send an order, and do not wait for its answer."""
        assert self.process.stdin
        with uninterrupted(), self._sending:
            answer = self._awaited[request_id := next(self._ids)] = Future()
            line = json.dumps({"id": request_id, "do": action, "with": arguments})
            with suppress(OSError, ValueError):  # it has stopped, which the listener will hear
                if descriptor is not None:
                    socket.send_fds(self._descriptor_socket, [b"."], [descriptor])
                self.process.stdin.write(f"{line}\n".encode())
                self.process.stdin.flush()
        return answer

    @contextmanager
    def granted(
        self, session: str, seconds: float, on_use: OnUse, routes: Sequence[Route] = (), servers: Sequence[Json] = ()
    ) -> Iterator[Token]:
        """Issue a token that ends with the block, or after `seconds`.

        By then `on_use` has heard of each use of a secret.
        """
        token = self.ask("issue", session=session, seconds=seconds, routes=routes, servers=servers)
        faults: list[Exception] = []

        def record(use: Json) -> None:
            try:
                on_use(use)
            except Exception as fault:
                faults.append(fault)

        self._on_use[token] = record
        try:
            yield Token(session, token)
        finally:
            with suppress(ProxyError):
                self.ask("revoke", token=token)
            del self._on_use[token]
        if faults:
            raise faults[0]

    def stop(self) -> None:
        self.tell("stop")
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def _listen(self) -> None:
        assert self.process.stdout and self.process.stdin
        with suppress(OSError, ValueError), self.process.stdout, self.process.stdin, self._descriptor_socket:
            for message in map(json.loads, self.process.stdout):
                if "id" in message:
                    self._awaited.pop(message["id"]).set_result(message)
                elif record := self._on_use.get(message["token"]):
                    record(message["use"])
        self._ended = True


class RunningProxy(Service):
    """This process's proxy, if it has been needed."""

    def __init__(self) -> None:
        self.proxy: Proxy | None = None
        self.starting = threading.Lock()

    def close(self) -> None:
        running, self.proxy = self.proxy, None
        if running:
            running.stop()


def proxy() -> Proxy:
    """Return this process's proxy, which starts on first need."""
    running = RunningProxy.get()
    with running.starting:
        if not (running.proxy and running.proxy.alive):
            running.proxy = Proxy()
        return running.proxy
