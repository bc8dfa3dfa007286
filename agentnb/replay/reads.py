"""What a run's tools read: recording it while they work, and comparing it with what they would read now."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentnb.harness.agent import Agent
from agentnb.harness.observing import Access
from agentnb.messages import Json
from agentnb.redaction import KEY_VARIABLE
from agentnb.replay import files
from agentnb.replay.changes import Changes, changes_in
from agentnb.replay.reach import Reach
from agentnb.store.store import Store

MOST_FILES = 10_000  # that one run reads


@dataclass
class Reads:
    """values: each part's origin and, if runs had changed it, its value. A part with neither does not count."""

    values: dict[str, list[str]] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.values or self.unchecked)

    def __or__(self, later: "Reads") -> "Reads":
        return Reads(self.values | later.values, list(dict.fromkeys([*self.unchecked, *later.unchecked])))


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
        changes = changes_in(self.store)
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

    def changed(self, reads: Reads) -> list[str]:
        """The parts that the user has changed since a run read them."""
        now = ((part, then, self.value_of(part)) for part, then in reads.values.items() if then)
        return [
            part
            for part, then, value in now
            if value not in then and self.changes.origin_of(self.identities_of(part), value) not in then
        ]


def is_outside(part: str) -> bool:
    return part.startswith((*files.KINDS, "environment:"))


class Watch:
    """Records what tools read. `save` gets each addition as soon as its call ends, so that a crash loses none.

    The rows of a job leave the variables to the job's watch, `outer`, which then looks at each only once.
    """

    def __init__(self, inputs: Inputs, save: Callable[[Reads], None], outer: "Watch | None" = None) -> None:
        self.session_id = ""  # that the run works in. What is recorded of it goes when that is forgotten
        self.inputs, self._save, self._outer = inputs, save, outer
        self._log = inputs.store.location
        self._news = Reads()
        self._begun: dict[str, tuple[list[Hashable], list[str]]] = {}  # a part -> its identities, and its values
        self._counted: set[str] = set()
        self._read: set[str] = set()
        self._written: set[str] = set()  # since the last call ended
        self._temporary: list[str] = []
        self._unchecked: set[str] = set()
        self._reads_whole_environment = False

    def reachable(self) -> Reads:
        """Take in all that the tools can reach before any is called, and return it."""
        reach = self.inputs.reach
        with self.inputs.lock:
            named = [p for text, in_code in reach.strings.items() for p in files.parts_named(text, self._log, in_code)]
            self._count([*reach.digests, *named])
            self._note(reach.unchecked)
            self._note(["the variables that its tools look up by name"] if reach.looks_up_names else [])
            news, self._news = self._news, Reads()
        return news

    def call_begins(self, input: Json) -> None:
        texts = list(strings_in(input))
        with self.inputs.lock:
            self._count(self.inputs.reach.named_in(texts))
            self._count(part for text in texts for part in files.parts_named(text, self._log, True))

    def accessed(self, access: Access, name: str) -> None:
        with self.inputs.lock:
            if access == "temporary":
                self._temporary.append(os.path.abspath(name))
            elif access in ("server", "program"):
                self._note([f"the {access} {name}"])
            elif access == "whole environment":
                self._reads_whole_environment = True
                self._note(["the environment"])
            elif access == "environment":
                if not KEY_VARIABLE.fullmatch(name) and not self._reads_whole_environment:
                    self._count([f"environment:{name}"])
            elif not os.path.abspath(name).startswith(tuple(self._temporary)) and name != ":memory:":
                self._file_accessed(access, name)

    def call_ends(self) -> None:
        with self.inputs.lock:
            written, self._written = self._written, set()
            news, self._news = self._news, Reads()
        self._leave(written)
        if news:
            self._save(news)

    def finish(self) -> None:
        """Note what the run has made of each part."""
        try:
            self._leave(list(self._begun))
        finally:
            for identities, _ in self._begun.values():
                self.inputs.changes.end(identities)

    def _file_accessed(self, access: Access, name: str) -> None:
        if len(self._begun) > MOST_FILES:
            self._note([f"the files after the first {MOST_FILES:,}"])
        elif part := files.part_for("listing" if access == "list" else "file", name, self._log):
            if access in ("write", "append"):
                self._begin(part)
                self._written.add(part)
                if access == "append" and part not in self._read:  # it is an output, though the code names it
                    self._counted.add(part)
                    self._news.values[part] = []
            elif part not in self._read and not (access == "read" and os.path.isdir(name)):
                self._read.add(part)
                self._counted.discard(part)
                self._count([part])

    def _count(self, parts: Iterable[str]) -> None:
        for part in parts:
            if part not in self._counted:
                self._counted.add(part)
                self._news.values[part] = values = self._begin(part)
                self._note([f"the {part.replace(':', ' ', 1)}"] if files.UNREADABLE in values else [])

    def _begin(self, part: str) -> list[str]:
        if self._outer and not is_outside(part):
            return self._outer._begin(part)
        if part not in self._begun:
            value = files.digest_of(part) if is_outside(part) else self.inputs.value_of(part)
            identities = list(self.inputs.identities_of(part))
            origin = self.inputs.changes.begin(identities, value)
            self._begun[part] = identities, list(dict.fromkeys([origin, value]))
        return self._begun[part][1]

    def _note(self, unchecked: Iterable[str]) -> None:
        self._news.unchecked += [what for what in unchecked if what not in self._unchecked]
        self._unchecked.update(self._news.unchecked)

    def _leave(self, parts: Iterable[str]) -> None:
        after = Inputs(self.inputs.store, self.inputs.agent)
        for part in parts:
            (identities, (origin, *_)), value = self._begun[part], after.value_of(part)
            if part.startswith(files.KINDS):
                self.inputs.changes.leave_file(part, value, origin, self.session_id)
            else:
                self.inputs.changes.leave_variable([*identities, *after.identities_of(part)], value, origin)


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
