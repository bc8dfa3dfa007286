"""A session's events with what they add up to. Long ones are kept between wakes, which only saves time."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

from agentnb.context.transcript import Transcript
from agentnb.events import CallEnd, Event
from agentnb.state.progress import Progress
from agentnb.store.store import LONG_HISTORY, Store
from agentnb.support.cycle_collector import collector_slowed, treat_all_as_old
from agentnb.support.runtime import Service

LONG_OUTPUTS = 500_000  # characters


class FoldedSession(NamedTuple):
    events: list[Event]
    progress: Progress
    transcript: Transcript

    def apply(self, event: Event) -> None:
        self.progress.apply(event)
        self.transcript.apply(event)
        self.events.append(event)

    @property
    def is_long(self) -> bool:
        """Whether it has many events, or outputs that take as long to read."""
        outputs = (len(event.body.output or "") for event in self.events if isinstance(event.body, CallEnd))
        return len(self.events) >= LONG_HISTORY or sum(outputs) >= LONG_OUTPUTS


class SessionCache(Service):
    """The last two long sessions that this process worked on."""

    def __init__(self) -> None:
        self._kept: deque[list[FoldedSession]] = deque(maxlen=2)  # whoever empties a list has its session to themselves

    def fold(self, store: Store, session_id: str) -> FoldedSession:
        """Fold a session, going on from a kept one if that is its beginning."""
        head = store.sessions.head(session_id)
        with collector_slowed():
            folded = FoldedSession([], Progress(), Transcript())
            for holder in list(self._kept):
                with suppress(IndexError):
                    last = holder[0].events[-1]
                    if store.read(head._replace(length=min(head.length, last.position + 1)), last.position) == [last]:
                        kept = holder.pop()
                        folded = kept._replace(events=list(kept.events))
                        break
            events = store.read(head, len(folded.events))
            for event in events:
                folded.apply(event)
            if len(events) >= LONG_HISTORY:
                treat_all_as_old()
            return folded

    def keep(self, folded: FoldedSession) -> None:
        if folded.is_long:
            self._kept.append([folded])

    def close(self) -> None:
        self._kept.clear()
