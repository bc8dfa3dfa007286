import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.helpers import wait_until
from tests.real.models import ENVIRONMENT, IS_LIVE, WINDOW

FOLDER = Path(__file__).parents[2] / ".llama"


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    """The URL of llama.cpp, serving the small model."""
    program, weights = FOLDER / "bin" / "llama-server", FOLDER / "granite.gguf"
    if not weights.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama.cpp and its model are not there: make llama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --temp 0 --threads 1 --jinja"
    output = tmp_path_factory.mktemp("llama") / "log.txt"
    with subprocess.Popen(
        [program, "--model", weights, "--log-file", output, *options.split()], stderr=subprocess.DEVNULL
    ) as server:

        def is_ready():
            assert server.poll() is None, output.read_text()
            with suppress(httpx2.TransportError):
                return httpx2.get(f"http://127.0.0.1:{port}/health").is_success

        try:
            wait_until(is_ready)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def server(no_live_api, request, monkeypatch):
    """Point every client at llama.cpp, or give the keys back for a live run."""
    url = None if IS_LIVE else request.getfixturevalue("llama_cpp")
    for name, value in (
        ENVIRONMENT if IS_LIVE else {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
    ).items():
        monkeypatch.setenv(name, value)
