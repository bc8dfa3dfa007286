"""Keeps the model providers' keys out of what is shared."""

from collections.abc import Iterable

from agentnb.errors import UsageError
from agentnb.redaction import redact

OVERLAP = 4096  # longer than any key, so that one that spans two chunks is found


def refuse_keys(name: str, chunks: Iterable[bytes]) -> None:
    text = ""
    for chunk in chunks:
        # Without the zeros, a key reads the same in UTF-8, in UTF-16 and in NumPy's strings.
        text = text[-OVERLAP:] + chunk.translate(None, b"\0").decode("latin-1")
        if redact(text) != text:
            raise UsageError(
                f"Cannot share {name}: it holds a model provider's key, which must not reach the log or the sandbox. "
                "Share a copy without the key."
            )
