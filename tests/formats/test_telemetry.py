import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import agentnb as nb
from tests.standin import call, say


def refuse(reason: str) -> str:
    """Always fails."""
    raise nb.ToolError(reason)


@pytest.mark.parametrize("content", [False, True])
def test_a_run_is_one_trace_in_the_genai_conventions(log, session, api, content):
    exporter = InMemorySpanExporter()
    log.subscribe(listener := nb.OpenTelemetry(exporter, content=content))
    critic = nb.Agent(nb.ScriptedModel(["A secret."]), name="critic", sandbox=False)
    api.script(call("critic", prompt="A secret?"), call("refuse", reason="secret"), say("No secret."))
    run = session.run("Any secret?", nb.Agent(tools=[critic, refuse], sandbox=False))
    listener.flush()

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {span.name: span.parent and names[span.parent.span_id] for span in spans} == {
        "invoke_agent agent": None,
        "chat claude-sonnet-5-6": "invoke_agent agent",
        "execute_tool critic": "invoke_agent agent",
        "invoke_agent critic": "execute_tool critic",
        "chat scripted": "invoke_agent critic",
        "execute_tool refuse": "invoke_agent agent",
    }
    steps = [span.attributes for span in spans if span.name == "chat claude-sonnet-5-6"]
    assert sum(step["gen_ai.usage.input_tokens"] for step in steps) == run.usage.context_tokens > 0
    assert {step["gen_ai.provider.name"] for step in steps} == {"anthropic"}
    assert [span.name for span in spans if span.status.status_code == StatusCode.ERROR] == ["execute_tool refuse"]
    assert any("secret" in span.to_json() for span in spans) == content


def test_a_paused_run_sends_its_span_and_its_resumption_another(log, session):
    exporter = InMemorySpanExporter()
    log.subscribe(listener := nb.OpenTelemetry(exporter))
    model = nb.ScriptedModel([nb.ScriptedModel.call("refuse", reason="no"), "Done."])
    agent = nb.Agent(model, tools=[refuse], sandbox=False)
    run = session.run("Go.", agent, steps=1)
    session.wake(agent)
    listener.flush()
    runs = [span.attributes for span in exporter.get_finished_spans() if not span.parent]
    assert [(about["agentnb.run.id"], about["agentnb.run.status"]) for about in runs] == [
        (run.id, "paused"),
        (run.id, "completed"),
    ]
