"""Tools' names and schemas in a form that both APIs take. They refuse a whole request over one tool."""

import hashlib
import json
import re
from collections.abc import Iterable

from agentnb.messages import Json

LONGEST_NAME = 64
BRANCHES = ("allOf", "anyOf", "oneOf")
REFUSED_AT_THE_TOP = (*BRANCHES, "not", "enum", "const")


def portable_name(wanted: str, punctuation: str = "_-") -> str:
    allowed = re.sub(f"[^a-zA-Z0-9{punctuation}]", "_", wanted)
    if allowed == wanted and 0 < len(wanted) <= LONGEST_NAME:
        return wanted
    return f"{allowed[: LONGEST_NAME - 5]}_{hashlib.sha256(ascii(wanted).encode()).hexdigest()[:4]}"


def portable_schema(given: Json) -> Json:
    """A rule that the APIs cannot take goes into the description. The tool itself still enforces it."""
    given = json.loads(json.dumps(given), parse_constant=str, object_hook=_with_items)  # Infinity is not JSON
    schema = {keyword: value for keyword, value in given.items() if value is not None}
    schema["properties"] = {
        _key(name): {**described, "title": name} if _key(name) != name and isinstance(described, dict) else described
        for name, described in parameters_of(schema).items()
    }
    if "required" in schema:
        schema["required"] = [_key(name) for name in _listed(schema["required"]) if isinstance(name, str)]
    if rules := {keyword: schema.pop(keyword) for keyword in REFUSED_AT_THE_TOP if keyword in schema}:
        schema["description"] = f"{schema.get('description', '')} It must also fit {json.dumps(rules)}".lstrip()
    return schema | {"type": "object"}


def parameters_of(schema: Json) -> Json:
    """Its own, and those of its branches. A parameter that the branches disagree on may be anything."""
    found: Json = {}
    for branch in (branch for keyword in BRANCHES for branch in _listed(schema.get(keyword))):
        for name, described in _properties(branch).items():
            found[name] = described if found.get(name, described) == described else {}
    return found | _properties(schema)


def with_own_names(input: Json, parameters: Iterable[str]) -> Json:
    """A call's arguments, under the names that the tool knows."""
    own = {_key(name): name for name in parameters}
    return {own.get(key, key): value for key, value in input.items()}


def _key(parameter: str) -> str:
    return portable_name(parameter, "._-")


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _properties(schema: object) -> Json:
    return found if isinstance(schema, dict) and isinstance(found := schema.get("properties"), dict) else {}


def _with_items(part: Json) -> Json:
    """OpenAI refuses an array without `items`, such as a tuple. Neither API takes the old form, a list of them."""
    if "array" in _listed(part.get("type")):
        if isinstance(part.get("items"), list):
            part["prefixItems"] = part.pop("items")
        part.setdefault("items", {})
    return part
