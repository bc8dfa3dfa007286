"""Strikes secrets from replies. Each becomes as many asterisks, so that lengths and offsets still hold."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._texts = sorted(secrets, key=len, reverse=True)
        self._bytes = [text.encode() for text in self._texts]

    def text(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, "*" * len(secret))
        return text

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.json(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    async def stream(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Strike secrets from a stream.

        It holds back only an ending that could be the start of a secret, so that a slow stream is not delayed.
        """
        held = b""
        async for chunk in chunks:
            data = held + chunk
            for secret in self._bytes:
                data = data.replace(secret, b"*" * len(secret))
            cut = min((start_of_unfinished(secret, data) for secret in self._bytes), default=len(data))
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held


def start_of_unfinished(secret: bytes, data: bytes) -> int:
    at = max(len(data) - len(secret), -1)
    while (at := data.find(secret[0], at + 1)) >= 0:
        if secret.startswith(data[at:]):
            return at
    return len(data)
