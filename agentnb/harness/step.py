"""One round trip to a model, with what it takes to get a usable reply: retries, failover, more room."""

import dataclasses
import functools
import time
from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context import custom_requests
from agentnb.context.layout import Layout
from agentnb.context.rendering import size_of_all
from agentnb.context.transcript import default_context
from agentnb.context.trimming import next_trim
from agentnb.errors import (
    ContextOverflow,
    MediaRejected,
    ModelError,
    ModelUnavailable,
    Refusal,
    StreamError,
    ThinkingRejected,
    failure_kind,
    require,
)
from agentnb.harness.wake import Wake, since
from agentnb.messages import Json, copied
from agentnb.models.protocol import Reply, Request
from agentnb.models.traits import traits_of
from agentnb.support import interrupts
from agentnb.support.listening import heard_by

FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30.0


class Discarded(ModelError):
    """A whole reply is not used, and the step is sent again."""

    failure = "discarded"


class CallCutOff(Discarded):
    pass


def take_step(wake: Wake) -> None:
    journal = wake.journal
    wake.meter.admit_step()
    misses, max_tokens, forgot_thinking = 0, None, False
    while True:
        if wake.options.admit:
            wake.options.admit()
        attempt = Attempt(wake, max_tokens)
        try:
            attempt.make()
        except ModelUnavailable as error:
            wait = error.retry_after or FIRST_WAIT_SECONDS * 2**misses
            misses += 1
            if error.retry and misses <= wake.agent.retries and (wait <= LONGEST_WAIT_SECONDS or len(wake.chain) == 1):
                attempt.fail(error, retry_in=min(wait, LONGEST_WAIT_SECONDS))
                journal.commit()
                interrupts.sleep(min(wait, LONGEST_WAIT_SECONDS))
                continue
            attempt.fail(error)
            if len(wake.chain) == 1:
                raise
            del wake.chain[0]
            journal.add(ev.FailedOver(attempt.step, attempt.model.name, wake.chain[0][0].name, str(error)))
            misses, max_tokens = 0, None
        except CallCutOff as error:
            attempt.fail(error)
            wake.meter.admit_step()
            max_tokens = attempt.model.output_limit
        except (ContextOverflow, MediaRejected) as error:
            attempt.fail(error)
            if traits_of(attempt.model) != attempt.traits:  # the refusal has taught what the model can take
                wake.chain[0], max_tokens = (attempt.model, wake.setup(attempt.model)), None
            elif isinstance(error, MediaRejected) or not attempt.trim(overflowed=True):
                raise
        except ThinkingRejected as error:
            attempt.fail(error)
            if forgot_thinking:
                raise
            forgot_thinking = True
            journal.add(ev.ContextEdited("forget_thinking"))
        except BaseException as error:
            attempt.fail(error)
            raise
        else:
            wake.steps_taken += 1
            return


class Attempt:
    def __init__(self, wake: Wake, max_tokens: int | None) -> None:
        self.wake = wake
        self.journal, self.transcript = wake.journal, wake.journal.transcript
        self.model, setup = wake.chain[0]
        self.setup = wake.found_tools.shown_in(setup)
        self.traits = traits_of(self.model)
        self.max_tokens = max_tokens or self.model.max_tokens
        self.step = wake.progress.step + 1
        self.reply: Reply | None = None
        self.began = time.perf_counter()
        self.first_token_ms: float | None = None

    def make(self) -> None:
        agent = self.wake.agent
        self.trim()
        layout = self.transcript.layout(self.setup)
        self.estimate = layout.tokens
        self.default = Request(self.setup["system"], self.setup["tools"], list(layout.messages()), self.max_tokens)
        if agent.middleware or agent.context is not default_context:
            reply = self.through_user_code()
        else:
            reply = self.send(self.default)
        self.accept(reply)

    def trim(self, overflowed: bool = False) -> bool:
        window = self.model.context_window
        room = max(window - self.model.max_tokens, window // 2)
        with self.journal.lock:
            if trim := next_trim(self.transcript, self.transcript.layout(self.setup), room, overflowed):
                self.journal.add(trim)
                self.transcript.layout(self.setup).messages()
        return trim is not None

    def through_user_code(self) -> Reply:
        agent, default = self.wake.agent, self.default
        self.journal.commit()  # it may take any time, or never return
        messages = default.messages if agent.context is default_context else agent.context(tuple(self.journal.events))
        require(messages, Sequence, "A context function must return a list of messages")
        call = self.send
        for middleware in reversed(agent.middleware):
            call = functools.partial(lambda around, inner, request: around(request, inner), middleware, call)
        reply = call(dataclasses.replace(default, tools=copied(default.tools), messages=copied(messages)))
        require(reply, Reply, "Middleware must return the reply, as in `return call_next(request)`")
        if not self.wake.progress.open_step:  # it answered by itself
            self.announce(default)
        return reply

    def announce(self, request: Request) -> Request:
        """Commit `step_started`, and return the request that it stands for."""
        setup, sent = self.setup, None
        if request is not self.default and dataclasses.replace(request, max_tokens=self.max_tokens) != self.default:
            setup = self.setup | {"system": request.system, "tools": request.tools}
            sent = custom_requests.as_change(request.messages, self.transcript, setup)
        changed = setup if setup != self.transcript.setup else None
        self.journal.commit(
            ev.StepStarted(self.step, self.model.name, request.max_tokens, self.estimate, changed, sent)
        )
        self.began, self.first_token_ms, self.reply = time.perf_counter(), None, None
        messages: list[Json] = list[Json](self.transcript.custom_request or []) if sent else self.default.messages
        return Request(setup["system"], setup["tools"], messages, request.max_tokens)

    def send(self, request: Request) -> Reply:
        self.fail(Discarded("Middleware asked again."))
        announced = self.announce(request)
        if self.traits.truncation_advice:
            size = self.estimate
            if announced.messages is not self.default.messages:
                size = Layout(self.setup, 0).tokens + size_of_all(announced.messages).tokens
            self.require_room(size * self.transcript.tokens_per_estimate)
        try:
            with heard_by(None):  # no recording takes our own requests
                self.reply = interrupts.interruptibly(lambda: self.model.complete(announced, self.on_delta))
        except StreamError as error:
            self.reply = Reply([], usage=error.usage, cost=error.cost) if error.usage else None
            raise
        finally:
            self.wake.meter.charge(self.reply.cost if self.reply else None)
        if self.traits.truncation_advice:
            self.require_room(self.reply.usage.context_tokens + self.reply.usage.output_tokens)
        return self.reply

    def require_room(self, tokens: float) -> None:
        """Refuse what the server would cut short without a word."""
        if tokens >= (window := self.traits.window or self.model.context_window):
            raise ContextOverflow(
                f"This step needs about {tokens:,.0f} tokens, and {self.model.name} was loaded with room for "
                f"{window:,}. {self.traits.truncation_advice}"
            )

    def on_delta(self, kind: str, text: str) -> None:
        if self.first_token_ms is None:
            self.first_token_ms = since(self.began)
        if self.wake.options.on_delta:
            self.wake.options.on_delta(self.wake.progress.run_id, kind, text)
        if self.wake.options.on_text and kind == "text" and text:
            self.wake.options.on_text(text)

    def accept(self, reply: Reply) -> None:
        content = reply.content
        match reply.stop_reason:
            case "refusal":
                why = (reply.stop_details or {}).get("explanation")
                raise Refusal(f"{self.model.name} declined to answer{f': {why}' if why else '.'}")
            case "schema_enforcement_failed":
                raise ModelError(f"{self.model.name} could not keep to a tool's schema, so its reply was discarded.")
            case "model_context_window_exceeded":
                raise ContextOverflow(f"The reply ran past the end of {self.model.name}'s context window.")
            case "max_tokens" | "server_timeout":
                content = [block for block in content if block["type"] != "tool_use"]
                if len(content) < len(reply.content) and self.max_tokens < self.model.output_limit:
                    raise CallCutOff("The output limit cut a tool call off. Asking again with a higher one.")
        assert self.wake.progress.open_step
        started, usage = self.wake.progress.open_step.position, reply.usage.as_recorded()
        timing = (self.first_token_ms, since(self.began))
        self.journal.add(ev.StepCompleted(self.step, started, content, reply.stop_reason, usage, reply.cost, *timing))

    def fail(self, error: BaseException, retry_in: float | None = None) -> None:
        """Close the step, if it was announced."""
        if opened := self.wake.progress.open_step:
            usage, cost = (self.reply.usage.as_recorded(), self.reply.cost) if self.reply else (None, None)
            text = "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
            figures = (since(self.began), usage, cost, retry_in)
            self.journal.add(ev.StepFailed(self.step, opened.position, text, *figures, failure_kind(error, "other")))
