"""Takes a box's snapshot, and loads snapshots and shares."""

import gc
import importlib
import os
import pickle
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from . import connections, interpreter, libraries, mappings, memory, modules, unkept
from .chunks import Chunks
from .files import Files
from .last_result import LastResult
from .pickling import Call, Context, Pickled
from .shell import Shell
from .unpickling import Unpickler
from .variables import pickle_variables
from .wire import CACHES, TEMPORARY, Message, Wire, reason

INTERPRETER = "the interpreter's settings"
MODULES = "the state of the workspace's modules"


class Done:
    """What an entry loads as in a variable's place, if loading it has put it where it belongs."""

    def __init__(self, *_: Any) -> None:
        pass


@contextmanager
def no_collection() -> Iterator[None]:
    """Turn off the garbage collector for the block: pickling makes many objects and no garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Snapshotter:
    def __init__(self, shell: Shell, wire: Wire, settings: Message) -> None:
        self._shell = shell
        self._settings = settings
        self._chunks = Chunks(wire, settings["chunk_size"])
        self._memory = memory.Memory(self._chunks)
        self._context = Context(settings["moving_folder"])
        self._workspace = Files(settings["workspace"], self._chunks)
        self._scratch = Files(settings["scratch"], self._chunks, TEMPORARY, [CACHES, *settings["mounted"]])
        self._last_result = LastResult()
        self._children = unkept.Children(settings["children_page_faults"])
        self._duckdb = unkept.DuckDB()
        self._unreadable: dict[str, str] = {}

    @no_collection()
    def save(self) -> Message:
        lost = connections.unkept()
        had_children = self._children.any_since_last_asked()
        if (entries := self._save_files(had_children, lost)) is None:
            return {"entries": [], "lost": {}, "workspace_full": True}
        variables = self._shell.variables()
        own = modules.own_modules(variables)
        for value in variables.values():
            if type(value) is ModuleType:  # `importlib` goes round the watch on imports
                libraries.note_import(value.__name__)
        try:
            with self._context.by_value(own):
                state = interpreter.capture(self._settings, self._context, lost)
            run = self._chunks.put([pickle.dumps({**state, "modules": [*own]})])
            entries.append({"kind": "interpreter", "names": [INTERPRETER], "runs": [run]})
        except Exception as error:
            lost[INTERPRETER] = reason(error)
        with warnings.catch_warnings(action="ignore"):
            for names, pickled in self._pickle(variables, own, lost).items():
                run = self._memory.put(pickled.regions, pickled.stream)
                entries.append({"kind": "variables", "names": names, "runs": [run], "has_layout": True})
        self._chunks.keep_only({digest for entry in entries for run in entry.get("runs", ()) for digest in run})
        for cache in self._memory, self._context.object_arrays, self._context.tables:
            cache.forget_unused()
        self._unreadable |= unkept.unreadable_settings(self._shell.source)
        return {
            "entries": entries,
            "lost": lost | unkept.threads() | unkept.tasks() | self._duckdb.unkept(),
            "unchecked": self._unreadable | unkept.unchecked_libraries(),
            "cells": self._shell.cells,
            "had_children": had_children,
            "workspace_full": False,
        }

    def forget_stored(self) -> None:
        """Have the next snapshot send all of its chunks."""
        self._chunks.keep_only(set())
        self._workspace.forget()
        self._scratch.forget()

    def has_open(self, names: dict[str, str]) -> bool:
        """Whether a file that a share is about to replace is open, once the shared connections to it are closed."""
        connections.close_those_to(names)
        return self._workspace.has_open(names)

    def receive(self, entries: list[Message]) -> dict[str, str]:
        """Load shares. Returns what failed, and why."""
        connections.close_those_to({entry["names"][0] for entry in entries if entry["kind"] != "variables"})
        failed = self._load_files(entries, shared=True)
        importlib.invalidate_caches()
        return failed | self._load_variables([entry for entry in entries if entry["kind"] == "variables"], shared=True)

    def restore(self, entries: list[Message], cells: int) -> dict[str, str]:
        """Load a snapshot. Returns what failed, and why."""
        self._shell.cells = cells
        umask = os.umask(0)  # under Landlock, a file's mode can be set only as it is made
        failed = self._load_files(entries, shared=False)
        os.umask(umask)
        state: dict[str, Any] = {"settings": {}}
        for entry in entries:
            if entry["kind"] == "interpreter":
                try:
                    state = self._unpickle(entry)
                    state = interpreter.upgraded(state, self._settings) if "generators" in state else state
                    failed |= interpreter.restore_surroundings(state, self._settings)
                except Exception as error:
                    failed[INTERPRETER] = reason(error)
        failed |= self._load_variables([entry for entry in entries if entry["kind"] == "variables"], shared=False)
        if MODULES in failed:
            modules.import_anew(state.get("modules", []))
        return failed | interpreter.restore_settings(state)

    def _save_files(self, had_children: bool, lost: dict[str, str]) -> list[Message] | None:
        """Return the entries of the workspace and the temporary folder, or None if they are past their limit."""
        found = {files: dict(files.walk(lost)) for files in (self._workspace, self._scratch)}
        sizes = (status.st_size for each in found.values() for status in each.values() if stat.S_ISREG(status.st_mode))
        if sum(sizes) > self._settings["max_workspace"]:
            return None
        mapped = mappings.mapped_by_python()
        for files in found:
            files.distrust(mapped, other_processes_ran=had_children)
        return [entry for files, each in found.items() for entry in files.save(each, lost)]

    def _pickle(self, variables: Message, own: Message, lost: dict[str, str]) -> dict[tuple[str, ...], Pickled]:
        """Pickle the variables, and as if they were variables the code's modules and its assignments to libraries."""
        values: Message = {}
        failed: dict[str, str] = {}
        with self._context.by_value(own):
            try:
                if own:
                    values[MODULES] = Call(Done, *(Call(modules.define, *member) for member in modules.members(own)))
            except Exception as error:
                failed[MODULES] = reason(error)
            for place, name, value in libraries.assignments():
                values[".".join(filter(None, [*place, name]))] = Call(Done, Call(libraries.assign, place, name, value))
            values |= variables
            if "_" in variables and variables["_"] is self._shell.last_result:
                values["_"] = self._last_result.to_keep(values.pop("_"), values, self._context)
            pickles = {} if failed else pickle_variables(values, self._context, self._settings, failed)
        if MODULES in failed:
            lost[MODULES] = f"they would be imported anew: {failed[MODULES]}"
            return self._pickle(variables, {}, lost)
        if self._context.tables.has_copied_in_vain:
            self._context.tables.has_copied_in_vain = False
            return self._pickle(variables, own, lost)
        lost |= failed
        return pickles

    def _load_files(self, entries: list[Message], *, shared: bool) -> dict[str, str]:
        failed, loaded = {}, []
        for entry in entries:
            if entry["kind"] in ("file", "link", "folder"):
                files = self._scratch if entry["is_temporary"] else self._workspace
                try:
                    files.load(entry, shared=shared)
                    loaded.append((files, entry))
                except Exception as error:
                    failed[entry["names"][0]] = reason(error)
        for files, entry in reversed(loaded):
            try:
                files.finish(entry)
            except (OSError, OverflowError) as error:
                failed[entry["names"][0]] = reason(error)
        return failed

    def _load_variables(self, entries: list[Message], *, shared: bool) -> dict[str, str]:
        failed: dict[str, str] = {}
        waiting = []
        for entry in entries:
            try:
                loaded = self._unpickle(entry)
                if shared:
                    connections.keep_relation(loaded)
                values = zip(entry["names"], [loaded] if shared else loaded, strict=True)
                self._shell.user_ns.update({name: value for name, value in values if type(value) is not Done})
            except BaseException as error:
                failed |= dict.fromkeys(entry["names"], reason(error))
                waiting.append(entry)
        # Loading a value can run the code's own methods, which may use a variable that has only now arrived.
        return self._load_variables(waiting, shared=shared) if 0 < len(waiting) < len(entries) else failed

    def _unpickle(self, entry: Message) -> Any:
        with warnings.catch_warnings(action="ignore"):
            if entry["has_layout"]:
                arrays = memory.load_arrays(stream := self._chunks.open(entry["runs"][0]))
                self._context.tables.note_stored(map(memory.address_of, arrays.values()))
                return Unpickler(stream, arrays).load()
            data, *buffers = map(self._chunks.join, entry["runs"])
            return pickle.loads(data, buffers=buffers)
