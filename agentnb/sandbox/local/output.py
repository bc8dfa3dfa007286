"""What a box prints, held within a bound."""

from agentnb.sandbox.local.redraws import collapsed
from agentnb.support.words import size


class Output:
    """Keeps the start and the end of what it is given."""

    def __init__(self, limit: int) -> None:
        self._limit = int(limit)
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 2 * self._limit:
            self._drop_middle()

    def take(self) -> str:
        """Return all that was printed since the last `take`, with progress bars as they last stood."""
        self._drop_middle()
        if self._dropped:
            note = (
                f"\n[{size(self._dropped)} left out: a call's output is limited to {size(self._limit)} (max_output)]\n"
            )
            self._kept[self._limit // 2 : self._limit // 2] = note.encode()
        text = self._kept.decode(errors="replace")
        self._kept, self._dropped = bytearray(), 0
        return collapsed(text)

    def _drop_middle(self) -> None:
        excess = max(0, len(self._kept) - self._limit)
        del self._kept[self._limit // 2 : self._limit // 2 + excess]
        self._dropped += excess
