"""What the runs of one job share: a back-off when the provider says that they are too many, and a total budget."""

import random
import re
import threading
import time
from dataclasses import dataclass, field

from agentnb import events as ev
from agentnb import interrupts
from agentnb.harness.limits import Pause
from agentnb.messages import Json
from agentnb.store.sessions import new_id
from agentnb.store.store import store_at

TOO_MANY = re.compile(r"\b(429|529)\b|rate.?limit", re.IGNORECASE)
SPREAD_SECONDS = 0.2  # so that the runs do not all come back in the same instant

_changing = threading.RLock()


@dataclass
class Pace:
    """Threads share this object. Other processes get copies, which keep in step through the log."""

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

    def follow(self, event: ev.Event) -> None:
        """A run's listener. It hears of children's steps too, and of each step just before its request is sent."""
        body = event.body
        if isinstance(body, ev.StepStarted):
            self._wait()
        if isinstance(body, ev.StepFailed) and body.retry_in and TOO_MANY.search(body.error):
            self._tell({"not_before": time.time() + body.retry_in})
        if isinstance(body, ev.StepCompleted | ev.StepFailed) and body.cost and self.budget is not None:
            self._tell({"cost": body.cost})

    def _wait(self) -> None:
        self._catch_up()
        while (seconds := self.not_before - time.time()) > 0:
            interrupts.sleep(seconds + random.uniform(0, SPREAD_SECONDS))
            self._catch_up()

    def _tell(self, news: Json) -> None:
        if self.through_log:
            store_at(self.location).add_record("pace", self.id, news)
        else:
            self._apply(news)

    def _catch_up(self) -> None:
        if self.through_log:
            with _changing:
                for serial, _, news in store_at(self.location).records("pace", self.id, self._serial):
                    self._serial = serial
                    self._apply(news)

    def _apply(self, news: Json) -> None:
        with _changing:
            self.spent += news.get("cost", 0)
            self.not_before = max(self.not_before, news.get("not_before", 0))
