"""One block's recording. Its callers only hand over bytes: a thread of its own reads them and writes the log."""

import threading
import time
from collections import deque

from xxhash import xxh3_128

from agentnb.recording.conversations import Conversations
from agentnb.recording.exchange import Api, Exchange
from agentnb.recording.memo import Memo
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.interrupts import uninterrupted
from agentnb.support.listening import listener
from agentnb.support.redaction import redact
from agentnb.support.words import listed, plural

REST_SECONDS = 0.25  # after a commit, so that quick requests share the next
MOST_LISTED = 5


class Recorder:
    def __init__(self, store: Store, name: str, replay: bool) -> None:
        self.name = name
        self.recorded = self.replayed = 0
        self._store, self._replay = store, replay
        with store.transaction():
            store.sessions.open(name)
            self._memo = Memo(store, name)
            self._conversations = Conversations(store, name, self._memo)
        self._open: set[Exchange] = set()
        self._ended: deque[Exchange] = deque()
        self._unreadable: list[str] = []  # why, for each request that could not be recorded
        self._unwritten: Exception | None = None  # why the last commit failed
        self._ending = threading.RLock()  # a stream can be collected, and so ended, at any moment
        self._has_work, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="agentnb-recorder", daemon=True)
        self._thread.start()

    def begin(self, api: Api, model: str | None, address: str, request: bytes) -> Exchange:
        """Note a request. If the result is `replayed`, it is not to be sent."""
        digest = xxh3_128(address.encode())
        digest.update(request)
        exchange = Exchange(api, model, request, digest.hexdigest())
        self._open.add(exchange)
        if self._replay and (known := self._memo.answer(exchange.digest)):
            exchange.replayed, exchange.status, exchange.content_type = known, 200, known.content_type
            self.end(exchange)
        return exchange

    def end(self, exchange: Exchange, error: BaseException | None = None) -> None:
        """Hand an exchange over, unless it has been. An error that is no `Exception` is its caller's leaving."""
        with self._ending:
            if exchange not in self._open:
                return
            self._open.remove(exchange)
            if error:
                exchange.is_abandoned = not isinstance(error, Exception)
                exchange.error = "Interrupted." if exchange.is_abandoned else f"{type(error).__name__}: {error}"
            exchange.ended = time.time()
            self._ended.append(exchange)
        self._has_work.set()

    def flush(self, is_last: bool = False) -> None:
        """Write all that has ended. What the log refuses is kept, and tried again with the next."""
        if not (self._ended or self._unwritten or is_last):
            return
        try:
            # The store's turn is the only lock: a reader of the session may hold it already.
            with self._store.reading(), uninterrupted():
                with self._store.transaction():
                    for _ in range(len(self._ended)):
                        self._take(self._ended.popleft())
                    if is_last:
                        self._conversations.finish()
                    events = self._conversations.write()
                self._conversations.written()
                self._unwritten = None
        except Exception as error:
            self._unwritten = error
        else:
            self._store.announce(events)

    def close(self) -> None:
        """Write what is left. A response that is still being read counts as interrupted."""
        for exchange in list(self._open):
            self.end(exchange, GeneratorExit())
        self._closing.set()
        self._has_work.set()
        with uninterrupted():
            self._thread.join()
            self.flush(is_last=True)
        self._store.release()

    @property
    def ends(self) -> dict[str, Point]:
        """Where each conversation that the log has ends, by name."""
        return {} if self._unwritten else {line.name: end for end, line in self._conversations.lines.items()}

    @property
    def faults(self) -> list[str]:
        """What the log lacks through a fault of ours, in words."""
        faults = []
        if self._unreadable:
            faults.append(f"{plural(len(self._unreadable), 'request')} could not be recorded: {self._unreadable[0]}.")
        if self._unwritten:
            faults.append(f"The end of the recording {self.name} could not be written: {self._unwritten}")
        return [redact(fault) for fault in faults]

    @property
    def summary(self) -> str:
        conversations = self._conversations
        names = sorted((line.name for line in conversations.lines.values()), key=lambda name: (len(name), name))
        where = listed(names, MOST_LISTED)
        if not names:
            return "Nothing was recorded: no request was made through the anthropic or openai SDK."
        lines = []
        if self.replayed:
            lines.append(f"Replayed {plural(self.replayed, 'request')} from the log, for free. Your own tools did run.")
        for name, position in list(conversations.forked_at.items())[:MOST_LISTED]:
            lines.append(f"{name} differs from its recording at position {position}, and was forked there.")
        if self.recorded:
            lines.append(f"Recorded {plural(self.recorded, 'request')} in {where}.")
        if conversations.notes.skipped:
            lines.append(f"Left out of the log: each {', '.join(conversations.notes.skipped)}.")
        return "\n".join(lines)

    def _take(self, exchange: Exchange) -> None:
        try:
            self._conversations.take(exchange)
        except Exception as error:
            self._unreadable.append(f"{error}" or repr(error))
        else:
            self.replayed += bool(exchange.replayed)
            self.recorded += not exchange.replayed

    def _work(self) -> None:
        listener.set(None)  # a subscriber may call a model
        while self._has_work.wait() and not self._closing.is_set():
            self._has_work.clear()
            self.flush()
            if self._closing.wait(REST_SECONDS):
                return
