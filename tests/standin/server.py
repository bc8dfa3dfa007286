"""The stand-in's HTTP server."""

import base64
import json
import re
import socket
import struct
import sys
import threading
import time
import traceback
import zlib
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.standin.chat_api import ChatApi
from tests.standin.gemini_api import GeminiApi
from tests.standin.messages_api import MessagesApi
from tests.standin.responses_api import ResponsesApi
from tests.standin.turns import BrokenRule, HangUp, HttpError, as_turn, http_error

# Bedrock, Vertex and Gemini name the model in the path.
MODEL_IN_PATH = re.compile(r"/models?/(.+)(?:/invoke-with-response-stream|:streamRawPredict|:(\w+)Content)$")
PING_SECONDS = 0.02


class StandIn:
    """Use it as a context manager, and point clients at it with `env` or `url`.

    A request that passes the API's rules gets the next turn of `script(...)`, or else `respond(body)`.
    """

    def __init__(self):
        self.respond = None
        self.window = 1_000_000  # in tokens; a longer request is turned away, but has broken no rule
        self.keep_requests = True
        self.requests = []  # every parsed body, refused or not
        self.refused = []  # why, for each request that broke a rule
        self.usages = []  # for each answer, in the Messages API's words
        self.connections = 0
        self.seconds = 0.0  # spent parsing, checking and composing, for a benchmark to subtract
        self.pages = {}  # JSON by path, for what a server says of itself, such as llama.cpp's /props
        self.messages_api, self.responses_api = MessagesApi(), ResponsesApi()
        self.chat_api, self.gemini_api = ChatApi(), GeminiApi()
        self._turns = deque()

    def __enter__(self):
        self._server = Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.stop()

    @property
    def env(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key-for-the-stand-in",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key-for-the-stand-in",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GOOGLE_API_KEY": "dummy-google-key-for-the-stand-in",
        }

    def script(self, *turns):
        self._turns.extend(turns)

    def api_at(self, path):
        endings = {"/responses": self.responses_api, "/completions": self.chat_api, "Content": self.gemini_api}
        return next((api for ending, api in endings.items() if path.endswith(ending)), self.messages_api)

    def check(self, api, body):
        if self.keep_requests:
            self.requests.append(body)
        try:
            return api.check(body, self.window)
        except (BrokenRule, LookupError, TypeError, AttributeError, ValueError) as broken:
            reason = str(broken) if isinstance(broken, BrokenRule) else f"malformed request: {broken!r}"
            self.refused.append(reason)
            raise http_error(400, reason) from None

    def next_turn(self, body):
        with suppress(IndexError):
            return as_turn(self._turns.popleft())
        if self.respond is None:
            return http_error(400, "The stand-in's script is spent.")
        try:
            return as_turn(self.respond(body))
        except Exception:
            return http_error(400, f"The stand-in's respond function raised:\n{traceback.format_exc()}")


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, standin):
        super().__init__(("127.0.0.1", 0), Handler)
        self.standin = standin
        self.stopping = threading.Event()
        self.sockets = set()

    def process_request(self, request, client_address):
        self.standin.connections += 1
        self.sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.sockets.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # tests kill clients at any moment
            super().handle_error(request, client_address)

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        page = self.server.standin.pages.get(self.path.partition("?")[0])
        self._send_json(404 if page is None else 200, page or {}, {})

    def do_POST(self):
        standin, length = self.server.standin, int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        if not raw or len(raw) < length:
            self.close_connection = True
            return
        path = unquote(self.path.partition("?")[0])
        if path in standin.pages:
            self.do_GET()
            return
        api = standin.api_at(path)
        try:
            self._answer(standin, api, path, raw)
        except HttpError as error:
            self._send_json(error.status, api.error(error), error.headers)

    def _answer(self, standin, api, path, raw):
        started = time.perf_counter()
        body = json.loads(raw)
        if named := MODEL_IN_PATH.search(path):
            body |= {"model": named[1], "stream": named[2] != "generate"}
        elif not path.endswith(("/v1/messages", "/v1/responses", "/v1/chat/completions")):
            raise http_error(404, f"No such path: {path}")
        if not any(self.headers[name] for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key")):
            raise http_error(401, "No key was sent.")
        checked = standin.check(api, body)
        turn = standin.next_turn(body)
        if isinstance(turn, HttpError):
            raise HttpError(**vars(turn))  # a copy: one turn may be played by many threads
        if isinstance(turn, HangUp):
            self.close_connection = True
            return
        response, usage = api.answer(body, checked, turn)
        standin.usages.append(usage)
        frame = _bedrock_frame if path.endswith("response-stream") else _sse_frame
        frames = [frame(event) for event in api.events(response, turn)] if body.get("stream") else None
        standin.seconds += time.perf_counter() - started
        if turn.delay:
            self.server.stopping.wait(turn.delay)
        if frames is None:
            self._send_json(200, response, {})
        else:
            self._send_stream(frames, turn, binary=frame is _bedrock_frame)

    def _send_json(self, status, payload, headers):
        content = json.dumps(payload).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content), **headers}
        self.wfile.write(_head(status, headers) + content)

    def _send_stream(self, frames, turn, binary):
        content_type = "application/vnd.amazon.eventstream" if binary else "text/event-stream"
        head = _head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        ending = b"" if turn.cut == "broken" else _chunk(b"")
        self.close_connection |= turn.cut == "broken"
        if not (turn.pace or turn.pings):
            self.wfile.write(head + _chunk(b"".join(frames)) + ending)
            return
        self.wfile.write(head)
        for frame in frames:
            self.wfile.write(_chunk(frame))
            self.server.stopping.wait(turn.pace)
        while turn.pings and not self.server.stopping.wait(PING_SECONDS):
            self.wfile.write(_chunk(turn.pings))
        self.wfile.write(ending)


def _head(status, headers):
    lines = [f"HTTP/1.1 {status} Stand-in", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


def _chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


def _sse_frame(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _bedrock_frame(event):
    """A message of AWS's binary event stream."""
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
