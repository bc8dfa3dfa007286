"""The proxy by itself, through an endpoint on this machine's loopback."""

import asyncio
import base64
import socket
import ssl
from contextlib import contextmanager

import httpx2
import pytest
import trustme

from agentnb.errors import UsageError
from agentnb.vault.client import ProxyError, proxy
from agentnb.vault.credentials import Credential
from agentnb.vault.hosts import Origin, Route
from agentnb.vault.proxy.scrubbing import Scrubber
from tests.vault.helpers import API_SECRET, keep
from tests.vault.servers import Api

STRUCK = f"Bearer {'*' * len(API_SECRET)}"


@pytest.fixture
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number = proxy().ask("open_endpoint", listener.fileno(), intercepted_port=None, login="me:dummy")
        trust = ssl.create_default_context(cadata=proxy().ask("certificate"))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    with httpx2.Client(proxy=f"http://me:dummy@{address}", verify=trust, follow_redirects=True, timeout=60) as client:
        client.number, client.address, client.uses = number, address, []
        yield client
    proxy().ask("close_endpoint", endpoint=number)


@contextmanager
def opened(endpoint, *routes):
    with proxy().granted("session", 600, endpoint.uses.append, routes) as granted:
        proxy().ask("present", endpoint=endpoint.number, **granted._asdict())
        yield


@pytest.mark.parametrize("https", [False, True])
def test_the_secret_is_sent_and_struck_from_the_reply(endpoint, authority, https):
    with Api(authority if https else None) as service, opened(endpoint, Route(service.host, "api")):
        echo = endpoint.get(f"{service.url}/echo?private=query", headers={"Authorization": "Bearer mine"})
        assert endpoint.get(f"{service.url}/packed?gzip").text == f"<{STRUCK}>"
        assert endpoint.get(f"{service.url}/packed?unheard-of").status_code == 403
        assert endpoint.post(service.url, content=iter([b"x" * 2**20] * 3)).text == f"ok {3 * 2**20}"
    assert service.authorizations == [f"Bearer {API_SECRET}"] * 4
    assert (echo.text, echo.headers["X-Echo"], echo.cookies) == (f"<{STRUCK}>", STRUCK, {})
    assert len(endpoint.uses) == 4 and endpoint.uses[0] == {"credential": "api", "action": f"GET {service.url}/echo"}


def test_a_long_url_and_a_long_header_pass(endpoint, service):
    long = "x" * 20_000
    with opened(endpoint, Route(service.host)):
        assert endpoint.get(f"{service.url}/echo?{long}", headers={"Authorization": long}).headers["X-Echo"] == long


def test_a_server_with_an_unknown_certificate_gets_nothing(endpoint):
    with Api(trustme.CA()) as service, opened(endpoint, Route(service.host, "api")):
        assert endpoint.get(service.url).status_code == 502
    assert service.seen == []


def test_a_password_and_a_header_of_its_own(endpoint, service, other):
    keep("password", API_SECRET, "--host", service.host, "--user", "me")
    keep("header", API_SECRET, "--host", other.host, "--header", "X-Api-Key")
    pair = base64.b64encode(f"me:{API_SECRET}".encode()).decode()
    with opened(endpoint, Route(service.host, "password"), Route(other.host, "header")):
        assert pair[:12] not in endpoint.get(f"{service.url}/echo").text
        endpoint.get(other.url)
    assert service.authorizations == [f"Basic {pair}"] and other.seen[0][1]["X-Api-Key"] == API_SECRET


def test_a_redirect_carries_no_credential_and_opens_no_host(endpoint, service, other):
    with opened(endpoint, Route(service.host, "api")):
        refused = endpoint.get(f"{service.url}/redirect?{other.url}/")
        assert refused.status_code == 403 and "not granted" in refused.text and other.seen == []
        with pytest.raises(httpx2.ProxyError, match="not granted"):
            endpoint.get(f"https://{other.host}/")
    with opened(endpoint, Route(service.host, "api"), Route(other.host)):
        assert endpoint.get(f"{service.url}/redirect?{other.url}/").text == "ok 0"
    assert other.authorizations == [None]


def test_the_proxy_itself_keeps_a_credential_to_its_hosts(endpoint, service, other):
    keep("narrow", API_SECRET, "--host", service.host)
    with opened(endpoint, Route(other.host, "narrow")):
        assert "is bound to" in endpoint.get(other.url).text
    assert other.seen == [] and endpoint.uses == []


def test_a_secret_leaves_the_machine_in_clear_only_if_its_host_says_so():
    Credential("a", ["hub.test"]).check_bound_to(Origin.of("https://hub.test"))
    Credential("a", ["http://hub.test"]).check_bound_to(Origin.of("http://hub.test"))
    for url in "http://hub.test", "https://hub.test.other.test", "https://sub.hub.test":
        with pytest.raises(UsageError, match="bound to"):
            Credential("a", ["hub.test"]).check_bound_to(Origin.of(url))


def test_expired_foreign_forged_and_revoked_tokens_are_refused(endpoint, service):
    def present(session, token):
        proxy().ask("present", endpoint=endpoint.number, session=session, token=token)

    with proxy().granted("mine", 0, print) as expired, pytest.raises(ProxyError, match="expired"):
        present(*expired)
    with proxy().granted("mine", 600, print, [Route(service.host)]) as granted:
        for session, token in ("theirs", granted.token), ("mine", "forged"):
            with pytest.raises(ProxyError, match="not one of this session's"):
                present(session, token)
        assert endpoint.get(service.url).status_code == 403
        present(*granted)
        assert endpoint.get(service.url).status_code == 200
        assert httpx2.get(service.url, proxy=f"http://{endpoint.address}").status_code == 407
        with pytest.raises(ProxyError, match="not granted"):
            proxy().ask("mcp", **granted._asdict(), server={"url": service.url}, tool=None, input={}, seconds=9)
    assert endpoint.get(service.url).status_code == 403 and len(service.seen) == 1


def test_oauth_tokens_are_refreshed_when_due_or_turned_down(endpoint, service):
    keep("oauth", "dummy-refresh-0", "--host", service.host, "--token-url", f"{service.url}/token", "--client-id", "me")

    def fetch(path="private"):
        with opened(endpoint, Route(service.host, "oauth")):
            return endpoint.post(f"{service.url}/{path}", content=b"abc").text, service.exchanges

    assert [fetch(), fetch()] == [("ok 3", 1)] * 2
    assert "dummy" not in fetch("echo")[0]
    service.access_token, service.expires_in = "withdrawn", 1
    assert fetch() == ("ok 3", 2)
    assert fetch("public") == ("ok 3", 3)
    service.exchanges = 99
    assert "could not be refreshed" in fetch()[0]


def test_a_secret_is_struck_wherever_the_stream_is_cut():
    async def scrubbed(*chunks):
        async def source():
            for chunk in chunks:
                yield chunk

        return [chunk async for chunk in Scrubber(["ababc"]).stream(source())]

    text = b"x abababc y ababc ab"
    for size in range(1, len(text)):
        chunks = [text[at : at + size] for at in range(0, len(text), size)]
        assert b"".join(asyncio.run(scrubbed(*chunks))) == b"x ab***** y ***** ab"
    assert asyncio.run(scrubbed(b"one\n", b"two\n")) == [b"one\n", b"two\n"]
