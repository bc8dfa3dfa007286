"""Answers that must fit a type."""

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from agentnb.errors import UsageError
from agentnb.tools.function import explain

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL)


class Misfit(Exception):
    pass


@lru_cache(maxsize=64)
def adapter(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(kind)
    except PydanticUserError:
        raise UsageError(f"output= takes a type that JSON can carry, such as a pydantic model, not {kind!r}.") from None


def instructions(kind: Any) -> str:
    return f"Your last message must be only JSON that fits this schema:\n{json.dumps(adapter(kind).json_schema())}"


def json_in(text: str) -> str:
    fenced = FENCED.search(text)
    return fenced[1] if fenced and not text.lstrip().startswith(("{", "[", '"')) else text


def validated(kind: Any, text: str) -> Any:
    from pydantic import ValidationError

    try:
        return adapter(kind).validate_json(json_in(text))
    except ValidationError as error:
        raise Misfit(explain(error)) from None
