"""What a run's tools read: recording it while they work, and comparing it with what they would read now."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentnb.harness.agent import Agent
from agentnb.harness.observing import Access, observed_by
from agentnb.messages import Json
from agentnb.replay import files
from agentnb.replay.changes import Changes
from agentnb.replay.reach import Reach
from agentnb.store.store import Store
from agentnb.support.redaction import KEY_VARIABLE

MOST_FILES = 10_000  # that one run reads


@dataclass
class Reads:
    """The parts that tools read, and in words what could not be checked.

    A part's values are its origin and, if runs had changed it, its value. A part with neither does not count: it is a
    file that calls appended to and never read, and so an output, though the code names it.
    """

    values: dict[str, list[str]] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    opened: list[str] = field(default_factory=list)  # the parts that calls were seen to read, and did not only name

    def __bool__(self) -> bool:
        return bool(self.values or self.unchecked)

    def __or__(self, later: "Reads") -> "Reads":
        """Add what was recorded later, perhaps by a process that knew nothing of the earlier calls."""
        opened, values = dict.fromkeys([*self.opened, *later.opened]), dict(self.values)
        for part, now in later.values.items():
            is_output = part not in opened and [] in (now, values.get(part))
            values[part] = [] if is_output else now or values.get(part, now)
        return Reads(values, list(dict.fromkeys([*self.unchecked, *later.unchecked])), list(opened))


class Inputs:
    """What an agent's tools would read now. Each part is looked at once, when it is first asked for."""

    def __init__(self, store: Store, agent: Agent) -> None:
        self.store, self.agent = store, agent
        self.lock = threading.RLock()
        self._outside: dict[str, str] = {}

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.agent)

    @cached_property
    def changes(self) -> Changes:
        changes = self.store.derived(Changes)
        changes.refresh()
        return changes

    def value_of(self, part: str) -> str:
        if not is_outside(part):
            return self.reach.digest_of(part)
        if part not in self._outside:
            self._outside[part] = files.digest_of(part)
        return self._outside[part]

    def identities_of(self, part: str) -> list[Hashable]:
        return [part] if is_outside(part) else self.reach.identities.get(part, [])

    def is_untouched(self, part: str) -> bool:
        """Whether it is a variable that has no run's changes."""
        return not is_outside(part) and self._origin_of(part) == self.value_of(part)

    def _origin_of(self, part: str) -> str:
        return self.changes.origin_of(self.identities_of(part), self.value_of(part))

    def changed(self, reads: Reads) -> list[str]:
        """List the parts that the user has changed since a run read them."""
        counted = ((part, then) for part, then in reads.values.items() if then)
        return [part for part, then in counted if self.value_of(part) not in then and self._origin_of(part) not in then]


def is_outside(part: str) -> bool:
    return part.startswith((*files.KINDS, "environment:"))


class ReadRecorder:
    """Records what tools read. `save` gets each addition as soon as its call ends, so that a crash loses none.

    The rows of a job leave the variables to the job's recorder, `outer`, which then looks at each only once.
    """

    def __init__(self, inputs: Inputs, save: Callable[[Reads], None], outer: "ReadRecorder | None" = None) -> None:
        self._session_id = ""
        self.inputs, self._save, self._outer = inputs, save, outer
        self._log = inputs.store.location
        self._unsaved = Reads()
        self._begun: dict[str, tuple[list[Hashable], list[str]]] = {}  # a part -> its identities, and its values
        self._counted: set[str] = set()
        self._read: set[str] = set()
        self._written: set[str] = set()  # since the last call ended
        self._stamps: dict[str, object] = {}  # of those that a library may write without Python's `open`
        self._temporary: list[str] = []
        self._unchecked: set[str] = set()
        self._reads_whole_environment = False

    def of_session(self, session_id: str) -> AbstractContextManager[None]:
        """Record the runs of a block. What is recorded of them goes when that session is forgotten."""
        self._session_id = session_id
        return observed_by(self)

    def reachable(self) -> Reads:
        """Take in all that the tools can reach before any is called, and return it."""
        reach = self.inputs.reach
        with self.inputs.lock:
            self._count(list(reach.digests))
            for text, in_code in reach.strings.items():
                self._count_named(text, in_code)
            self._note_unchecked(reach.unchecked)
            unsaved, self._unsaved = self._unsaved, Reads()
        return unsaved

    def call_begins(self, input: Json) -> None:
        texts = list(strings_in(input))
        with self.inputs.lock:
            self._count(self.inputs.reach.named_in(texts))
            for text in texts:
                self._count_named(text, if_missing=True)

    def _count_named(self, text: str, if_missing: bool) -> None:
        # Where Python does the reading, the audit events tell which files of a folder count.
        for part in files.parts_named(text, self._log, if_missing, with_folders=self.inputs.reach.reads_natively):
            # A job looks at a folder once, however many of its rows name it.
            owner = self._outer if self._outer and not part.startswith("file:") else self
            if part not in owner._stamps:
                owner._stamps[part] = files.stamp_of(part)
            self._count([part])

    def accessed(self, access: Access, name: str) -> None:
        with self.inputs.lock:
            if access == "temporary":
                self._temporary.append(os.path.abspath(name))
            elif access in ("server", "program"):
                self._note_unchecked([f"the {access} {name}"])
            elif access == "whole environment":
                self._reads_whole_environment = True
                self._note_unchecked(["the environment"])
            elif access == "environment":
                if not KEY_VARIABLE.fullmatch(name) and not self._reads_whole_environment:
                    self._count([f"environment:{name}"])
            elif not os.path.abspath(name).startswith(tuple(self._temporary)) and name != ":memory:":
                self._file_accessed(access, name)

    def call_ends(self) -> None:
        with self.inputs.lock:
            unsaved, self._unsaved = self._unsaved, Reads()
            for recorder in filter(None, (self, self._outer)):
                stamps = {part: files.stamp_of(part) for part in recorder._stamps}
                changed = {part for part in stamps if stamps[part] != recorder._stamps[part]}
                recorder._note_changes(recorder._written | changed)
                recorder._written, recorder._stamps = set(), stamps
        if unsaved:
            self._save(unsaved)

    def finish(self) -> dict[str, str]:
        """Note what the run has made of each part, and return those that it has changed."""
        try:
            left = self._note_changes(list(self._begun))
        finally:
            for identities, _ in self._begun.values():
                self.inputs.changes.end(identities)
        return {part: value for part, value in left.items() if value != self._begun[part][1][-1]}

    def _file_accessed(self, access: Access, name: str) -> None:
        if len(self._begun) > MOST_FILES:
            self._note_unchecked([f"the files after the first {MOST_FILES:,}"])
        elif part := files.part_for("listing" if access == "list" else "file", name, self._log):
            if access in ("write", "append"):
                self._begin(part)
                self._written.add(part)
                if access == "append" and part not in self._read:
                    self._counted.add(part)
                    self._unsaved.values[part] = []
            elif part not in self._read and not (access == "read" and os.path.isdir(name)):
                self._stamps |= {part: files.stamp_of(part)} if access == "connect" else {}
                self._read.add(part)
                self._unsaved.opened.append(part)
                self._counted.discard(part)
                self._count([part])

    def _count(self, parts: Iterable[str]) -> None:
        for part in parts:
            if part not in self._counted:
                self._counted.add(part)
                self._unsaved.values[part] = values = self._begin(part)
                self._note_unchecked([f"the {part.replace(':', ' ', 1)}"] if files.UNREADABLE in values else [])

    def _begin(self, part: str) -> list[str]:
        """Start to follow a part, and return its values as `Reads` keeps them."""
        if self._outer and not part.startswith(("file:", "listing:", "environment:")):
            return self._outer._begin(part)
        if part not in self._begun:
            value = files.digest_of(part) if is_outside(part) else self.inputs.value_of(part)
            identities = list(self.inputs.identities_of(part))
            origin = self.inputs.changes.begin(identities, value)
            self._begun[part] = identities, list(dict.fromkeys([origin, value]))
        return self._begun[part][1]

    def _note_unchecked(self, unchecked: Iterable[str]) -> None:
        self._unsaved.unchecked += [what for what in unchecked if what not in self._unchecked]
        self._unchecked.update(self._unsaved.unchecked)

    def _note_changes(self, parts: Iterable[str]) -> dict[str, str]:
        """Note what the run has made of these parts so far, and return their values."""
        after = Inputs(self.inputs.store, self.inputs.agent)
        left = {part: after.value_of(part) for part in parts}
        for part, value in left.items():
            identities, (origin, *_) = self._begun[part]
            if part.startswith(files.KINDS):
                self.inputs.changes.note_file(part, value, origin, self._session_id)
            else:
                self.inputs.changes.note_variable([*identities, *after.identities_of(part)], value, origin)
        return left


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
