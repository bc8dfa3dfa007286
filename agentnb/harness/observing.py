"""Tells observers what a tool reads while it is being called: files, folders, environment variables and servers.

Files and connections come from Python's audit events. The environment has none, so `os.environ` is given a class that
reports, for as long as a call is observed.
"""

import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, Literal, Protocol

from agentnb.messages import Json
from agentnb.sharing.libraries import is_installed
from agentnb.support.interrupts import Job
from agentnb.support.runtime import Service

Access = Literal[
    "read", "write", "append", "connect", "temporary", "list", "environment", "whole environment", "server", "program"
]
EVENTS = frozenset(
    {"open", "os.listdir", "os.scandir", "sqlite3.connect", "tempfile.mkstemp", "tempfile.mkdtemp"}
    | {"socket.connect", "http.client.send", "subprocess.Popen", "os.system"}
)
# What these read is for Python's own needs, such as an import or a traceback.
MACHINERY = ("importlib", "_frozen_importlib", "zipimport", "linecache", "agentnb.store")
ENVIRONMENT_HELPERS = (__name__, "os", "collections.abc", "posixpath", "ntpath")


class Observer(Protocol):
    def call_begins(self, input: Json) -> None: ...

    def accessed(self, access: Access, name: str) -> None:
        """Called just before the access."""

    def call_ends(self) -> None: ...


# Those of the runs that start here. A run passes them on to its children.
observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_listening: ContextVar[Sequence[Observer] | None] = ContextVar("listening", default=None)
Environment: Any = type(os.environ)


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Have `observer` told of the calls of every run in the block."""
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


@contextmanager
def reported_to(listeners: Sequence[Observer]) -> Iterator[None]:
    """Report the block's accesses to these alone. With none, it is the harness's own work."""
    token = _listening.set(listeners)
    try:
        yield
    finally:
        _listening.reset(token)


class Hooks(Service):
    """The calls that are being observed. An audit hook cannot be removed, so it is added only once one is."""

    is_inherited = True

    def __init__(self) -> None:
        self.open_calls: list[Sequence[Observer]] = []
        self.lock = threading.Lock()
        sys.addaudithook(functools.partial(_audit, self.open_calls))


@contextmanager
def observed_call(listeners: Sequence[Observer], input: Json) -> Iterator[None]:
    """Tell the listeners of a tool call, and of what it reads in the block."""
    hooks = Hooks.get()
    for listener in listeners:
        listener.call_begins(input)
    with hooks.lock:
        os.environ.__class__ = ReportingEnvironment
        hooks.open_calls.append(listeners)
    try:
        with reported_to(listeners):
            yield
    finally:
        with hooks.lock:
            hooks.open_calls.remove(listeners)
            if not hooks.open_calls:
                os.environ.__class__ = Environment
        for listener in listeners:
            listener.call_ends()


class ReportingEnvironment(Environment):  # type: ignore[misc]
    """Reports the user's own reads. A library's are of variables such as PATH, which differ from kernel to kernel."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and _is_users(sys._getframe(1)):
            _report("environment", name)
        return Environment.__getitem__(self, name)

    def __iter__(self) -> Any:
        if _is_users(sys._getframe(1)):
            _report("whole environment", "")
        return Environment.__iter__(self)


def _is_users(frame: FrameType) -> bool:
    return not is_installed(next((name for name in _callers(frame) if name not in ENVIRONMENT_HELPERS), "os"))


def _callers(frame: FrameType | None) -> Iterator[str]:
    """The modules on the stack, from the innermost out to the harness."""
    while frame and (name := frame.f_globals.get("__name__", "")) != "agentnb.harness.calls":
        yield str(name)
        frame = frame.f_back


def _audit(open_calls: list[Sequence[Observer]], event: str, arguments: tuple[Any, ...]) -> None:
    if not open_calls or event not in EVENTS or not _listeners():
        return
    if any(name.startswith(MACHINERY) for name in _callers(sys._getframe(1))):
        return
    target = arguments[0]
    if event == "socket.connect":
        address = arguments[1]
        _report("server", str(address[0] if isinstance(address, tuple) else address))
        return
    if event == "http.client.send":  # on a connection that has been kept alive, too
        _report("server", str(target.host))
        return
    with suppress(TypeError):  # a descriptor, whose file was reported when it was opened
        name = os.fsdecode("." if target is None else target)
        if event == "open":
            flags = arguments[2]
            if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                _report("read", name)
            if flags & (os.O_WRONLY | os.O_RDWR):
                _report("append" if flags & os.O_APPEND else "write", name)
        elif event == "sqlite3.connect":
            _report("connect", name.removeprefix("file:").partition("?")[0])
        elif event.startswith("tempfile"):
            _report("temporary", name)
        elif event in ("os.listdir", "os.scandir"):
            _report("list", name)
        else:  # never a shell's command, which may hold a password
            _report("program", "sh" if event == "os.system" else os.path.basename(name))


def _listeners() -> Sequence[Observer]:
    """A thread that a tool starts does not inherit its context, so what such a thread does goes to every open call."""
    if (listeners := _listening.get()) is not None:
        return listeners
    thread = threading.current_thread()
    is_ours = thread is threading.main_thread() or isinstance(thread, Job) or thread.name.startswith("agentnb")
    return () if is_ours else list({listener for call in list(Hooks.get().open_calls) for listener in call})


def _report(access: Access, name: str) -> None:
    listeners = _listeners()
    with reported_to(()):
        for listener in listeners:
            listener.accessed(access, name)
