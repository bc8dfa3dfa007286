"""Runs code in a new sandbox, and compares what it leaves with what the agent's calls left."""

import dataclasses
import functools
import inspect
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentnb.context.long_outputs import whole
from agentnb.errors import AgentnbError, SandboxError
from agentnb.messages import Json
from agentnb.reproduction import in_sandbox
from agentnb.reproduction.comparing import difference, missing_line
from agentnb.reproduction.program import Program, file_name
from agentnb.reproduction.results import Result
from agentnb.reproduction.script import Cell
from agentnb.sandbox.protocol import Box, Execution, Sandbox
from agentnb.sandbox.scratch import Scratch
from agentnb.sandbox.stored import Contents, contents_of
from agentnb.store.erasure import why_missing
from agentnb.store.store import Store
from agentnb.support.words import first_few, shortened
from agentnb.tools import code


@dataclass
class Verdict:
    """What running the code showed."""

    same: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # values that are not data, such as connections
    obstacle: str = ""  # why there was no check
    outputs: list[Execution] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # what running it could not show
    changed: dict[str, bool] = field(default_factory=dict)  # whether it changed each variable or file, where known

    @property
    def is_checked(self) -> bool:
        return not (self.differences or self.obstacle)

    def __str__(self) -> str:
        return "\n".join([self._outcome(), *self.cautions])

    def _outcome(self) -> str:
        if self.obstacle:
            return f"Not checked: {self.obstacle}"
        if self.differences:
            return "\n".join(["It differs. In a new sandbox:", *(f"- {how}." for how in first_few(self.differences))])
        result = f"gave the same {', '.join(first_few(self.same))}" if self.same else "ran without an error"
        rest = f" Not compared, as not data: {', '.join(first_few(self.not_compared))}." if self.not_compared else ""
        return f"Checked: in a new sandbox it {result}.{rest}"


def call_in(box: Box, function: str, arguments: str) -> Any:
    """Call a function of `in_sandbox`, with arguments that the box evaluates, and pull what it returns."""
    loading = f"exec({inspect.getsource(in_sandbox)!r}, _agentnb := {{}})"
    try:
        if error := box.execute("python", f"{loading}\n_agentnb = _agentnb[{function!r}]({arguments})").error:
            raise SandboxError(error.splitlines()[-1])
        return box.pull("_agentnb")
    finally:
        if box.alive:
            box.execute("python", "del _agentnb")


class Checker:
    """Checks code for one result of a session's sandbox."""

    def __init__(
        self, store: Store, session_id: str, sandbox: Sandbox, program: Program, result: Result, scratch: Scratch
    ) -> None:
        self._store, self._session_id, self._sandbox = store, session_id, sandbox
        self._program, self._result, self._scratch = program, result, scratch
        self._original = functools.cache(self._pull_original)
        self._original_state = functools.cache(self._state_of_original)

    def require_stored(self, shares: Collection[Json]) -> None:
        """Raise `SandboxError` if the log no longer has the agent's results, or one of these inputs."""
        needed = {"the agent's results": self._program.progress.snapshot} | {s["name"]: s["parcel"] for s in shares}
        for name, digest in needed.items():
            if digest and not self._store.blobs.has(digest):
                raise SandboxError(f"The log no longer has {name}: {why_missing(self._store, digest)}.")

    def check(
        self, shares: Collection[Json], sources: Sequence[tuple[str, Cell | None]], folder_prefix: str = ""
    ) -> Verdict:
        """Run each source, and compare what it prints with the output of its cell's call, if it has one.

        folder_prefix: the code makes a folder whose name starts so, and works in that.
        """
        verdict = Verdict()
        with self._scratch.box(shares) as box:
            start, _ = self._look_into(box)
            marks = {}
            if variables := [share["name"] for share in shares if share["kind"] == "variable"]:
                with suppress(SandboxError):
                    marks = call_in(box, "marks", f"globals(), {variables!r}")
            for source, cell in sources:
                verdict.outputs.append(done := box.execute("python", source))
                if done.error:
                    verdict.differences.append(f"it fails with {shortened(done.error.strip().splitlines()[-1], 200)}")
                    return verdict
                if cell and cell.is_whole and cell.call.closing.output.strip():
                    if line := missing_line(done.output, whole(cell.call.closing, self._store.blobs).output):
                        verdict.differences.append(f"it does not print {shortened(line, 80)!r}, as the agent's did")
                    elif "output" not in verdict.same:
                        verdict.same.append("output")
            now, unkept = self._look_into(box)
            self._compare(box, now, unkept, folder_prefix, verdict)
            if start and now:
                files = self._program.changed_files(start.files, now.files)
                verdict.changed = dict.fromkeys(map(file_name, files), True)
            with suppress(SandboxError):
                verdict.changed |= call_in(box, "changed", f"globals(), {marks!r}") if marks else {}
        return verdict

    def _look_into(self, box: Box) -> tuple[Contents | None, Collection[str]]:
        """Return what the box holds, and the names that its snapshot lacks."""
        with suppress(AgentnbError):  # only a local sandbox's snapshots can be read
            snapshot = box.snapshot()
            return contents_of(self._scratch.blobs, snapshot.digest), snapshot.lost
        return None, ()

    def _compare(
        self, box: Box, now: Contents | None, unkept: Collection[str], folder_prefix: str, verdict: Verdict
    ) -> None:
        folder = min(path for path in now.files if path.startswith(folder_prefix)) if now and folder_prefix else ""
        marks, old_marks, same = marks_in(now, folder), marks_in(self._program.contents), list[str]()
        connections = {share["name"] for share in self._program.shares.values() if share["kind"] == "connection"}
        for name in [*sorted(map(file_name, self._result.files)), *sorted(self._result.variables)]:
            if name in connections:  # its mark tells which file it opens, and nothing of the rows
                verdict.not_compared.append(name)
                continue
            try:
                if now and name in old_marks and name not in marks and name not in unkept:
                    found: str | None = " is missing"
                elif name in marks and marks[name] == old_marks.get(name):
                    found = None  # with nothing to fetch
                else:
                    found = self._difference(box, name, folder)
            except SandboxError:
                verdict.not_compared.append(name.removeprefix("./"))
            else:
                (verdict.differences if found else same).append(name.removeprefix("./") + (found or ""))
        verdict.same[:0] = same

    def _difference(self, box: Box, name: str, folder: str) -> str | None:
        try:
            return difference(box.pull(name.replace("./", f"./{folder}", 1)), self._original(name))
        except SandboxError:
            if name != self._result.name:
                raise
        found = difference(call_in(box, "as_data", name), self._original_state(name))
        return found and " is in another state"

    def _pull_original(self, name: str) -> Any:
        progress = dataclasses.replace(self._program.progress, shares=[])
        return code.pull(self._store, self._session_id, self._sandbox, progress, name)

    def _state_of_original(self, name: str) -> Any:
        with self._scratch.box([], self._program.progress.snapshot) as box:
            return call_in(box, "as_data", name)


def marks_in(contents: Contents | None, folder: str = "") -> dict[str, object]:
    """Return the mark of each variable, and of each file that lies in `folder`."""
    if not contents:
        return {}
    files = {path.removeprefix(folder): mark for path, mark in contents.files.items() if path.startswith(folder)}
    return contents.variables | {file_name(path): mark for path, mark in files.items()}
