"""A call's working copy of the state, and the changes that it has made to it.

A draft is a real dict or list that starts as a shallow copy. Each container inside becomes a draft when it is first
handed out. So a call costs what it touches, and a call that fails leaves nothing to undo.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from typing import Any

from agentnb.messages import Json
from agentnb.state.changes import Path, as_data, checked_key

CONTAINERS = (dict, list)
FEW = 8  # with more items than this out of place, a list has probably shifted


def draft_of(value: Any) -> Any:
    return DraftDict(value) if type(value) is dict else DraftList(value) if type(value) is list else value


def on_all_items(method: Callable[..., Any]) -> Any:
    """Wrap a method of dict or list that may hand out, or move, any of the items."""

    @functools.wraps(method)
    def wrapped(self: "DraftDict | DraftList", /, *arguments: Any, **options: Any) -> Any:
        self._draft_all()
        return method(self, *arguments, **options)

    return wrapped


class DraftDict(dict[Any, Any]):
    """A dict's draft. It notes the keys that are written, so that the others need no comparing."""

    __slots__ = ("_base", "_is_rearranged", "_removed", "_touched")

    def __init__(self, base: Any = ()) -> None:
        super().__init__(base)
        self._base: Json = base if type(base) is dict else {}
        self._touched: dict[Any, None] = {}  # the keys whose values may differ, with new ones in their order
        self._removed: set[Any] = set()
        self._is_rearranged = False  # then only comparing all of it tells what has changed

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if type(value) in CONTAINERS and value is self._base.get(key):
            self[key] = value = draft_of(value)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self._touched[key] = None

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self._touched.pop(key, None)
        self._removed.add(key)

    def __iter__(self) -> Iterator[Any]:  # with this overridden, dict(draft) and {**draft} go through __getitem__
        return super().__iter__()

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, /, *default: Any) -> Any:
        if key not in self:
            return super().pop(key, *default)
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[Any, Any]:
        return (key := next(reversed(self)), self.pop(key)) if self else super().popitem()

    def clear(self) -> None:
        super().clear()
        self._is_rearranged = True

    def update(self, /, *other: Any, **more: Any) -> None:
        for key, value in dict(*other, **more).items():
            self[key] = value

    def __ior__(self, other: Any) -> "DraftDict":  # type: ignore[misc]
        self.update(other)
        return self

    values, items = on_all_items(dict.values), on_all_items(dict.items)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _draft_all(self) -> None:
        for key in self:
            self[key]


class DraftList(list[Any]):
    """A list's draft. It is compared with its base and notes no writes, since `heapq` makes them behind its back."""

    __slots__ = ("_base", "_shared")

    def __init__(self, base: Any = ()) -> None:
        super().__init__(base)
        self._base: list[Any] = base if type(base) is list else []
        self._shared: set[int] | None = None  # the ids of the base's items

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        if type(value) in CONTAINERS and self._is_shared(value, operator.index(index) % len(self)):
            self[index] = value = draft_of(value)
        return value

    def __iter__(self) -> Iterator[Any]:
        for index, value in enumerate(super().__iter__()):
            yield self[index] if type(value) in CONTAINERS else value

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(len(self))))

    def pop(self, index: Any = -1, /) -> Any:
        self[index]
        return super().pop(index)

    def __radd__(self, other: Any) -> Any:
        return other + list(self) if isinstance(other, list) else NotImplemented

    copy, sort, __add__ = on_all_items(list.copy), on_all_items(list.sort), on_all_items(list.__add__)
    __mul__, __rmul__ = on_all_items(list.__mul__), on_all_items(list.__rmul__)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)

    def _is_shared(self, value: Any, index: int) -> bool:
        """Tell the base's own containers from those that the call put in, which must stay the objects they are."""
        if index < len(self._base) and value is self._base[index]:
            return True
        if self._shared is None:
            self._shared = set(map(id, self._base))
        return id(value) in self._shared

    def _draft_all(self) -> None:
        for _ in self:
            pass


def changes_between(old: Any, new: Any, path: Path = ()) -> Iterator[Json]:
    """Yield the changes that turn `old` into `new`, which may hold drafts of it. Raises `NotData`."""
    if new is old:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from changes_in_dict(old, new, path)
    elif isinstance(old, list) and isinstance(new, list):
        yield from changes_in_list(old, new, path)
    elif (value := as_data(new, path)) != old or type(value) is not type(old):
        yield {"path": [*path], "value": value}


def changes_in_dict(old: Json, new: Json, path: Path) -> Iterator[Json]:
    touched: Iterable[str]
    if isinstance(new, DraftDict) and new._base is old and not new._is_rearranged:
        removed, touched = {key for key in new._removed if key in old}, new._touched
    else:
        removed, touched = old.keys() - new.keys(), new
        kept = [key for key in old if key in new]
        if kept != [*new][: len(kept)]:  # the order of keys is part of the state
            yield {"path": [*path], "value": as_data(new, path)}
            return
    yield from ({"path": [*path, key]} for key in sorted(removed))
    for key in touched:
        value, place = dict.__getitem__(new, key), (*path, checked_key(key, path))
        if key in old and key not in removed:
            yield from changes_between(old[key], value, place)
        else:
            yield {"path": [*place], "value": as_data(value, place)}


def changes_in_list(old: list[Any], new: list[Any], path: Path) -> Iterator[Json]:
    def item(index: int) -> Any:
        return list.__getitem__(new, index)

    def replacing(gone: list[Any], start: int, stop: int) -> Iterator[Json]:
        if len(gone) == stop - start:
            for index, before in enumerate(gone, start):
                yield from changes_between(before, item(index), (*path, index))
        else:
            added = [as_data(item(index), (*path, index)) for index in range(start, stop)]
            yield {"path": [*path, start], "remove": len(gone), "insert": added}

    differing = [*compress(count(), map(operator.is_not, old, list.__iter__(new)))]
    moved = sum(origin_of(item(index)) is not old[index] for index in differing)
    if moved <= (FEW if len(old) == len(new) > FEW else 0):
        for index in differing:
            yield from changes_between(old[index], item(index), (*path, index))
        common = min(len(old), len(new))
        yield from replacing(old[common:], common, len(new))
        return
    # Follow the old items through the new list by their identity.
    places = {id(before): index for index, before in reversed([*enumerate(old)])}
    taken = start = 0
    for index, value in enumerate(list.__iter__(new)):
        origin = origin_of(value)
        was = taken if taken < len(old) and old[taken] is origin else places.get(id(origin), -1)
        if was >= taken:
            yield from replacing(old[taken:was], start, index)
            yield from changes_between(old[was], value, (*path, index))
            taken, start = was + 1, index + 1
    yield from replacing(old[taken:], start, len(new))


def origin_of(value: Any) -> Any:
    return value._base if isinstance(value, DraftDict | DraftList) else value


class Draft:
    """The state as one call sees it. `read` gives it as the call finds it, and is not asked until it is needed."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read
        self._found: dict[str, Any] = {}

    @property
    def is_used(self) -> bool:
        return bool(self._found)

    @property
    def value(self) -> Any:
        return self._opened()["now"]

    @value.setter
    def value(self, value: Any) -> None:
        self._opened()["now"] = value

    def changes(self) -> list[Json] | None:
        """List what the call has changed. None if it never looked at the state."""
        return [*changes_between(self._found["before"], self._found["now"])] if self._found else None

    def _opened(self) -> dict[str, Any]:
        if "now" not in self._found:
            before = self._read()
            self._found.setdefault("before", before)  # a tool's own threads may race here
            self._found.setdefault("now", draft_of(before))
        return self._found
