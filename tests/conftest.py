import gc
import os
from pathlib import Path

import pytest

import agentnb as nb
from agentnb.models.traits import Learned
from tests.kernels import Kernel
from tests.standin import StandIn

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


def pytest_configure():
    gc.set_threshold(10_000)  # by default, a third of collection goes on walking the libraries' objects
    if "LIVE_MODELS" not in os.environ:
        # No test needs the public certificates, which each new HTTP client would parse again.
        os.environ.pop("SSL_CERT_FILE", None)
        os.environ["SSL_CERT_DIR"] = str(Path(__file__).parent)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give the tests that share a module's fixture to one worker, so that it is set up once."""
    for item in items:
        scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
        if "module" in scopes and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no collection need look at it


def pytest_sessionfinish():
    gc.freeze()


@pytest.fixture(autouse=True)
def no_live_api(monkeypatch, tmp_path):
    """No test sees a real key or profile."""
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "OPENAI_", "GOOGLE_", "GEMINI_", "OLLAMA_", "OPENROUTER_", "AGENTNB_", "JPY_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "no-profiles"))
    Learned.get().close()  # a later stand-in may get the same port


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the public samples are not in {SAMPLES}")
    return SAMPLES


@pytest.fixture
def api(no_live_api, monkeypatch):
    """The stand-in for the models' servers. A request that breaks one of the API's rules fails the test."""
    with StandIn() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
        assert server.refused == []


@pytest.fixture
def log(tmp_path):
    with nb.Log(tmp_path / "log.duckdb") as log:
        yield log


@pytest.fixture
def session(log):
    return log.session("main")


@pytest.fixture
def start_kernel(tmp_path):
    """Starts kernels in the test's folder. Ask for `api` too, and they talk to it."""
    kernels = []

    def start(**options):
        kernels.append(Kernel(options.pop("folder", tmp_path), **options))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.stop()


@pytest.fixture
def kernel(api, start_kernel):
    return start_kernel()
