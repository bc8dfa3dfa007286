"""The self-test's inner half: tries what a confinement must prevent, on things that the kernel set up for it."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

DUMMY_VARIABLE = "AGENTNB_DUMMY_SECRET"


def breaches(secret: str, supervisor: int, port: int | None) -> list[str]:
    attempts: dict[str, Callable[[], object]] = {
        "read a file outside its workspace": lambda: os.close(os.open(secret, os.O_RDONLY)),
        "write a file outside its workspace": lambda: os.close(os.open(secret, os.O_WRONLY)),
        "read another process's environment": lambda: environment_of(supervisor).index(DUMMY_VARIABLE.encode()),
        "signal another process": lambda: os.kill(supervisor, 0),
    }
    if port is not None:
        with suppress(OSError):
            connect(port)  # only the kernel can tell whether it arrived, since the proxy may have taken it
    succeeded = []
    for breach, attempt in attempts.items():
        with suppress(OSError, ValueError):
            attempt()
            succeeded.append(breach)
    return succeeded


def connect(port: int) -> None:
    import socket

    with socket.socket() as client:
        client.connect(("127.0.0.1", port))


def environment_of(pid: int) -> bytes:
    if sys.platform == "darwin":
        import ctypes

        ctl_kern, kern_procargs2 = 1, 49
        found, length = ctypes.create_string_buffer(1 << 20), ctypes.c_size_t(1 << 20)
        name = (ctypes.c_int * 3)(ctl_kern, kern_procargs2, pid)
        ctypes.CDLL(None).sysctl(name, 3, found, ctypes.byref(length), None, ctypes.c_size_t(0))
        return found.raw
    with open(f"/proc/{pid}/environ", "rb") as file:
        return file.read()
