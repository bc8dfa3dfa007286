"""What the log remembers of recorded requests, to answer them again and to go on from them."""

import base64
import threading
import zlib
from collections import Counter

from agentnb.store.records import record
from agentnb.store.sessions import Point
from agentnb.store.store import Store


@record("exchange")
class Remembered:
    """A request, by its digest alone, and where it ended. One that failed has no response."""

    digest: str
    session_id: str
    length: int
    name: str  # of its conversation
    repeat: int = 0  # how many identical requests its block had made before
    mark: int | None = None  # of its history with its reply
    is_plain: bool = True
    ids: tuple[str, ...] = ()  # by which a later request can name its reply
    content_type: str = ""
    packed: str = ""  # the response

    @property
    def end(self) -> Point:
        return Point(self.session_id, self.length)

    @property
    def response(self) -> bytes:
        return zlib.decompress(base64.b64decode(self.packed))


def pack(response: bytes) -> str:
    return base64.b64encode(zlib.compress(response, 1)).decode()


class Memo:
    """The requests of every block that was recorded under one name."""

    def __init__(self, store: Store, name: str) -> None:
        self.earlier = [stored.value for stored in store.records.read(Remembered, key=name)]
        self._answers = {(known.digest, known.repeat): known for known in self.earlier if known.packed}
        self._repeats: Counter[str] = Counter()
        self._lock = threading.Lock()

    def answer(self, digest: str) -> Remembered | None:
        """Return the next response that the log has to this request."""
        with self._lock:
            if found := self._answers.get((digest, self._repeats[digest])):
                self._repeats[digest] += 1
            return found

    def count(self, digest: str) -> int:
        """Count a request that the model answered, and return how many like it came before."""
        with self._lock:
            self._repeats[digest] += 1
            return self._repeats[digest] - 1
