"""Small things that many tests need."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter
from pathlib import Path

import duckdb

import agentnb as nb

ROOT = Path(__file__).parents[1]


def agent(*tools, **options):
    """One with no sandbox, unless asked."""
    return nb.Agent(tools=tools, **{"sandbox": False} | options)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def echo(text: str) -> str:
    """Say it back."""
    return text


def kinds(events):
    return [event.kind for event in events]


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def blocks(messages, kind):
    return [block for message in messages for block in message["content"] if block["type"] == kind]


def results(request):
    """The text of each tool result in a request."""
    contents = [block["content"] for block in blocks(request["messages"], "tool_result")]
    return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


def text(value):
    return json.dumps(value, ensure_ascii=False)


def assert_all_closed(log):
    """Every step and call that started has exactly one closing event."""
    opened, closed = Counter(), Counter()
    for row in log.sql("select session_id, position, kind, payload from events").itertuples():
        payload = json.loads(row.payload)
        if row.kind == "step_started":
            opened[row.session_id, row.position] += 1
        elif row.kind in ("step_completed", "step_failed"):
            closed[row.session_id, payload["started"]] += 1
        elif row.kind == "tool_started":
            opened[payload["tool_call_id"]] += 1
        elif row.kind in ("tool_completed", "tool_failed") and "input" not in payload:
            closed[payload["tool_call_id"]] += 1
    assert opened == closed
    assert set(opened.values()) <= {1}


def every_byte(log, folder):
    """Of a log's files and of each kind of export, which go in `folder`. What is compressed is there unpacked too."""
    folder.mkdir()
    exports = [log.export(folder / f"export.{kind}").path for kind in ("duckdb", "html", "parquet")]
    log.close()
    files = [*log.path.parent.glob(f"{log.path.name}*"), *log.path.parent.glob(f"{log.path.name}.blobs/*"), *exports]
    found = [file.read_bytes() for file in files if file.is_file()]
    for path in (log.path, exports[0]):
        with duckdb.connect(path, read_only=True) as database:
            found += [
                repr(database.table(name).fetchall()).encode() for (name,) in database.sql("SHOW TABLES").fetchall()
            ]
            blobs = database.sql("SELECT from_base64(payload->>'base64') FROM records WHERE topic = 'blob'")
            found += [blob for (blob,) in blobs.fetchall()]
    return b"".join([*found, repr(duckdb.read_parquet(str(exports[2])).to_arrow_table().to_pylist()).encode()])


def script(code, folder, **options):
    """Start Python on `code`, with `nb` and `log` ready."""
    source = "import os, signal, time, agentnb as nb\nlog = nb.Log('log.duckdb')\n" + textwrap.dedent(code)
    path = folder / f"script_{os.urandom(4).hex()}.py"
    path.write_text(source)
    return subprocess.Popen([sys.executable, path], cwd=folder, text=True, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def interrupt_when(condition):
    def watch():
        wait_until(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def prompt_of(body):
    return body["messages"][0]["content"][-1]["text"]


def play(api, **scripts):
    """Each run, known by its prompt, plays its own turns."""

    def respond(body):
        return scripts[prompt_of(body)][sum(message["role"] == "assistant" for message in body["messages"])]

    api.respond = respond


def asked(api, prompt):
    return sum(prompt_of(request) == prompt for request in api.requests)
