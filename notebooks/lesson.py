"""What the lessons share."""

import atexit
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cloudpickle

import agentnb as nb

call = nb.ScriptedModel.call


def scratch_log() -> nb.Log:
    """An empty log that goes with the kernel, so that a lesson starts from the same place each time."""
    folder = tempfile.mkdtemp(prefix="agentnb-lesson-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return nb.Log(Path(folder, "log.duckdb"))


def results(request: nb.Request) -> list[str]:
    """The text of each tool result in a request, oldest first. Scripted turns build their answers from these."""
    blocks = [block for message in request.messages for block in message["content"]]
    return [text_of(block["content"]).strip() for block in blocks if block["type"] == "tool_result"]


def prompt(request: nb.Request) -> str:
    """The text of a request's first message."""
    return text_of(request.messages[0]["content"])


def text_of(content: str | list[dict]) -> str:
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def in_another_process(function: Callable[[], object]) -> subprocess.Popen:
    """Start a new Python that calls `function`, and ends with this one at the latest."""
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
    process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE)
    atexit.register(process.kill)
    with process.stdin:
        cloudpickle.dump(function, process.stdin)
    return process
