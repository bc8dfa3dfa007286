"""A session's state: JSON data that its tools keep, stored as the changes that each call made.

A change has a `path` of keys and indexes. With `value`, it sets what is there. With `remove` and `insert`, it replaces
so many items of a list, from the path's last index. With neither, it deletes a key.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from agentnb import events as ev
from agentnb.errors import LogError, UsageError
from agentnb.messages import Json, copied
from agentnb.state.fold import Fold

Path = tuple[str | int, ...]
MAX_DEPTH = 64  # an export may nest no deeper than 100


class NotData(UsageError):
    """A value in the state is not JSON data."""


def spelled(path: Sequence[object]) -> str:
    """Write a path as Python would index it."""
    return "state" + "".join(f"[{json.dumps(key, ensure_ascii=False)}]" for key in path)


def as_data(value: Any, path: Path = ()) -> Any:
    """Copy a value as plain JSON data. Raises `NotData` for anything that the log would not give back equal."""
    if value is None or type(value) in (str, int, bool):
        return value
    if len(path) > MAX_DEPTH:
        raise NotData(f"{spelled(path[:6])}… holds itself, or nests deeper than {MAX_DEPTH} levels.")
    if isinstance(value, dict):
        return {checked_key(key, path): as_data(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [as_data(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value if type(value) is float else json.loads(json.dumps(value))
    found = repr(value) if isinstance(value, float) else f"of the type {type(value).__name__}"
    raise NotData(f"{spelled(path)} is {found}. State is JSON data: dicts, lists, text, numbers, bools and None.")


def checked_key(key: object, path: Path) -> str:
    if not isinstance(key, str):
        raise NotData(f"{spelled(path)} has the key {key!r:.40}. State is JSON data, whose keys are text.")
    return key


class SessionState(Fold):
    """The fold of a session's state. It does no work until its value is asked for."""

    def __init__(self) -> None:
        self.is_used = False
        self._root: list[Any] = [{}]  # in a list, so that a change can replace the whole
        self._pending: list[Json] = []
        self._copies: dict[int, Any] = {}  # the containers that no event shares, and that may be changed in place

    def apply(self, event: ev.Event) -> None:
        body = event.body
        if isinstance(body, ev.RunStarted) and body.state is not None:
            self._root, self._pending, self._copies, self.is_used = [body.state], [], {}, True
        elif isinstance(body, ev.ToolCompleted) and body.changes:
            self._pending += body.changes
            self.is_used = True

    @property
    def value(self) -> Any:
        """The state itself, to read until the next event is applied."""
        try:
            for change in self._pending:
                self._make(change)
        except (LookupError, TypeError, AttributeError) as error:
            raise LogError(f"The log is damaged: a change does not fit the session's state ({error!r}).") from None
        self._pending = []
        return self._root[0]

    def copy(self) -> Any:
        return copied(self.value)

    def _make(self, change: Json) -> None:
        path: list[Any] = [0, *change["path"]]
        *above, last = path
        container = self._root
        for key in above:
            if id(child := container[key]) not in self._copies:
                child = container[key] = child.copy()
                self._copies[id(child)] = child
            container = child
        if "value" in change:
            container[last] = change["value"]
        elif "insert" in change:
            container[last : last + change["remove"]] = change["insert"]
        else:
            del container[last]


def in_words(change: Json, most: int = 2000) -> str:
    """Write a change as the Python that would make it."""

    def data(value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False)
        return text if len(text) <= most else f"{text[:most]}…"

    match change:
        case {"path": [*path], "value": value}:
            return f"{spelled(path)} = {data(value)}"
        case {"path": [*path, int(start)], "remove": int(count), "insert": []}:
            return f"del {spelled(path)}[{start if count == 1 else f'{start}:{start + count}'}]"
        case {"path": [*path, int(start)], "remove": 0, "insert": [item]}:
            return f"{spelled(path)}.insert({start}, {data(item)})"
        case {"path": [*path, int(start)], "remove": int(count), "insert": items}:
            return f"{spelled(path)}[{start}:{start + count}] = {data(items)}"
        case {"path": [*path]}:
            return f"del {spelled(path)}"
    return data(change)
