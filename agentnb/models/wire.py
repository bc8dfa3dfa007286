"""Request bodies as bytes. Each message is encoded once, so a step's cost barely grows with the history."""

import json
import re
from collections.abc import Callable, Iterable

from pydantic_core import PydanticSerializationError, to_json

from agentnb.messages import Json, text_block

Encoder = Callable[[Json], bytes]


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:
        return encode_stably(value)


def encode_stably(value: object) -> bytes:
    """Slower, but the same whatever libraries are installed."""
    # The APIs refuse lone surrogates, which file names and cut strings can hold. Each becomes "?".
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def join_body(parameters: Json, key: str, parts: Iterable[bytes]) -> bytes:
    """`parameters`, with the parts that are not empty as a list under `key`. Long histories are copied only once."""
    kept = list(filter(None, parts)) or [b""]
    kept[0] = b"%b,%b:[%b" % (encode(parameters)[:-1], encode(key), kept[0])
    kept[-1] += b"]}"
    return b",".join(kept)


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else content


def valid_tool_name(name: str) -> str:
    """Mend a name that a model made up, which an API would refuse in the history."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
