"""A whole job in a real kernel, and then a search for the dummy secrets wherever they must not be."""

import base64
import json
from contextlib import suppress

import psutil

from tests.sandbox.helpers import eventually, running
from tests.standin import call
from tests.vault.helpers import API_SECRET, GIT_SECRET, MCP_SECRET
from tests.vault.servers import git

SECRETS = [API_SECRET, GIT_SECRET, MCP_SECRET, base64.b64encode(f"x-access-token:{GIT_SECRET}".encode()).decode()]
LOOK_AROUND = "env; git -C project config --list; cat project/.git/config; grep -r dummy- . $TMPDIR; true"


def memory_of(pid):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, rights, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in span.split("-"))
            with suppress(OSError):
                if rights.startswith("rw") and memory.seek(start):
                    yield memory.read(end - start)


def found(secrets, places):
    return {secret for place in places for secret in secrets if secret.encode() in place}


def shown(result):
    return json.dumps([result.updates, result.outputs, result.error]).encode()


def files_of(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


def test_no_secret_is_left_anywhere(api, kernel, backend, forge, service, mcp_server, tmp_path):
    url = forge.create("project", {"README": b"hello"})
    kernel.run(f"""
%config AgentMagics.sandbox = nb.LocalSandbox({backend!r})
repo = nb.Git({url!r}, credential="forge", push=True)
data = nb.Network({service.host!r}, credential="api")
tools = nb.MCP({mcp_server.url!r}, credential="mcp")
""")
    fetch = f"import urllib.request; echo = urllib.request.urlopen('{service.url}/echo').read(); echo"
    api.script(
        call("whoami"),
        call("python", code=fetch),
        call("bash", command="cd project; git commit -q --allow-empty -m Mine; git push"),
        call("bash", command=LOOK_AROUND),
        "Done.",
    )
    cell = kernel.run("%%agent -t repo -t data -t tools\nDo the job.")
    told = json.dumps(api.requests[-1])
    assert git(forge.root / "project", "log", "-1", "--format=%s") == "Mine"
    assert f"Bearer {'*' * len(API_SECRET)}" in told and "remote.origin.url" in told and "is_error" not in told

    process = psutil.Process(kernel.manager.provisioner.pid)
    family = process.children(recursive=True)
    [proxy] = [child for child in family if "vault.proxy" in " ".join(child.cmdline())]
    listed = [repr((each.cmdline(), each.environ())).encode() for each in running(family)]
    places = [json.dumps(api.requests).encode(), shown(cell), *listed, *files_of(tmp_path)]
    assert found([*SECRETS, api.env["ANTHROPIC_API_KEY"]], places) == set()
    assert found(SECRETS, memory_of(process.pid)) == set()
    assert MCP_SECRET in found(SECRETS, memory_of(proxy.pid))  # so the search would have found one

    process.kill()
    eventually(lambda: not running(family))


def test_a_providers_key_stays_out_of_the_notebook_whatever_a_tool_does(api, kernel, tmp_path):
    kernel.run("""
import os, sys
def careless() -> str:
    key = os.environ["ANTHROPIC_API_KEY"]
    print("out", key); print("err", key, file=sys.stderr); display({"shown": key})
    raise RuntimeError(f"raised {key}")
""")
    api.script(call("careless"))
    cell = kernel.attempt("%%agent -t careless\nGo.")
    assert "out [key removed]" in cell.text and cell.error["evalue"] == "raised [key removed]"
    assert found([api.env["ANTHROPIC_API_KEY"]], [shown(cell), *files_of(tmp_path)]) == set()
