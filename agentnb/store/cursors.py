"""Listings, a page at a time, in the one order that the log defines."""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentnb.errors import UsageError
from agentnb.store.schema import MIGRATIONS

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str | None  # for the next page, if there is one


def page_of(numbered: Iterable[tuple[int, T]], listing: str, cursor: str | None, limit: int) -> Page[T]:
    """Return the page after `cursor`. That holds the last serial number seen, so other rows may come and go."""
    if limit < 1:
        raise UsageError(f"A page's limit is at least 1, not {limit}.")
    after = serial_in(cursor, listing) if cursor else 0
    rest = [(serial, item) for serial, item in numbered if serial > after]
    mark = json.dumps([len(MIGRATIONS), listing, rest[limit - 1][0]]).encode() if len(rest) > limit else None
    return Page([item for _, item in rest[:limit]], base64.urlsafe_b64encode(mark).decode() if mark else None)


def serial_in(cursor: str, listing: str) -> int:
    fault = "That is not a cursor of this listing."
    with suppress(ValueError, TypeError):
        version, made_for, serial = json.loads(base64.urlsafe_b64decode(cursor))
        if version != len(MIGRATIONS):
            fault = "That cursor is from another log format."
        elif made_for == listing:
            return int(serial)
    raise UsageError(f"{fault} Start the listing again, without a cursor.")
