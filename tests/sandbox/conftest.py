import os
import sys

import pytest

from agentnb.errors import SandboxError
from agentnb.sandbox.local import LocalSandbox
from agentnb.store.duckdb.blob_folder import BlobFolder
from tests.sandbox.helpers import unavailable


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    return BlobFolder(tmp_path_factory.mktemp("log") / "blobs")


@pytest.fixture
def start(blobs):
    """Provisions boxes, and closes them after the test."""
    boxes = []

    def start(confinement="auto", snapshot=None, **limits):
        boxes.append(LocalSandbox(confinement, **limits).provision(blobs, snapshot))
        return boxes[-1]

    yield start
    for box in boxes:
        box.close()


@pytest.fixture(scope="session", params=["bubblewrap", "landlock"])
def backend(request, blobs):
    try:
        LocalSandbox(request.param).provision(blobs).close()
    except SandboxError as error:
        if "self-test" in str(error):
            raise
        unavailable(f"{request.param} does not work for user {os.getuid()} on {sys.platform}: {error}")
    return request.param


@pytest.fixture(scope="session")
def box(blobs):
    """One box for the tests that leave it working, since each new one has to import pandas again."""
    box = LocalSandbox().provision(blobs)
    yield box
    box.close()
