from tests.sandbox.conftest import blobs, box  # noqa: F401
