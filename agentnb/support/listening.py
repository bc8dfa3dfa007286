"""Says which recording, if any, the running code's requests belong to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Unset, it is that of the code which started the thread.
listener: ContextVar[Any] = ContextVar("agentnb_listener")


@contextmanager
def heard_by(recording: Any) -> Iterator[None]:
    """Give the block's requests to a recording. With None they go to none, as agentnb's own do."""
    token = listener.set(recording)
    try:
        yield
    finally:
        listener.reset(token)
