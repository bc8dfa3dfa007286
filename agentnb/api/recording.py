"""Recording another framework's requests, for the length of a block."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

from agentnb.api.session import Session
from agentnb.errors import UsageError, require
from agentnb.recording.patches import RecordingPatches
from agentnb.recording.recorder import Recorder
from agentnb.replay.memo import memo_of
from agentnb.replay.records import Base, Tip
from agentnb.store.sessions import Point, check_name
from agentnb.store.store import Store
from agentnb.support.listening import listener

LONGEST_NAME = 180  # which leaves room for a number


class RecordedSession(Session):
    """A session that is up to date whenever it is read, although a thread writes it."""

    def __init__(self, location: str, name: str, flush: Callable[[], None]) -> None:
        super().__init__(location, name=name)
        self.flush: Callable[[], None] | None = flush  # until its block ends

    @property
    def _store(self) -> Store:
        if self.flush:
            self.flush()
        return super()._store


class Recording:
    """What `Log.record` returns. Entering it gives the session of the block's first conversation."""

    def __init__(self, store: Store, name: str, replay: bool, tell: Callable[[str], None] | None = None) -> None:
        """`tell` is given what was recorded. Without it, only a replay is reported, on standard error."""
        require(replay, bool, "replay= takes True or False")
        if len(check_name(name)) > LONGEST_NAME:
            raise UsageError(f"A recording's name has at most {LONGEST_NAME} characters.")
        self._store, self._name, self._replay, self._tell = store, name, replay, tell
        self._recorder: Recorder | None = None

    def __enter__(self) -> Session:
        if self._recorder:
            raise UsageError("This recording is already under way. Call record again for another block.")
        self._recorder = recorder = Recorder(self._store, self._name, self._replay)
        RecordingPatches.get().add(recorder)
        self._token = listener.set(recorder)
        self._session = RecordedSession(self._store.location, self._name, recorder.flush)
        return self._session

    def __exit__(self, *exception: object) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder
        with suppress(ValueError):  # a cell's recording ends in another context than it began in
            listener.reset(self._token)
        RecordingPatches.get().remove(recorder)
        recorder.close()
        self._session.flush = None
        rebase_cells(self._store, recorder.ends)
        if self._tell:
            self._tell(recorder.summary)
        elif recorder.replayed:
            print(recorder.summary, file=sys.stderr)
        for fault in recorder.faults:
            warnings.warn(fault, RuntimeWarning, stacklevel=2)


def rebase_cells(store: Store, ends: dict[str, Point]) -> None:
    """Make the agent cells that continue these sessions start from this recording, and not from an earlier one."""
    if ends and store.records.has(Base):
        memo = memo_of(store).refresh()
        for notebook in list(memo.notebooks.values()):
            for name, end in ends.items():
                if notebook.bases.get(name, end) != end and not notebook.recording:  # a lesson stays as it is
                    no_tip = Tip(notebook.id, name, "", end.session_id)
                    memo.add(Base(notebook.id, name, end, False, end.session_id), no_tip)
