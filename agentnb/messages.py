"""What passes between the log and a model. The shape is that of Anthropic's Messages API, whatever the provider."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

# Blocks that are valid only after exactly the history that produced them.
THINKING_BLOCKS = frozenset({"thinking", "redacted_thinking", "reasoning"})


class Message(Json):
    """A `{"role", "content"}` dict that never changes, so that a long run encodes it once and not at every step."""

    derived_by: object = None
    derived: Any = None


def once_each(derive: Callable[[Json], T], messages: Iterable[Json]) -> list[T]:
    """Apply `derive` to each message. A `Message` remembers its last result, since every step asks for them all."""

    def anew(message: Json) -> T:
        result = derive(message)
        if type(message) is Message:
            message.derived, message.derived_by = result, derive
        return result

    return [each.derived if type(each) is Message and each.derived_by is derive else anew(each) for each in messages]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input_tokens` leaves out what was read from the prompt cache or written to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def of(cls, recorded: Mapping[str, int | None] | None) -> "Usage":
        """Read an event's counts. One that was not recorded is 0."""
        counts = recorded or {}
        return cls(*[counts.get(name) or 0 for name in cls.__slots__])

    def as_recorded(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in self.__slots__}

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*[getattr(self, name) + getattr(other, name) for name in self.__slots__])

    @property
    def context_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def text_of(blocks: Iterable[Json]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def copied(value: Any) -> Any:
    """A copy of JSON data that its receiver may change freely."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copied(item) for item in value]
    return value
