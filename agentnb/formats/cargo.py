"""Carries shared data and sandbox snapshots between a log and an export, in either direction.

A parcel or a snapshot can name files of the host that a sandbox may then read. Each is written anew without those,
and one that cannot be carried whole is replaced by a digest that nothing has, as if `gc` had freed it.
"""

import dataclasses
from collections.abc import Iterable

from pydantic import TypeAdapter

from agentnb import events as ev
from agentnb.blobs import Blobs
from agentnb.errors import AgentnbError
from agentnb.formats.bundle import Pull
from agentnb.messages import Json
from agentnb.redaction import redact
from agentnb.sandbox.parcel import Parcel
from agentnb.sandbox.snapshots import State

GONE = "0" * 64
LONGEST_KEY = 1024


class Cargo:
    def __init__(self, source: Blobs, target: Blobs) -> None:
        self.shared: dict[str, None] = {}  # the names of what was carried
        self.pulled: dict[str, None] = {}
        self.left_out: dict[str, None] = {}
        self._source, self._target = source, target
        self._parcels: dict[str, str] = {}
        self._snapshots: dict[str, str] = {}
        self._copied: set[tuple[str, ...]] = set()

    @property
    def snapshots(self) -> int:
        return len(set(self._snapshots.values()) - {GONE})

    def carry(self, event: ev.Event) -> ev.Event:
        """The event as it reads on the other side."""
        body = event.body
        if isinstance(body, ev.RunStarted) and body.shares:
            shares = [share | {"parcel": self._parcel(share["parcel"], share["name"])} for share in body.shares]
            return event._replace(body=body._replace(shares=shares))
        if isinstance(body, ev.ToolCompleted | ev.ToolFailed) and body.sandbox and body.sandbox.get("snapshot"):
            sandbox = body.sandbox | {"snapshot": self.snapshot(body.sandbox["snapshot"])}
            return event._replace(body=body._replace(sandbox=sandbox))
        return event

    def pull(self, pull: Pull) -> Json | None:
        try:
            refuse_keys(b"".join(pull.parts).decode("latin-1"))
        except HoldsKey as error:
            self._leave_out(pull.name, error)
            return None
        self.pulled[pull.name], parts = None, [*map(self._target.put, pull.parts)]
        return {"snapshot": self.snapshot(pull.snapshot), "name": pull.name, "parts": parts}

    def snapshot(self, digest: str) -> str:
        if digest not in self._snapshots:
            try:
                state = State.load(self._source, digest)
                links = [entry for entry in state.entries if entry.kind == "link" and entry.target in state.in_place]
                lost = state.lost | {link.names[0]: "it was read in place, elsewhere" for link in links}
                self._copy(run for entry in state.entries for run in entry.runs)
                entries = [entry for entry in state.entries if entry not in links]
                described = dataclasses.replace(state, entries=entries, lost=lost, in_place={})
                refuse_keys(repr(described))
                self._snapshots[digest] = described.store(self._target)
            except (AgentnbError, ValueError, TypeError, IndexError, RecursionError) as error:
                self._snapshots[digest] = self._leave_out("a snapshot", error)
        return self._snapshots[digest]

    def _parcel(self, digest: str, name: str) -> str:
        if digest not in self._parcels:
            try:
                parcel = TypeAdapter(Parcel).validate_json(self._source.get(digest))
                refuse_keys(repr(parcel))
                self._copy([parcel.pickle, *parcel.buffers, *parcel.files.values()])
                self.left_out |= dict.fromkeys(f"{path} (read in place)" for path in parcel.in_place)
                self._parcels[digest] = dataclasses.replace(parcel, in_place={}).store(self._target)
            except (AgentnbError, ValueError) as error:
                self._parcels[digest] = self._leave_out(name, error)
        if self._parcels[digest] != GONE:
            self.shared[name] = None
        return self._parcels[digest]

    def _copy(self, runs: Iterable[list[str]]) -> None:
        """A run is written only once all of it is known to hold no key."""
        for run in map(tuple, runs):
            if run not in self._copied:
                tail = b""
                for chunk in map(self._source.get, run):
                    refuse_keys((tail + chunk).decode("latin-1"))
                    tail = chunk[-LONGEST_KEY:]
                for digest in run:
                    self._target.put(self._source.get(digest))
                self._copied.add(run)

    def _leave_out(self, what: str, error: Exception) -> str:
        self.left_out[f"{what} ({'it holds a key' if isinstance(error, HoldsKey) else 'its data is gone'})"] = None
        return GONE


class HoldsKey(ValueError):
    pass


def refuse_keys(text: str) -> None:
    if redact(text) != text:
        raise HoldsKey
