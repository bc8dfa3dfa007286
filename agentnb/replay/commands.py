"""Everything that writes to a session, in a form that can be checked first and recognised when it comes again."""

import dataclasses
import functools
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.retry import Retry
from agentnb.harness import compaction, runs
from agentnb.harness.agent import Agent
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, Options
from agentnb.messages import Json, text_block
from agentnb.sharing import Offer
from agentnb.state.changes import as_data
from agentnb.state.progress import Progress
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.digests import Parts, digest, normalized, text_digest
from agentnb.support.redaction import redact

Kind = Literal["prompt", "resume", "step", "decision", "retry", "edit", "branch"]
# Given what the log recorded of a run's agent, the agent to go on with.
AgentFinder = Callable[[ev.AgentSettings], Agent]


class Action(NamedTuple):
    """What a command does once it has been checked."""

    do: Callable[[str], Any] | None  # given the id of the session to write to
    fork_at: int | None = None
    agent: Agent | None = None  # whose tools it lets work


@dataclass(frozen=True)
class Command:
    """A prompt or a command, with its fingerprint and the way to do it. Its functions take where it would begin."""

    kind: Kind
    text: str  # the prompt, or the command's words
    prepare: Callable[[Point], Action]  # raises if it cannot be done from there, and writes no event
    parts: Callable[[Point], Parts]  # its fingerprint
    agent_at: Callable[[Point], Agent | None] = lambda start: None  # whose tools a replay depends on
    resume: Callable[[Point], Action] | None = None  # for a run that it left unfinished
    positions: Sequence[int] = ()  # those that it names, counted from the start
    decisions: Mapping[str, Decision] = dataclasses.field(default_factory=dict)
    guard: Callable[[], AbstractContextManager[None]] = nullcontext  # to hold from `prepare` to the end of its action

    @property
    def label(self) -> str:
        return redact(normalized(self.text))[:200]


def prompt(
    store: Store,
    text: str,
    agent: Agent,
    offers: Sequence[Offer],
    options: Options,
    fresh: bool = False,
    background: Sequence[Json] = (),
    state: Any = None,
) -> Command:
    """Ask a prompt. `background` is more for the model to read first, such as the notebook's last cells."""
    started = runs.opening(agent, text, fresh=fresh, state=as_data(state))

    def prepare(start: Point) -> Action:
        agent.check()
        whole = started._replace(**store_offers(store, agent, offers, background))
        return Action(lambda session_id: runs.start(store, session_id, agent, whole, options), agent=agent)

    parts = functools.cache(
        lambda: prompt_parts(text, offers, fresh, background) | state_part(started.state) | agent.fingerprint()
    )
    resume = wake(store, lambda recorded: agent, options).prepare
    guard: Any = store.claims.storing if offers else nullcontext  # against `gc`, until an event names the shares
    return Command("prompt", text, prepare, lambda start: parts(), lambda start: agent, resume, guard=guard)


def prompt_parts(text: str, offers: Sequence[Offer], fresh: bool = False, background: Sequence[Json] = ()) -> Parts:
    """Fingerprint what a prompt asks. A shared value that has no fingerprint matches nothing."""
    return {
        "text": text_digest(text),
        "shared": digest(sorted([offer.kind, offer.name] for offer in offers)),
        "fresh": digest(fresh),
        "cells": digest([text_digest(block.get("text") or block["source"]["data"]) for block in background]),
        **{f"share:{offer.name}": offer.fingerprint or secrets.token_hex(8) for offer in offers},
    }


def state_part(state: Any) -> Parts:
    """Fingerprint the state that a run is given, as the log has it."""
    return {} if state is None else {"state": digest(redact(json.dumps(state)))}


def store_offers(store: Store, agent: Agent, offers: Sequence[Offer], background: Sequence[Json] = ()) -> Json:
    """Put copies in the log, and return the `shares` and `preamble` of the run that they are for."""
    shares = [offer.store(store.blobs) | {"caption": offer.caption} for offer in offers]
    preamble = list(background)
    for offer, share in zip(offers, shares, strict=True):
        heading = offer.heading(bool(agent.sandbox))
        preamble += [text_block(f"{heading}\n{share.pop('summary')}"), *offer.attachments()]
    return {"shares": shares, "preamble": preamble}


def wake(store: Store, find: AgentFinder, options: Options, text: str = "resume", *chosen: Any) -> Command:
    """Go on with the unfinished run. `chosen` is the options that make it another command."""

    def prepare(start: Point) -> Action:
        progress = Progress.of(store.read(start))
        runs.check_resumable(progress, options)
        if not runs.can_go_on(progress, options):
            return Action(None, agent=agent_at(start))
        agent = find(progress.state.agent)
        agent.check()
        return Action(lambda session_id: runs.resume(store, session_id, agent, options), agent=agent)

    @functools.cache
    def agent_at(start: Point) -> Agent | None:
        run = last_run(store, start)
        return find(run.agent) if run and run.status != "completed" else None

    def parts(start: Point) -> Parts:
        # A decision is for one call, once, so no change of the agent makes it another.
        return parts_of(text, chosen, None if options.decisions else agent_at(start))

    resume = wake(store, find, dataclasses.replace(options, decisions={})).prepare if options.decisions else prepare
    kind: Kind = "decision" if options.decisions else "step" if text.split()[0] == "step" else "resume"
    return Command(kind, text, prepare, parts, agent_at, resume, decisions=options.decisions)


def retry(
    store: Store, find: AgentFinder, options: Options, position: int | None, *chosen: Any, input: Json | None = None
) -> Command:
    """Fork just before a run, a step or a tool call, and do it again. With no position, the last run."""

    @functools.cache
    def plan(start: Point) -> tuple[Retry, Agent]:
        again = Retry.of(store.read(start), position, input)
        return again, find(again.started.agent or {})

    def prepare(start: Point) -> Action:
        again, agent = plan(start)
        agent.check()

        def do(session_id: str) -> Run:
            for offset, body in enumerate(again.edits):
                append_edit(store, Point(session_id, again.position + offset), body)
            if again.is_whole_run:
                return runs.start(store, session_id, agent, again.started._replace(agent=agent.settings()), options)
            return runs.resume(store, session_id, agent, dataclasses.replace(options, kept_results=again.kept_results))

        return Action(do, again.position, agent)

    def parts(start: Point) -> Parts:
        return parts_of("retry", chosen if input is None else [*chosen, [input]], plan(start)[1]) | {
            "position": str(plan(start)[0].position)
        }

    resume = wake(store, find, options).prepare
    return Command("retry", "retry", prepare, parts, lambda start: plan(start)[1], resume, from_the_start(position))


def branch(text: str, position: int | None) -> Command:
    """Move to `position`, or the end. Under the session's own name it is a rewind; under a new one, a fork."""

    def at(start: Point) -> int:
        return start.length if position is None else edits.position_in(start.length, position, or_end=True)

    return Command(
        "branch",
        text,
        lambda start: Action(None, at(start)),
        lambda start: parts_of(text) | {"position": str(at(start))},
        positions=from_the_start(position),
    )


def edit(
    store: Store, text: str, make: Callable[[Sequence[ev.Event]], ev.ContextEdited], positions: Sequence[int] = ()
) -> Command:
    def prepare(start: Point) -> Action:
        body = make(store.read(start))
        return Action(lambda session_id: append_edit(store, Point(session_id, start.length), body))

    return Command("edit", text, prepare, lambda start: parts_of(text), positions=positions)


def compact(store: Store, find: AgentFinder, options: Options, focus: str, *chosen: Any) -> Command:
    def prepare(start: Point) -> Action:
        events = store.read(start)
        job = compaction.plan(events, find, focus)

        def do(session_id: str) -> ev.Event:
            store.claims.require_idle(session_id)
            return append_edit(store, Point(session_id, start.length), job.summarise(store, options))

        return Action(do)

    return Command("edit", "compact", prepare, lambda start: parts_of("compact", [focus, *chosen]))


def parts_of(text: str, chosen: Sequence[Any] = (), agent: Agent | None = None) -> Parts:
    options: Parts = {"options": digest(chosen)} if any(chosen) else {}
    return {"text": text_digest(text)} | options | (agent.fingerprint() if agent else {})


def from_the_start(position: int | None) -> list[int]:
    return [] if position is None or position < 0 else [position]


def append_edit(store: Store, at: Point, body: ev.ContextEdited) -> ev.Event:
    event = ev.new_event(at.session_id, at.length, None, body)
    store.append([event])
    store.announce([event])
    return event


def last_run(store: Store, end: Point) -> Run | None:
    """Return the last run in the history up to `end`, as it stood there."""
    started = store.latest(end, "run_started") if end.length else None
    return started and Run.among(store, store.read(end, started.position), started)
