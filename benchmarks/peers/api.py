"""A Messages API that notes when each request came. It never parses a whole request."""

import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from typing import NamedTuple

from benchmarks.peers.job import MODEL, PAGE_BYTES

PROMPT = re.compile(rb"Job (\w+) takes (\d+) steps\.")
SLOW_SECONDS = 0.15
STREAM = re.compile(rb'"stream": ?true')


class Arrival(NamedTuple):
    at: float  # by `time.monotonic`, which all processes share
    results: int
    size: int
    own_seconds: float


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.arrivals = defaultdict(list)  # by prompt
        self.withhold = None  # the prompt whose last request gets no answer, so that its process can be killed there
        self.withheld = Queue()
        self.slow = set()  # the prompts whose every answer takes `SLOW_SECONDS`; the rest are answered at once
        # The prompts that take turns: one gets its answer only while all the others are waiting for theirs.
        self.in_turns, self.turn = set(), threading.Lock()
        self.waiting = set()  # the connections that have asked for a turn
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def ms_a_step(self, prompt, steps, began, ended):
        """Less the API's own time. It first checks that every step was made, each with the whole history."""
        arrivals = self.arrivals[prompt]
        assert [arrival.results for arrival in arrivals] == list(range(steps)), f"Steps are missing from: {prompt}"
        assert all(arrival.size > arrival.results * PAGE_BYTES for arrival in arrivals), f"History is cut in: {prompt}"
        return (ended - began - sum(arrival.own_seconds for arrival in arrivals)) * 1000 / steps


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    has_turn = False  # until this connection's next request, or its end

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):  # contenders are killed
            super().handle()
        self.end_turn()

    def end_turn(self):
        if self.has_turn:
            self.has_turn = False
            self.server.turn.release()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        at, api = time.monotonic(), self.server
        job, results = PROMPT.search(body), body.count(b'"tool_use_id"')
        prompt, last = job[0].decode(), results + 1 >= int(job[2])
        message = reply(f"{job[1].decode()}_{results}", results, last, len(body) // 4)
        if STREAM.search(body):
            kind, text = "text/event-stream", "".join(map(frame, events(message)))
        else:
            kind, text = "application/json", json.dumps(message)
        self.end_turn()
        if prompt in api.slow:
            time.sleep(SLOW_SECONDS)
        if prompt in api.in_turns:
            api.waiting.add(self)
            self.has_turn = api.turn.acquire()
        api.arrivals[prompt].append(Arrival(at, results, len(body), time.monotonic() - at))
        if last and prompt == api.withhold:
            api.withheld.put(at)
            return
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}\r\n\r\n"
        self.wfile.write((head + text).encode())


def reply(serial, page, last, tokens):
    call = {"type": "tool_use", "id": f"toolu_{serial}", "name": "read_page", "input": {"number": page}}
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [{"type": "text", "text": "Done."} if last else call],
        "stop_reason": "end_turn" if last else "tool_use",
        "stop_sequence": None,
        "usage": {"input_tokens": tokens, "output_tokens": 20},
    }


def events(message):
    [block] = message["content"]
    if block["type"] == "text":
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    return [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        {"type": "message_stop"},
    ]


def frame(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
