"""What a lesson pulls from the sandbox, recorded so that replaying it needs none."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, cast

from agentnb.sandbox.local.replies import Pulled
from agentnb.sandbox.protocol import Box, Pull, PulledFile, Sandbox
from agentnb.sandbox.worker.exporting import export
from agentnb.support.blobs import Blobs


def recorded(snapshot: str, name: str, value: Any) -> Pull:
    if isinstance(value, PulledFile):
        kind = "file" if value.name == PurePosixPath(name).name else "figure"
        return Pull(snapshot, name, [value.data, json.dumps([kind, 0]).encode()])
    return Pull(snapshot, name, [*map(bytes, export(name, {name: value}, {"max_variable": float("inf")}))])


@dataclass(frozen=True, eq=False)
class RecordedSandbox:
    """Answers the recorded pulls, and leaves all else to `real`."""

    real: Sandbox
    pulls: Sequence[Pull]
    setting: Any  # what stood for `real` in the notebook's settings

    @property
    def isolated(self) -> bool:
        return self.real.isolated

    def provision(self, blobs: Blobs, snapshot: str | None) -> Box:
        if answers := {pull.name: pull.parts for pull in self.pulls if pull.snapshot == snapshot}:
            return cast(Box, RecordedBox(self.real, blobs, snapshot, answers))
        return self.real.provision(blobs, snapshot)


@dataclass
class RecordedBox:
    """Starts a real box only when it is asked for something else."""

    sandbox: Sandbox
    blobs: Blobs
    origin: str | None
    answers: dict[str, list[bytes]]

    @cached_property
    def _box(self) -> Box:
        return self.sandbox.provision(self.blobs, self.origin)

    @property
    def _is_started(self) -> bool:
        return "_box" in vars(self)

    @property
    def alive(self) -> bool:
        """Whether the real box is running. One that never started is not worth keeping."""
        return self._is_started and self._box.alive

    @property
    def unrestored(self) -> dict[str, str]:
        return self._box.unrestored if self._is_started else {}

    def pull(self, name: str) -> Any:
        from agentnb.sandbox.local.pulling import decode  # needs pandas

        if self._is_started or name not in self.answers:
            return self._box.pull(name)
        parts = self.answers[name]
        return decode(
            name, Pulled.model_construct(refusal=None, sizes=[*map(len, parts)], data=memoryview(b"".join(parts)))
        )

    def close(self) -> None:
        if self._is_started:
            self._box.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._box, name)
