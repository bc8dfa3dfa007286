"""Carries shared data and sandbox snapshots between a log and an export, in either direction.

One that cannot be carried whole is replaced by a digest that nothing has, as if `gc` had freed it.
"""

from collections.abc import Callable

from agentnb import events as ev
from agentnb.errors import AgentnbError
from agentnb.sandbox.protocol import Pull
from agentnb.sandbox.stored import Portable, portable_share, portable_snapshot
from agentnb.store.records import RecordedPull
from agentnb.support.blobs import Blobs
from agentnb.support.redaction import redact

GONE = "0" * 64
LONGEST_KEY = 1024


class BlobTransfer:
    def __init__(self, source: Blobs, target: Blobs) -> None:
        self.shared: dict[str, None] = {}  # the names of what was carried
        self.pulled: dict[str, None] = {}
        self.left_out: dict[str, None] = {}
        self._source, self._target = source, target
        self._shares: dict[str, str] = {}
        self._snapshots: dict[str, str] = {}
        self._copied: set[tuple[str, ...]] = set()

    @property
    def snapshots(self) -> int:
        return len(set(self._snapshots.values()) - {GONE})

    def carry(self, event: ev.Event) -> ev.Event:
        """Copy what an event refers to, and return the event as it reads on the other side."""
        body = event.body
        if isinstance(body, ev.RunStarted | ev.ToolCompleted) and body.shares:
            shares = [share | {"parcel": self._share(share["parcel"], share["name"])} for share in body.shares]
            body = body._replace(shares=shares)
        if isinstance(body, ev.CallEnd) and body.sandbox and body.sandbox.get("snapshot"):
            sandbox = body.sandbox | {"snapshot": self.snapshot(body.sandbox["snapshot"])}
            sandbox.pop("blobs", None)
            body = body._replace(sandbox=sandbox)
        return event if body is event.body else event._replace(body=body)

    def pull(self, pull: Pull) -> RecordedPull | None:
        try:
            refuse_keys(b"".join(pull.parts).decode("latin-1"))
        except HoldsKey as error:
            self._leave_out(pull.name, error)
            return None
        self.pulled[pull.name], parts = None, [*map(self._target.put, pull.parts)]
        return RecordedPull(self.snapshot(pull.snapshot), pull.name, parts)

    def snapshot(self, digest: str) -> str:
        if digest not in self._snapshots:
            self._snapshots[digest] = self._transfer(portable_snapshot, digest, "a snapshot")
        return self._snapshots[digest]

    def _share(self, digest: str, name: str) -> str:
        if digest not in self._shares:
            self._shares[digest] = self._transfer(portable_share, digest, name)
        if self._shares[digest] != GONE:
            self.shared[name] = None
        return self._shares[digest]

    def _transfer(self, load: Callable[[Blobs, str], Portable], digest: str, name: str) -> str:
        try:
            portable = load(self._source, digest)
            refuse_keys(portable.names)
            for run in portable.data:
                self._copy(tuple(run))
            self.left_out |= dict.fromkeys(f"{path} (read in place)" for path in portable.left_out)
            return portable.store(self._target)
        except (AgentnbError, ValueError, TypeError, IndexError, RecursionError) as error:
            return self._leave_out(name, error)

    def _copy(self, run: tuple[str, ...]) -> None:
        """Copy a run of blobs, once all of it is known to hold no key."""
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
