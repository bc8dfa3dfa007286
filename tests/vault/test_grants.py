"""Repositories and hosts, from inside a real sandbox."""

import pickle
import re

import pytest

import agentnb as nb
from agentnb.replay.reach import Reach
from agentnb.tools.box_pool import BoxPool
from agentnb.vault import client
from tests.sandbox.helpers import run
from tests.standin import call
from tests.vault.helpers import API_SECRET, payloads, results, uses
from tests.vault.servers import Api, git


def bash(command):
    return call("bash", command=command)


def test_git_clones_pulls_and_pushes_and_a_restore_does_not_clone_again(api, session, backend, forge):
    url = forge.create("team/project.git", {"README": b"first"})
    agent = nb.Agent(sandbox=nb.LocalSandbox(backend), resources=[nb.Git(url, credential="forge", push=True)])
    api.script(bash("cat project/README; touch project/mine"), "Read.")
    session.run("Read it.", agent=agent)
    forge.commit("team/project.git", {"README": b"second"})
    BoxPool.get().stop_surplus(set(), 0)
    work = "cd project; git pull -q; cat README; head -c 3000000 /dev/urandom > big; git add .; git commit -qm Mine"
    api.script(bash(f"set -e; {work}; git push -q"), "Pushed.")
    session.run("Change it.", agent=agent)
    assert results(session) == ["first", "second"]
    assert git(forge.root / "team/project.git", "ls-files").split() == ["README", "big", "mine"]
    assert len(uses(session)) == len(forge.seen) and ("forge", f"POST {url}/git-receive-pack") in uses(session)
    assert "cloned in project/" in str(api.requests[0]["tools"]) and "no network." not in str(api.requests[0]["system"])


def test_git_reaches_one_repository_and_pushes_only_by_grant(start, backend, forge):
    url, private = forge.create("project", {"README": b"hello"}), forge.create("private", {"README": b"hidden"})
    box = start(backend, grants=(nb.Git(url.replace("://", "://me@"), credential="forge", folder="here", depth=1),))
    with box.online("session", print) as uncloned:
        assert uncloned == {}
        asked = len(forge.seen)
        push = box.execute("bash", "cd here; git commit -q --allow-empty -m Mine; git push")
        assert push.error and "Pushing was not granted" in push.output
        assert "only use git" in box.execute("bash", f"git clone {private}").output
        code = f"import httpx2; httpx2.get('{url}/%2e%2e/private/info/refs?service=git-upload-pack').status_code"
        assert run(box, code) == "403"
    assert box.execute("bash", "git -C here pull").error
    assert "only while a call is running" in box.execute("python", f"httpx2.get({url!r})").error
    assert len(forge.seen) == asked


def test_a_clone_that_fails_is_told_to_the_model_and_tried_again(api, session, forge):
    def create() -> str:
        return forge.create("late", {"README": b"here"})

    agent = nb.Agent(tools=[create, nb.Git(f"{forge.url}/late", credential="forge")])
    api.script(bash("echo working"), call("create"), bash("cat late/README"), "Done.")
    session.run("Go.", agent=agent)
    assert results(session)[::2] == ["working\n", "here"] and "Not cloned" in str(api.requests[1]["messages"])


def test_granted_hosts_and_no_others(start, backend, authority, service, other):
    with Api(authority) as secure:
        box = start(backend, grants=(nb.Network(service.host), nb.Network(secure.url, credential="api")))
        with box.online("session", print):
            run(box, "import asyncio, socket, httpx2, requests, urllib.request")
            assert run(box, f"urllib.request.urlopen('{service.url}').read()") == "b'ok 0'"
            assert run(box, f"requests.get('{secure.url}').text") == "'ok 0'"
            assert run(box, f"(await httpx2.AsyncClient().get('{secure.url}')).text") == "'ok 0'"
            assert "not granted" in box.execute("python", f"urllib.request.urlopen('{other.url}')").error
            for direct in (
                f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {other.server_port}))",
                "socket.socket(type=socket.SOCK_DGRAM)",
                "socket.socket(socket.AF_UNIX)",
            ):
                assert "Error" in box.execute("python", direct).error
            # Where the proxy may not read the address that was asked for, the request arrives at the proxy instead.
            direct = f"httpx2.get('{other.url}', trust_env=False, verify=False).raise_for_status()"
            assert re.search("ConnectError|403", box.execute("python", direct).error)
    assert (service.authorizations, secure.authorizations) == ([None], [f"Bearer {API_SECRET}"] * 2)
    assert other.seen == []


def test_an_unconfined_sandbox_gets_its_credential_through_the_proxy_too(start, service):
    box = start("unconfined", grants=(nb.Network(service.host, credential="api"),))
    with box.online("session", print):
        assert "***" in run(box, f"import urllib.request; urllib.request.urlopen('{service.url}/echo').read()")


def test_a_proxy_that_dies_is_replaced_and_the_variables_stay(api, session, service):
    def kill_proxy() -> str:
        (process := client.proxy().process).kill()
        return str(process.wait())

    fetch = call("python", code=f"urllib.request.urlopen('{service.url}').status + one")
    api.script(call("python", code="import urllib.request; one = 1"), call("kill_proxy"), fetch, "Done.")
    session.run("Go.", agent=nb.Agent(tools=[kill_proxy], resources=[nb.Network(service.host)]))
    assert results(session)[-1].strip() == "201" and payloads(session, "credential_used") == []


def test_describing_an_agent_contacts_nothing(monkeypatch):
    monkeypatch.setattr(client.Proxy, "__init__", lambda self: pytest.fail("the proxy was started"))
    monkeypatch.setattr(client.RunningProxy.get(), "proxy", None)

    def agent(push=False, server="https://tools.test/mcp"):
        tools = [nb.MCP(server, credential="unset"), nb.ToolSearch([nb.MCP("serve --stdio")])]
        return nb.Agent(tools=tools, resources=[nb.Git("https://hub.test/a/b", push=push), nb.Network("hub.test")])

    prints = [agent(), pickle.loads(pickle.dumps(agent())), agent(push=True), agent(server="https://tools.test/2")]
    assert len({str(each.fingerprint()) for each in prints}) == 3 and Reach(agent()).unchecked
    assert agent().settings()["sandbox"] is True and len(agent().settings()["tools"]) == 4
    assert "tools.test" in repr(agent()) and not agent().sandbox_recipe.isolated


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: nb.Git("git@hub.test:a/b.git"), "https://"),
        (lambda: nb.Git("https://me:dummy-password@hub.test/a"), "vault set"),
        (lambda: nb.Git("https://hub.test/a/../b"), "repository's address"),
        (lambda: nb.Git("https://hub.test/a", folder="../a"), "inside the workspace"),
        (lambda: nb.Git("https://hub.test/a", push="no"), "True or False"),
        (lambda: nb.Network("*.hub.test"), "Expected a host"),
        (lambda: nb.Network(None), "Expected a host"),
        (lambda: nb.MCP(""), "a URL, or a command"),
        (lambda: nb.Agent(resources=["hub.test"]), "nb.Network"),
        (lambda: nb.Agent(resources=[nb.Network("hub.test")], sandbox=False), "local sandbox"),
        (lambda: nb.Agent(resources=[nb.Git("https://hub.test/a/x"), nb.Git("https://hub.test/b/x")]), "folder="),
        (lambda: nb.Agent(resources=[nb.Network("hub.test", credential="dummy-password")]).check(), "vault set"),
        (lambda: nb.Agent(resources=[nb.Network("hub.test", credential="api")]).check(), "bound to"),
    ],
)
def test_mistakes_are_named_and_quote_no_secret(mistake, advice):
    with pytest.raises(nb.UsageError, match=advice) as raised:
        mistake()
    assert "dummy-password" not in str(raised.value)
