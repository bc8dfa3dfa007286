"""The worker's loop: one request, one reply."""

import gc
import json
import os
import resource
import signal
import site
import sys
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import paths
from .wire import Message, Wire, reason

if TYPE_CHECKING:
    from .shell import Shell
    from .state import Snapshotter


class Worker:
    """Answers the kernel's requests, each with the public method of its name.

    What one needs is imported when it is first asked for.
    """

    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._workspace: str = settings["workspace"]
        self._wire = Wire(settings["control"])
        self._attachments: list[bytes | memoryview] = []

    def serve(self) -> None:
        pid = os.getpid()
        while True:
            request, _ = self._wire.receive()
            request_id, action = request.pop("id"), request.pop("do")
            reply = getattr(self, action)(**request)
            if os.getpid() != pid:  # the code forked, and its child ran off the end of the cell
                os._exit(0)
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            self._wire.send({**reply, "id": request_id}, *self._attachments)
            self._attachments = []

    @cached_property
    def _shell(self) -> "Shell":
        from .shell import Shell

        shell = Shell.start()
        gc.freeze()  # collection is off until here, since start-up makes many objects and no garbage
        gc.enable()
        return shell

    @cached_property
    def _state(self) -> "Snapshotter":
        from .state import Snapshotter

        return Snapshotter(self._shell, self._wire, self._settings)

    def probe(self, **targets: Any) -> Message:
        from .probe import breaches

        return {"breaches": breaches(**targets)}

    def python(self, source: str) -> Message:
        return self._shell.execute(source)

    def bash(self, source: str) -> Message:
        from .bash import run

        return {"error": run(source, self._workspace), "images": [], "tables": []}

    def has_open(self, names: dict[str, str]) -> Message:
        return {"is_open": self._state.has_open(names)}

    def receive(self, entries: list[Message]) -> Message:
        return {"failed": self._state.receive(entries)}

    def restore(self, entries: list[Message], cells: int) -> Message:
        return {"failed": self._state.restore(entries, cells)}

    def forget_stored(self) -> Message:
        self._state.forget_stored()
        return {}

    def snapshot(self) -> Message:
        return self._state.save()

    def pull(self, name: str) -> Message:
        from .exporting import export

        try:
            self._attachments = export(name, self._shell.variables(), self._settings)
        except Exception as error:
            return {"refusal": reason(error), "sizes": []}
        return {"refusal": None, "sizes": [len(part) for part in self._attachments]}


def hand_over_port(handover: int, port: int) -> None:
    """Open a listening socket in this box's network, which the proxy cannot enter, and send it to the proxy."""
    import socket

    with socket.socket(fileno=handover) as line, socket.create_server(("127.0.0.1", port)) as listener:
        socket.send_fds(line, [b"."], [listener.fileno()])


def main(settings_json: str) -> None:
    settings = json.loads(settings_json)
    sys.argv = [""]
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts its background jobs deaf to it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the user's own limit is lower
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(settings["max_workspace"]) + 1,) * 2)
    for folder in settings["user_site"]:
        before = len(sys.path)
        site.addsitedir(folder)
        sys.path[:] = sys.path[before:] + sys.path[:before]  # the user's packages come first, as in the kernel
    if sys.platform == "linux" and sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork")  # the newer default needs a socket
    if settings.get("listen"):
        hand_over_port(**settings["listen"])
    os.chdir(settings["workspace"])
    sys.path.append(settings["workspace"])  # last, so that a file called random.py breaks nothing
    os.environ["PLOTLY_RENDERER"] = "plotly_mimetype"  # or `show` would send a page of scripts too
    settings["environment"], settings["path"] = dict(os.environ), list(sys.path)
    settings["children_page_faults"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    paths.folders.update({paths.WORKSPACE: settings["workspace"], paths.SCRATCH: settings["scratch"]})
    paths.mounted += settings["mounted"]
    Worker(settings).serve()
