"""How far a widget's user has read: the page of each long list, and the length of each long text."""

from typing import NamedTuple

FIRST_CHARACTERS = 50_000  # of one text
ALL_CHARACTERS = 250_000  # of all the texts in one drawing, after which each starts with its beginning alone
BEGINNING = 2000
MORE_CHARACTERS = 200_000  # for each click


class Page(NamedTuple):
    name: str
    start: int
    stop: int
    total: int
    size: int


class Excerpt(NamedTuple):
    text: str
    left: int  # characters
    more: int  # of them, for the next click


class Reader:
    def __init__(self) -> None:
        self.is_json = False
        self._starts: dict[str, int] = {}
        self._lengths: dict[str, int] = {}
        self._spent = 0

    def begin_drawing(self) -> None:
        self._spent = 0

    def page(self, name: str, total: int, size: int, from_end: bool = True) -> Page:
        """Return the part of a list to draw: its end or its beginning, until the user turns the page."""
        last = max(total - size, 0)
        start = min(max(self._starts.get(name, last if from_end else 0), 0), last)
        return Page(name, start, min(start + size, total), total, size)

    def turn(self, name: str, start: int | None) -> None:
        if start is None:
            self._starts.pop(name, None)
        else:
            self._starts[name] = start

    def excerpt(self, key: str, text: str) -> Excerpt:
        usual = FIRST_CHARACTERS if self._spent < ALL_CHARACTERS else BEGINNING
        shown = text[: self._lengths.get(key, usual)]
        self._spent += min(len(shown), usual)
        left = len(text) - len(shown)
        return Excerpt(shown, left, min(left, MORE_CHARACTERS))

    def read_on(self, key: str, length: int) -> None:
        self._lengths[key] = length

    def forget(self) -> None:
        self._starts.clear()
        self._lengths.clear()
