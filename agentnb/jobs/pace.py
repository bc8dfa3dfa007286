"""What the runs of one job share: a back-off when the provider says that they are too many, and a total budget."""

import random
import threading
import time
from dataclasses import dataclass, field

from agentnb import events as ev
from agentnb.harness.limits import Pause
from agentnb.store.records import record
from agentnb.store.sessions import new_id
from agentnb.store.store import store_at
from agentnb.support import interrupts

SPREAD_SECONDS = 0.2  # so that the runs do not all come back in the same instant

_changing = threading.RLock()


@record("pace")
class PaceUpdate:
    cost: float = 0.0
    not_before: float = 0.0


@dataclass
class Pace:
    """A job's back-off and budget. Threads share this object. Other processes' copies keep in step through the log."""

    location: str
    through_log: bool
    budget: float | None = None
    spent: float = 0.0
    not_before: float = 0.0
    id: str = field(default_factory=lambda: new_id("job"))
    _serial: int = 0

    def admit(self) -> None:
        if self.is_spent():
            raise Pause("budget")

    def is_spent(self) -> bool:
        if self.budget is None:
            return False
        self._catch_up()
        return self.spent >= self.budget

    def count(self, cost: float) -> None:
        """Count what rows had cost before this job took them up."""
        self._apply(PaceUpdate(cost=cost))

    def follow(self, event: ev.Event) -> None:
        """Listen to a run. It hears of children's steps too, and of each step just before its request is sent."""
        body = event.body
        if isinstance(body, ev.StepStarted):
            self._wait()
        if isinstance(body, ev.StepFailed) and body.retry_in and body.failure == "rate_limited":
            self._tell(PaceUpdate(not_before=time.time() + body.retry_in))
        if isinstance(body, ev.StepEnd) and body.cost and self.budget is not None:
            self._tell(PaceUpdate(cost=body.cost))

    def _wait(self) -> None:
        self._catch_up()
        while (seconds := self.not_before - time.time()) > 0:
            interrupts.sleep(seconds + random.uniform(0, SPREAD_SECONDS))
            self._catch_up()

    def _tell(self, news: PaceUpdate) -> None:
        if self.through_log:
            store_at(self.location).records.add(news, key=self.id)
        else:
            self._apply(news)

    def _catch_up(self) -> None:
        if self.through_log:
            with _changing:
                for found in store_at(self.location).records.read(PaceUpdate, key=self.id, after=self._serial):
                    self._serial = found.serial
                    self._apply(found.value)

    def _apply(self, news: PaceUpdate) -> None:
        with _changing:
            self.spent += news.cost
            self.not_before = max(self.not_before, news.not_before)
