import pytest

from tests.standin import StandIn


@pytest.fixture
def api(no_live_api, monkeypatch):
    """The stand-in, with both SDKs pointed at it. A test fails if it leaves a refused request behind."""
    with StandIn() as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin
    assert standin.refused == []
