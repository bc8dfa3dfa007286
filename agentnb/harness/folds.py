"""A session's events with what they add up to. Long ones are kept between wakes, which only saves time."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

from agentnb.collector import collector_slowed
from agentnb.context.progress import Progress
from agentnb.context.transcript import Transcript
from agentnb.events import Event
from agentnb.store.store import LONG_HISTORY, Store


class Folds(NamedTuple):
    events: list[Event]
    progress: Progress
    transcript: Transcript

    def apply(self, event: Event) -> None:
        self.progress.apply(event)
        self.transcript.apply(event)
        self.events.append(event)


_kept: deque[list[Folds]] = deque(maxlen=2)  # whoever empties a list has its folds to themselves


def folds_of(store: Store, session_id: str) -> Folds:
    head = store.sessions.head(session_id)
    with collector_slowed():
        folds = Folds([], Progress(), Transcript())
        for holder in list(_kept):
            with suppress(IndexError):
                last = holder[0].events[-1]
                if store.read(head._replace(length=min(head.length, last.position + 1)), last.position) == [last]:
                    kept = holder.pop()
                    folds = kept._replace(events=list(kept.events))
                    break
        for event in store.read(head, len(folds.events)):
            folds.apply(event)
        return folds


def keep(folds: Folds) -> None:
    if len(folds.events) >= LONG_HISTORY:
        _kept.append([folds])
