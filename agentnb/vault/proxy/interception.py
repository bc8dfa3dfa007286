"""Answers the `socket` and `connect` calls of a sandbox that has no network of its own to listen in.

Linux hands those calls over through seccomp, and never makes them. Each socket that the sandbox gets is already
connected to the proxy, and its filter refuses every call that could point one elsewhere.
"""

import asyncio
import errno
import fcntl
import os
import select
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

RECEIVE, SEND, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
CALL = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call number, machine, instruction, arguments
ANSWER = struct.Struct("=QqiI")  # id, value, error, flags
DESCRIPTOR = struct.Struct("=QIIII")  # id, flags, ours, theirs, their flags
CONNECT_CALLS = (42, 203)  # on x86-64 and ARM64. Neither is `socket` on the other
NONBLOCKING, CLOSE_ON_EXEC = os.O_NONBLOCK, os.O_CLOEXEC


class Interceptor:
    def __init__(self, descriptor: int, port: int, accept: Callable[[socket.socket], None]) -> None:
        self._descriptor, self._accept = descriptor, accept
        self._address = socket.AF_INET.to_bytes(2, sys.byteorder) + port.to_bytes(2, "big") + bytes([127, 0, 0, 1])
        self._waiting = select.poll()
        self._waiting.register(descriptor, select.POLLIN)
        asyncio.get_running_loop().add_reader(descriptor, self._answer)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _answer(self) -> None:
        events = dict(self._waiting.poll(0)).get(self._descriptor, 0)
        if events & select.POLLIN:  # receiving would block otherwise
            with suppress(OSError):  # the caller was interrupted, or has died
                fcntl.ioctl(self._descriptor, RECEIVE, call := bytearray(CALL.size))
                call_id, thread, _, number, _, _, _, second, *_ = CALL.unpack(call)
                try:
                    value = self._connect(thread, second) if number in CONNECT_CALLS else self._socket(call_id, second)
                    answer = ANSWER.pack(call_id, value, 0, 0)
                except OSError as error:
                    answer = ANSWER.pack(call_id, 0, -(error.errno or errno.EPERM), 0)
                fcntl.ioctl(self._descriptor, SEND, bytearray(answer))
        elif events:  # the sandbox has ended
            asyncio.get_running_loop().remove_reader(self._descriptor)

    def _socket(self, call_id: int, flags: int) -> int:
        ours, theirs = connected_pair()
        self._accept(ours)
        with theirs:
            theirs.setblocking(not flags & NONBLOCKING)
            gift = DESCRIPTOR.pack(call_id, 0, theirs.fileno(), 0, flags & CLOSE_ON_EXEC)
            number: int = fcntl.ioctl(self._descriptor, ADD_DESCRIPTOR, bytearray(gift))
            return number

    def _connect(self, thread: int, address_at: int) -> int:
        """Answer a `connect` call.

        The address is read only to give an honest error. Where that is not allowed, the proxy refuses instead.
        """
        address = self._address
        with suppress(OSError, ValueError, OverflowError), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), len(address), address_at)
        if address != self._address:
            raise OSError(errno.ENETUNREACH, "not the proxy")
        return 0


def connected_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets. They are real TCP, since clients ask a socket for its addresses and options."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        theirs = socket.create_connection(listener.getsockname(), timeout=1)
        ours, peer = listener.accept()
    if peer != theirs.getsockname():
        ours.close()
        theirs.close()
        raise OSError(errno.ECONNABORTED, "another process got to the port first")
    return ours, theirs
