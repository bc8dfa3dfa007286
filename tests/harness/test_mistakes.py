"""A wrong argument gets one line that says what is wanted, and writes nothing."""

import pandas as pd
import pytest

import agentnb as nb
from tests.store.helpers import call, scripted

MISTAKES = """
    session.approve(run.approvals[0], agent)
    session.deny(run.approvals[0]["tool_call_id"], 5, agent)
    session.retry(agent)
    session.rewind(None)
    session.context("agent")
    session.run("Go.", agent, variables=pd.DataFrame({"a": [1, 2]}))
    session.run("Go.", agent, on_event="print")
    log.sql(None)
    log.run(run)
    log.forget(session, confirm=True)
    log.notes(5)
    log.subscribe("step_completed", print)
    nb.Log(log)
    nb.Log(":memory:")
    nb.Agent(tools=[nb.Memory])
    nb.Agent(tools=[{"name": "add"}])
    nb.Agent(sandbox=nb.LocalSandbox)
    nb.Agent(approve=["bash"])
    nb.Agent(middleware=5)
    nb.Claude(extra_body="{}")
"""


def test_mistakes(log, session):
    agent = scripted(call("double", n=1), approve=True)
    names = {"log": log, "session": session, "agent": agent, "run": session.run("Go.", agent), "nb": nb, "pd": pd}
    before = session.id, len(session)
    for mistake in MISTAKES.strip().splitlines():
        with pytest.raises(nb.UsageError) as raised:
            eval(mistake.strip(), names)
        assert "\n" not in str(raised.value) and (session.id, len(session)) == before, mistake
