"""Variables as pickles. Those that share an object or memory go in one pickle, so that they share it after a restore.

The rest go apart: a change to one then stores nothing of the others, and one that fails to load takes no other with it.
"""

from collections.abc import Iterable
from typing import Any

from .memory import overlapping
from .pickling import Context, Pickled, TooLarge, has_identity
from .wire import Message, reason

SHARED_IF_NAMED_TWICE = (tuple, str, bytes)


def pickle_variables(
    variables: dict[str, Any], context: Context, settings: Message, lost: dict[str, str]
) -> dict[tuple[str, ...], Pickled]:
    """Return pickles of lists of values, by the names of those values. What cannot be kept is added to `lost`."""
    alone: dict[str, Pickled] = {}
    holders: dict[int, str] = {}  # an object's id -> a variable that reaches it
    groups = Groups()
    for name, value in variables.items():
        if id(value) in holders and has_identity(value, context):
            groups.join([name, holders[id(value)]])
            continue
        try:
            alone[name] = Pickled([value], context, settings["max_variable"])
        except BaseException as error:
            lost[name] = settings["too_large"] if isinstance(error, TooLarge) else reason(error)
            continue
        objects = alone[name].objects
        shared = (key for key in holders.keys() & objects.keys() if has_identity(objects[key], context))
        groups.join([name, *{holders[key] for key in shared}])
        holders.update(dict.fromkeys(objects, name))
        if type(value) in SHARED_IF_NAMED_TWICE:
            holders[id(value)] = name
    for _, _, names in overlapping((r.start, r.end, name) for name in alone for r in alone[name].regions):
        groups.join(names)
    pickles = {}
    for group in groups.among(variables):
        try:
            pickles[group] = alone[group[0]] if len(group) == 1 else Pickled([*map(variables.get, group)], context)
        except BaseException as error:
            lost |= dict.fromkeys(group, reason(error))
    return pickles


class Groups:
    """Disjoint sets of names."""

    def __init__(self) -> None:
        self._leaders: dict[str, str] = {}

    def join(self, names: list[str]) -> None:
        leader = self._leader_of(names[-1])
        for name in names[:-1]:
            self._leaders[self._leader_of(name)] = leader

    def among(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """Return the groups, each in the order of `names`."""
        members: dict[str, list[str]] = {}
        for name in filter(self._leaders.__contains__, names):
            members.setdefault(self._leader_of(name), []).append(name)
        return [*map(tuple, members.values())]

    def _leader_of(self, name: str) -> str:
        while (leader := self._leaders.setdefault(name, name)) != name:
            self._leaders[name] = self._leaders[leader]
            name = leader
        return name
