"""Runs as OpenTelemetry traces, in the GenAI conventions."""

import json
import threading
from typing import TYPE_CHECKING, Any

from agentnb import events as ev
from agentnb.errors import UsageError
from agentnb.messages import Json, Usage, text_of
from agentnb.models.registry import provider_of
from agentnb.state.run_state import RunState
from agentnb.state.trace import status_at_end

if TYPE_CHECKING:
    from opentelemetry.trace import Span


class OpenTelemetry:
    """A listener for `log.subscribe`. A run is a span, and its steps, calls and sub-agents are spans within it.

    destination: a span exporter or a tracer provider. By default, the process's own provider.
    content: also send prompts, replies, and tools' arguments, results and errors.
    """

    def __init__(self, destination: Any = None, *, content: bool = False) -> None:
        try:
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
        except ImportError:
            raise UsageError("OpenTelemetry needs its SDK: pip install opentelemetry-sdk") from None
        self._trace, self._content = trace, content
        self._provider = destination or trace.get_tracer_provider()
        if isinstance(destination, SpanExporter):
            self._provider = TracerProvider()
            self._provider.add_span_processor(BatchSpanProcessor(destination))
        if not isinstance(self._provider, trace.TracerProvider):
            raise UsageError(f"OpenTelemetry takes a span exporter or a tracer provider, not {destination!r:.60}.")
        self._tracer = self._provider.get_tracer("agentnb")
        self._open: dict[str, dict[str, Span]] = {}  # by run, then "run", "step" or a call's id
        self._lock = threading.Lock()

    def flush(self) -> None:
        """Send the finished spans now."""
        getattr(self._provider, "force_flush", lambda: None)()

    def __call__(self, event: ev.Event) -> None:
        body = event.body
        with self._lock:
            if not event.run_id or isinstance(body, ev.RunScored):
                return
            if event.run_id in self._open:
                self._follow(event, self._open[event.run_id])
            elif isinstance(body, ev.ToolFailed):  # it closes what a run left open, which may never go on
                self._end(self._start_call(event, body, None), event, self._about_result(body))
            elif not isinstance(body, ev.StepFailed):  # it starts, or resumes
                self._follow(event, self._open.setdefault(event.run_id, {"run": self._start_run(event)}))

    def _follow(self, event: ev.Event, spans: "dict[str, Span]") -> None:
        body = event.body
        if isinstance(body, ev.StepStarted):
            spans["step"] = self._start_step(event, body, spans["run"])
        elif isinstance(body, ev.StepEnd):
            self._end(spans.pop("step", None), event, self._about_reply(body))
        elif isinstance(body, ev.ToolStarted | ev.ToolResumed):
            spans[body.tool_call_id] = self._start_call(event, body, spans["run"])
        elif isinstance(body, ev.CallEnd):
            span = spans.pop(body.tool_call_id, None) or self._start_call(event, body, spans["run"])
            self._end(span, event, self._about_result(body))
        elif isinstance(body, ev.Stop):
            state = RunState.of([event])
            about: Json = {"agentnb.run.status": state.status, "agentnb.run.reason": state.reason}
            if isinstance(body, ev.RunCompleted):
                about |= self._private({"gen_ai.output.messages": messages("assistant", body.text, "end_turn")})
            for span in reversed(self._open.pop(str(event.run_id)).values()):
                self._end(span, event, about)
        else:
            spans["run"].add_event(f"agentnb.{event.kind}", {"agentnb.position": event.position}, nanoseconds(event))

    def _start_run(self, event: ev.Event) -> "Span":
        if not isinstance(body := event.body, ev.RunStarted):
            return self._start(event, "invoke_agent", None, None, {"agentnb.run.resumed": True})
        agent, above = body.agent or {}, self._open.get(body.parent_run_id or "", {})
        about = {"gen_ai.agent.name": agent.get("name"), **about_model(next(iter(agent.get("models", ())), None))}
        about |= self._private({"gen_ai.input.messages": messages("user", body.prompt)})
        return self._start(event, "invoke_agent", agent.get("name"), above.get(body.parent_tool_call_id or ""), about)

    def _start_step(self, event: ev.Event, step: ev.StepStarted, run: "Span") -> "Span":
        about = about_model(step.model) | {"gen_ai.request.max_tokens": step.max_tokens}
        return self._start(event, "chat", about["gen_ai.request.model"], run, about)

    def _start_call(self, event: ev.Event, call: Any, run: "Span | None") -> "Span":
        name, arguments = getattr(call, "name", None), getattr(call, "input", None)
        about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.tool_call_id, "gen_ai.tool.type": "function"}
        about |= self._private({"gen_ai.tool.call.arguments": None if arguments is None else json.dumps(arguments)})
        return self._start(event, "execute_tool", name, run, about)

    def _about_reply(self, body: ev.StepEnd) -> Json:
        about: Json = {"agentnb.cost": body.cost, "agentnb.failure": getattr(body, "failure", None)}
        if usage := body.usage:
            sent = Usage.of(usage).context_tokens  # the conventions count the cached ones in
            about |= {
                "gen_ai.usage.input_tokens": None if usage.get("input_tokens") is None else sent,
                "gen_ai.usage.output_tokens": usage.get("output_tokens"),
                "gen_ai.usage.cache_read.input_tokens": usage.get("cache_read_tokens"),
                "gen_ai.usage.cache_creation.input_tokens": usage.get("cache_write_tokens"),
            }
        if isinstance(body, ev.StepCompleted):
            about["gen_ai.response.finish_reasons"] = [body.stop_reason]
            about["gen_ai.response.time_to_first_chunk"] = body.first_token_ms and body.first_token_ms / 1000
            reply = messages("assistant", text_of(body.content), body.stop_reason)
            about |= self._private({"gen_ai.output.messages": reply})
        return about

    def _about_result(self, body: ev.CallEnd) -> Json:
        return {"agentnb.tool.status": status_at_end(body)} | self._private({"gen_ai.tool.call.result": body.output})

    def _private(self, attributes: Json) -> Json:
        return attributes if self._content else {}

    def _start(self, event: ev.Event, operation: str, subject: Any, parent: "Span | None", about: Json) -> "Span":
        place = {"gen_ai.conversation.id": event.session_id, "agentnb.run.id": event.run_id}
        return self._tracer.start_span(
            f"{operation} {subject}" if subject else operation,
            self._trace.set_span_in_context(parent) if parent else None,
            self._trace.SpanKind.CLIENT if operation == "chat" else self._trace.SpanKind.INTERNAL,
            known(about | place | {"gen_ai.operation.name": operation, "agentnb.position": event.position}),
            start_time=nanoseconds(event),
        )

    def _end(self, span: "Span | None", event: ev.Event, about: Json) -> None:
        if span:
            span.set_attributes(known(about))
            if failure := error_type(event.body):
                span.set_attribute("error.type", failure)
                span.set_status(self._trace.StatusCode.ERROR, event.payload["error"] if self._content else None)
            span.end(nanoseconds(event))


def error_type(body: ev.Body) -> str | None:
    """Name what went wrong, if anything did: not for what the user denied, skipped or interrupted."""
    if isinstance(body, ev.ToolFailed):
        return "tool_failed" if body.outcome == "failed" else None
    is_failure = isinstance(body, ev.StepFailed | ev.RunFailed) and body.failure != "interrupted"
    return ev.KINDS[type(body)] if is_failure else None


def about_model(model: str | None) -> Json:
    provider, name = provider_of(model or "")
    is_known = name != model or name.startswith("claude")
    return {
        "gen_ai.provider.name": provider.name if model and is_known else model,
        "gen_ai.request.model": name or None,
    }


def messages(role: str, text: str, finish_reason: str | None = None) -> str:
    message = {"role": role, "parts": [{"type": "text", "content": text}], "finish_reason": finish_reason}
    return json.dumps([known(message)])


def known(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def nanoseconds(event: ev.Event) -> int | None:
    return None if event.timestamp is None else round(event.timestamp * 1e6) * 1000
