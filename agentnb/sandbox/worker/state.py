"""Takes a box's snapshot, and loads snapshots and shares."""

import importlib
import pickle
import warnings
from typing import Any

from . import interpreter
from .chunks import Chunks
from .files import Files, WorkspaceFull
from .object_arrays import ObjectArrays
from .shell import Shell
from .variables import pickle_variables
from .wire import Message, Wire, reason

INTERPRETER = "the random generators and the current folder"


class StateKeeper:
    def __init__(self, shell: Shell, wire: Wire, settings: Message) -> None:
        self._shell = shell
        self._settings = settings
        self._chunks = Chunks(wire, settings["chunk_size"])
        self._arrays = ObjectArrays()
        self._files = Files(settings["workspace"], self._chunks, settings["max_workspace"])

    def save(self) -> Message:
        lost: dict[str, str] = {}
        try:
            entries = self._files.save(lost)
        except WorkspaceFull:
            return {"entries": [], "lost": {}, "workspace_full": True}
        with warnings.catch_warnings(action="ignore"):
            try:
                captured = self._chunks.put(pickle.dumps(interpreter.capture(self._settings)))
                entries.append({"kind": "interpreter", "names": [INTERPRETER], "runs": [captured]})
            except Exception as error:
                lost[INTERPRETER] = reason(error)
            for names, pickled in pickle_variables(self._shell.variables(), self._arrays, self._settings, lost).items():
                entries.append({"kind": "variables", "names": names, "runs": [*map(self._chunks.put, pickled.runs())]})
        self._chunks.forget_unused()
        return {"entries": entries, "lost": lost, "workspace_full": False}

    def load(self, entries: list[Message], *, shared: bool) -> dict[str, str]:
        """What failed, and why. Files come first, since a variable may need a module in the workspace."""
        failed: dict[str, str] = {}
        state = None
        for entry in entries:
            try:
                if entry["kind"] == "interpreter":
                    state = self._unpickle(entry)
                    interpreter.restore_surroundings(state, self._settings["workspace"])
                elif entry["kind"] != "variables":
                    self._files.load(entry, shared=shared)
            except Exception as error:
                failed[entry["names"][0]] = reason(error)
        importlib.invalidate_caches()
        failed |= self._load_variables([entry for entry in entries if entry["kind"] == "variables"], shared)
        if state:  # last, since an import may draw numbers
            interpreter.restore_generators(state)
        return failed

    def _load_variables(self, entries: list[Message], shared: bool) -> dict[str, str]:
        failed: dict[str, str] = {}
        waiting = []
        for entry in entries:
            try:
                loaded = self._unpickle(entry)
                self._shell.user_ns.update(zip(entry["names"], [loaded] if shared else loaded, strict=True))
            except BaseException as error:
                failed |= dict.fromkeys(entry["names"], reason(error))
                waiting.append(entry)
        # Loading a value can run the code's own methods, which may use a variable that has only now arrived.
        return self._load_variables(waiting, shared) if 0 < len(waiting) < len(entries) else failed

    def _unpickle(self, entry: Message) -> Any:
        stream, *buffers = map(self._chunks.join, entry["runs"])
        with warnings.catch_warnings(action="ignore"):
            return pickle.loads(stream, buffers=buffers)
