import signal
import sys
import threading

import psutil
import pytest

import agentnb as nb
from agentnb.tools import mcp
from agentnb.tools.mcp_results import result_of
from agentnb.vault import client
from tests.standin import call, search
from tests.vault.helpers import MCP_SECRET, payloads, results, uses
from tests.vault.servers import MCP_SERVER

STRUCK = "*" * len(MCP_SECRET)


@pytest.fixture(autouse=True)
def nothing_listed_yet():
    mcp.Listings.get().by_server.clear()


def agent_with(*tools):
    return nb.Agent(tools=tools, sandbox=False)


def test_pages_images_structured_results_and_errors(api, session, mcp_server):
    agent = agent_with(nb.MCP(mcp_server.url, credential="mcp"))
    [weather] = [name for name in agent.toolbox() if name.startswith("weather_now")]
    api.script(call("add", a=1, b=2), call(weather), call("picture"), call("fail"), call("add", a="x"), "Done.")
    assert session.run("Go.", agent=agent).status == "completed"
    assert len(api.requests[0]["tools"]) == 8
    total, temperature, _, failure, misfit = results(session)
    assert total == "3" and temperature.count("celsius") == 1 and STRUCK in failure and "validation" in misfit
    assert payloads(session, "tool_completed")[2]["images"][0]["media_type"] == "image/png"
    actions = [action.split(" on ")[0] for _, action in uses(session)]
    assert actions == ["list tools", "call add", "call weather.now", "call picture", "call fail", "call add"]


def test_a_listing_is_recorded_though_no_tool_is_called(api, session, mcp_server):
    agent = agent_with(nb.MCP(mcp_server.url, credential="mcp"))
    api.script("No need.", "Still none.")
    for prompt in "Go.", "Retry.":
        session.run(prompt, agent=agent)
    assert uses(session) == [("mcp", f"list tools on http://127.0.0.1:{mcp_server.port}")]


def test_checking_a_session_calls_the_server_again_and_writes_nothing(api, log, session, mcp_server):
    agent = agent_with(nb.MCP(mcp_server.url, credential="mcp"))
    api.script(call("add", a=1, b=2), "Done.")
    session.run("Go.", agent=agent)
    before = len(log.sql("select 1 from events"))
    assert session.check(agent, all_tools=True).same == 1 and len(log.sql("select 1 from events")) == before


def test_inside_a_tool_search_and_with_approval(api, session, mcp_server):
    server = nb.MCP(mcp_server.url, credential="mcp", only=["add", "fail"], approve=["add"], prefix="sums_")
    agent = agent_with(nb.ToolSearch([server]))
    api.script([search("add numbers"), call("sums_add", a=2, b=2)], "Four.")
    assert session.run("Go.", agent=agent).status == "paused" and results(session) == []
    assert [tool["name"] for tool in api.requests[0]["tools"] if tool.get("defer_loading")] == ["sums_add", "sums_fail"]
    [request] = payloads(session, "approval_requested")
    assert session.approve(request["tool_call_id"], agent=agent).text == "Four." and results(session) == ["4"]
    with pytest.raises(nb.UsageError, match="no tool ad\\."):
        agent_with(nb.MCP(mcp_server.url, credential="mcp", approve=["ad"])).toolbox()


def test_a_server_that_is_down_at_resume_and_then_restarts(api, session, mcp_server):
    def restart() -> str:
        mcp_server.start()
        return "up"

    agent = agent_with(nb.MCP(mcp_server.url, credential="mcp"), restart)
    add = call("add", a=1, b=1)
    api.script(add, add, call("restart"), add, "Done.")
    session.run("Go.", agent=agent, steps=1)
    mcp_server.stop()
    mcp.Listings.get().by_server.clear()  # as in a new process
    with pytest.warns(UserWarning, match="could not be used"):
        assert session.wake(agent=agent).status == "completed"
    before, down, _, after = results(session)
    assert before == after == "2" and "failed" in down
    assert api.requests[0]["tools"] == api.requests[-1]["tools"]


def test_a_server_that_never_answered_is_explained_to_the_model(api, session, mcp_server):
    agent = agent_with(nb.MCP(mcp_server.url, credential="api"))
    with pytest.warns(UserWarning, match="refused the credential"):
        api.script(call(list(agent.toolbox())[-1]), "It is down.")
        assert session.run("Go.", agent=agent).status == "completed"
    assert "401" in results(session)[0]


def test_a_slow_call_fails_and_the_next_works(api, session, mcp_server):
    server = nb.MCP(mcp_server.url, credential="mcp")

    def allow(seconds: float) -> str:
        server.timeout = seconds
        return "set"

    api.script(call("allow", seconds=0.2), call("dawdle"), call("allow", seconds=60), call("add", a=1, b=1), "Done.")
    session.run("Go.", agent=agent_with(server, allow))
    assert "did not answer within 0.2 s" in results(session)[1] and results(session)[3] == "2"


def test_an_interrupt_pauses_the_run_and_the_server_is_still_of_use(api, session, mcp_server):
    def interrupt_the_call(event):
        if event.payload.get("action", "").startswith("call dawdle"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    agent = agent_with(nb.MCP(mcp_server.url, credential="mcp"))
    api.script(call("dawdle"), call("add", a=1, b=1), "Done.")
    with pytest.raises(KeyboardInterrupt):
        session.run("Go.", agent=agent, on_event=interrupt_the_call)
    assert session.wake(agent=agent).text == "Done." and results(session)[-1] == "2"


def test_a_stdio_server_is_the_proxys_child_and_is_started_again_after_a_crash(api, session):
    api.script(call("whoami"), call("crash"), call("whoami"), "Done.")
    session.run("Go.", agent=agent_with(nb.MCP([sys.executable, MCP_SERVER], credential="mcp")))
    first, crash, second = results(session)
    token, pid, parent = second.split()
    assert "failed" in crash and first != second and (token, int(parent)) == (STRUCK, client.proxy().process.pid)
    assert "ANTHROPIC_API_KEY" not in psutil.Process(int(pid)).environ()
    client.RunningProxy.get().close()
    assert not psutil.pid_exists(int(pid))


def test_a_program_gets_only_a_credential_that_was_set_for_programs():
    with pytest.raises(nb.UsageError, match="--env"):
        agent_with(nb.MCP([sys.executable, MCP_SERVER], credential="api")).toolbox()


def test_a_schema_that_the_apis_refuse_is_made_fit_and_the_server_gets_its_own_names(api, session, monkeypatch):
    branches = [{"properties": {"filter[id]": {"type": "string"}}}, {"required": ["span"]}]
    schema = {"oneOf": branches, "required": None, "properties": {"span": {"type": "array", "items": [{}, {}]}}}
    server = nb.MCP("serve", approve=lambda name, input: "filter[id]" not in input)
    server.listing.tools, server.listing.good_until = [{"name": "find", "inputSchema": schema}], float("inf")
    monkeypatch.setattr(server, "request", lambda *asked: {"structuredContent": asked[3]})
    sent = agent_with(server).toolbox()["find"].definition["input_schema"]
    key, _ = sent["properties"]
    assert key.isidentifier() and "required" not in sent and "oneOf" in sent["description"]
    assert sent["properties"]["span"] == {"type": "array", "prefixItems": [{}, {}], "items": {}}
    api.script(call("find", **{key: "7"}), "Found.")
    session.run("Go.", agent=agent_with(server))
    assert results(session) == ['{"filter[id]": "7"}']


def test_content_that_the_model_cannot_take_is_named():
    content = [
        {"type": "audio", "mimeType": "audio/wav", "data": ""},
        {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"},
        {"type": "resource", "resource": {"uri": "a://b", "text": "inside"}},
        {"type": "resource_link", "name": "report", "uri": "a://c"},
    ]
    outcome = result_of({"content": content, "structuredContent": {"rows": 2}})
    assert all(part in outcome.output for part in ("audio/wav", "svg", "inside", "a://c", '{"rows": 2}'))
    assert outcome.images == []
