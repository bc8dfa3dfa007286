"""The pipe between kernel and worker. A frame is two lengths, a JSON object and raw bytes."""

import json
import os
import struct
from typing import Any

HEADER = struct.Struct("<IQ")

MAX_PIXELS = 2000
MAX_DISPLAYS = 20  # images, tables, and charts, in one call
MAX_CHART_CHARACTERS = 30 * 10**6  # of JSON, in one call
MAX_ROWS, MAX_COLUMNS, MAX_CELL = 20, 30, 200
MAX_REASON = 300

TEMPORARY = "$TMPDIR/"  # begins the name of a temporary file's entry
CACHES = ".agentnb-caches"  # in the temporary folder, for what libraries make again by themselves

Message = dict[str, Any]


def frame(message: Message, data_size: int) -> bytes:
    """Return all of a frame but its raw bytes."""
    text = json.dumps(message).encode()
    return HEADER.pack(len(text), data_size) + text


def reason(error: BaseException) -> str:
    return str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"


class Refused(Exception):
    """A value or a file cannot be kept or brought out. The message says why."""


class Wire:
    """The worker's end."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._reader = os.fdopen(descriptor, "rb")
        self._writer = os.fdopen(descriptor, "wb", closefd=False)

    def send(self, message: Message, *parts: bytes | memoryview) -> None:
        self._writer.writelines([frame(message, sum(map(len, parts))), *parts])
        self._writer.flush()

    def receive(self) -> tuple[Message, bytes]:
        if not (header := self._reader.read(HEADER.size)):
            os._exit(0)
        text_size, data_size = HEADER.unpack(header)
        return json.loads(self._reader.read(text_size)), self._reader.read(data_size)
