"""The page of a search's matches that the timeline lists."""

import itertools
from collections.abc import Iterable

from agentnb.views.search import Match, Search

PAGE = 60


class Matches:
    def __init__(self, search: Search, words: str) -> None:
        self.search, self.words = search, words
        self.listed: list[Match] = []
        self.earlier: Match | None = None
        self.later: Match | None = None

    def list_from(self, number: int) -> Match | None:
        """List a page that has the first match from this candidate on, or else the last match. Returns that one."""
        found = first(self.search.matches(number)) or first(self.search.matches(number - 1, -1))
        if found and all(match.number != found.number for match in self.listed):
            is_back = self.earlier and self.earlier.number == found.number
            before = [*itertools.islice(self.search.matches(found.number - 1, -1), PAGE - 1)] if is_back else []
            self.listed = [*itertools.islice(self.search.matches((before or [found])[-1].number), PAGE)]
            self.earlier = first(self.search.matches(self.listed[0].number - 1, -1))
            self.later = first(self.search.matches(self.listed[-1].number + 1))
        return found

    def beside(self, match: Match, direction: int) -> Match | None:
        return first(self.search.matches(match.number + direction, direction))


def first(matches: Iterable[Match]) -> Match | None:
    return next(iter(matches), None)
