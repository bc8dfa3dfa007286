"""One request to a model and what came back, as bytes."""

import re
import time
from dataclasses import dataclass, field
from typing import Literal

from agentnb.recording.memo import Remembered

Api = Literal["messages", "responses", "chat"]

BEDROCK_STREAM = "application/vnd.amazon.eventstream"
PATHS: dict[Api, re.Pattern[str]] = {
    # Vertex and Bedrock name the model in the path.
    "messages": re.compile(
        r"/v1/messages$|/anthropic/models/(?!count-tokens)(?P<vertex>[^/]+):(streamR|r)awPredict$"
        r"|/model/(?P<bedrock>.*anthropic.*)/invoke(-with-response-stream)?$"
    ),
    "responses": re.compile(r"/responses$"),
    "chat": re.compile(r"/chat/completions$"),
}
# JSON holds no raw line break, so a reply's text cannot look like one of these.
LAST_EVENT = re.compile(rb"(?:^|\n)(?:event: ?(?:message_stop|response\.completed)\r?\n.*|data: ?\[DONE\]\r?)\n\r?\n$")


@dataclass(eq=False)
class Exchange:
    api: Api
    model_in_path: str | None
    request: bytes
    digest: str  # of the address and the request
    began: float = field(default_factory=time.time)
    first_chunk: float | None = None
    ended: float | None = None
    status: int | None = None
    content_type: str = ""
    content_encoding: str = ""
    chunks: list[bytes] = field(default_factory=list)
    error: str | None = None  # why the response did not arrive, or not whole
    is_abandoned: bool = False  # by its caller, who was interrupted or stopped reading
    replayed: Remembered | None = None

    @property
    def is_stream(self) -> bool:
        return self.content_type.startswith(("text/event-stream", BEDROCK_STREAM))

    def receive(self, chunk: bytes) -> bool:
        """Keep a chunk, and say whether it ends a stream, whose caller may never read on or close it."""
        self.first_chunk = self.first_chunk or time.time()
        self.chunks.append(chunk)
        return (b"message_stop" in chunk or b"[DONE]" in chunk or b".completed" in chunk) and bool(
            LAST_EVENT.search(chunk)
        )


def api_at(path: str) -> tuple[Api, str | None] | None:
    """Tell which API a path belongs to, with the model if it names one."""
    for api, pattern in PATHS.items():
        if found := pattern.search(path):
            return api, next(filter(None, found.groupdict().values()), None)
    return None
