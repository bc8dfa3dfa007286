import os
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


@pytest.fixture(autouse=True)
def no_live_api(monkeypatch, tmp_path):
    """No test sees a real key or profile."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "AGENTNB_", "JPY_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "no-profiles"))


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the public samples are not in {SAMPLES}")
    return SAMPLES
