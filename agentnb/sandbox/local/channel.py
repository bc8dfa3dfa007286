"""The kernel's end of the pipe to a worker. No wait outlasts its deadline, and no reply is taken on trust."""

import itertools
import json
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from agentnb.errors import SandboxError
from agentnb.sandbox.local import supervisor
from agentnb.sandbox.local.limits import Limits
from agentnb.sandbox.local.output import Output
from agentnb.sandbox.local.replies import Reply
from agentnb.sandbox.worker.wire import HEADER, Message, frame
from agentnb.support.blobs import CHUNK_SIZE

WAKE_SECONDS = 0.04  # an interrupt that is sent to a thread arrives only when its wait ends
MAX_MESSAGE = 128 << 20

R = TypeVar("R", bound=Reply)
Helper = Callable[[Message, memoryview], tuple[Message, bytes]]


class Channel:
    """Talks to one worker.

    `control` carries requests and replies, `printed` the box's output, and `line` what its supervisor says.
    """

    def __init__(self, control: socket.socket, printed: int, line: socket.socket, limits: Limits) -> None:
        self.output = Output(limits.max_output)
        self._control, self._printed, self._line, self._limits = control, printed, line, limits
        self._ids = itertools.count()
        self._limit, self._deadline = "transfer_timeout", 0.0
        control.setblocking(False)
        os.set_blocking(printed, False)
        line.settimeout(WAKE_SECONDS)
        self._selector = selectors.PollSelector()
        for source in control, printed, line:
            self._selector.register(source, selectors.EVENT_READ)

    def wait_for_supervisor(self) -> None:
        if self._hear_supervisor(len(supervisor.READY), seconds=60) != supervisor.READY:
            raise SandboxError("its supervisor process did not start")

    def ask(self, request: Message, shape: type[R], limit: str, helper: Helper | None) -> R:
        """Send `request` and return its checked reply, within the time that the `limit` of this name allows.

        `helper` answers what the worker asks for on the way.
        """
        self._limit, self._deadline = limit, time.monotonic() + getattr(self._limits, limit)
        request_id = next(self._ids)
        self._send({**request, "id": request_id})
        try:
            while True:
                message, data = self._receive(self._limits.max_variable if shape.has_data else CHUNK_SIZE)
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
                raise self.exit_error() from None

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
                raise self.exit_error()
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
                raise self.exit_error()
        raise SandboxError(self._limits.passed(self._limit))

    def _drain_output(self) -> None:
        with suppress(BlockingIOError):
            self.output.add(os.read(self._printed, 1 << 20))  # one read empties a pipe

    def _hear_supervisor(self, count: int, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        with suppress(ConnectionError):
            while time.monotonic() < deadline:
                with suppress(TimeoutError):
                    return self._line.recv(count)
        return b""

    def exit_error(self) -> SandboxError:
        """Return what the supervisor has to say about the worker's end."""
        verdict = json.loads(self._hear_supervisor(100, seconds=2) or "null")
        self._drain_output()
        if isinstance(verdict, str):
            return SandboxError(self._limits.passed(verdict))
        last_words = "" if self._limit == "timeout" else self.output.take()[-500:].strip()
        return SandboxError(f"The sandbox died ({ending(verdict)}). {last_words}".strip())


def ending(status: int | None) -> str:
    if status is None:
        return "its pipe was closed"
    number = -status if status < 0 else status - 128  # bubblewrap reports a signal as a shell does
    return f"killed by {signal.Signals(number).name}" if number in list(signal.Signals) else f"exit status {status}"
