"""Reads a class of the user's: what they wrote in it, without what Python and libraries added."""

import dataclasses
import enum
import functools
import inspect
import re
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from agentnb.sharing.libraries import is_a, is_own

BOOKKEEPING = re.compile(r"_\w+_|_abc_impl|_is_protocol|_is_runtime_protocol")


def members_of(cls: type) -> dict[str, Any]:
    members = {name: _unwrapped(member) for name, member in sorted(vars(cls).items()) if _is_written(name, member)}
    members["<annotations>"] = tuple(inspect.get_annotations(cls))
    if issubclass(cls, enum.Enum):
        members |= {name: member.value for name, member in cls.__members__.items()}
    if dataclasses.is_dataclass(cls):
        factories = (field.default_factory for field in dataclasses.fields(cls))
        members["<factories>"] = tuple(None if factory is dataclasses.MISSING else factory for factory in factories)
        options = vars(cls).get("__dataclass_params__")
        members["<options>"] = tuple(getattr(options, name, None) for name in ("eq", "order", "frozen"))
    for name, field in vars(cls).get("__pydantic_fields__", {}).items():
        default = () if field.is_required() else (field.default_factory or field.default,)
        members[name] = (*default, tuple(field.metadata))
    return members


def _is_written(name: str, member: Any) -> bool:
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    if isinstance(function, FunctionType):
        function = inspect.unwrap(function)
    if isinstance(function, FunctionType):
        # Dataclasses and named tuples compile their methods from strings.
        generated = function.__code__.co_filename == "<string>" and name.startswith("__")
        return is_own(function) and not generated and not name.startswith("__annotate")
    is_slot = isinstance(member, MemberDescriptorType | GetSetDescriptorType)
    return not (is_slot or is_a(member, "collections", "_tuplegetter") or BOOKKEEPING.fullmatch(name))


def _unwrapped(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return type(member), member.__func__
    if isinstance(member, property):
        return property, member.fget, member.fset, member.fdel
    if isinstance(member, functools.cached_property):
        return functools.cached_property, member.func
    return member
