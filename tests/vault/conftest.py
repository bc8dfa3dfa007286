import keyring
import keyring.backends.fail
import pytest
import trustme

from agentnb.vault import client
from tests.sandbox.conftest import backend, blobs, start  # noqa: F401
from tests.vault.helpers import API_SECRET, GIT_SECRET, MCP_SECRET, isolated, keep
from tests.vault.servers import Api, Forge, McpProcess


@pytest.fixture(scope="package")
def authority():
    """Signs the certificates of the tests' servers. The proxy trusts it."""
    return trustme.CA()


@pytest.fixture(scope="package", autouse=True)
def vault(tmp_path_factory, authority):
    folder = tmp_path_factory.mktemp("user")
    authority.cert_pem.write_to_path(folder / "authority.pem")
    keyring.set_keyring(keyring.backends.fail.Keyring())
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**isolated(folder), "SSL_CERT_FILE": str(folder / "authority.pem")}.items():
            patch.setenv(name, value)
        client.RunningProxy.get().close()
        keep("api", API_SECRET, "--host", "127.0.0.1")
        keep("forge", GIT_SECRET, "--host", "127.0.0.1")
        keep("mcp", MCP_SECRET, "--host", "127.0.0.1", "--env", "SERVER_TOKEN")
        yield folder
        client.RunningProxy.get().close()


@pytest.fixture
def service():
    with Api() as server:
        yield server


@pytest.fixture
def other():
    with Api() as server:
        yield server


@pytest.fixture
def forge(tmp_path_factory, authority):
    with Forge(tmp_path_factory.mktemp("forge"), GIT_SECRET, authority) as server:
        yield server


@pytest.fixture(scope="package")
def mcp_server():
    server = McpProcess(MCP_SECRET)
    yield server
    server.stop()
    server.reserved.close()
