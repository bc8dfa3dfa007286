"""Everything that writes to a session, in a form that can be checked first and recognised when it comes again."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.api import housekeeping
from agentnb.context import edits
from agentnb.context.again import Again
from agentnb.context.progress import Progress
from agentnb.errors import UsageError
from agentnb.harness import compaction, runs
from agentnb.harness.agent import Agent, digest
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, Options
from agentnb.messages import Json, text_block
from agentnb.redaction import redact
from agentnb.sharing import Offer
from agentnb.store.sessions import Point
from agentnb.store.store import Store

# Given what the log recorded of a run's agent, the agent to go on with.
AgentFinder = Callable[[Json], Agent]


class Move(NamedTuple):
    do: Callable[[str], Any] | None  # given the id of the session to write to
    fork_at: int | None = None


@dataclass(frozen=True)
class Command:
    label: str
    fingerprint: str | None  # None never replays
    prepare: Callable[[Point], Move]  # raises if it cannot be done from that point, and writes no event
    code: Callable[[Point], str | None] = lambda start: ""  # what a completed run must match too
    resume: Callable[[Point], Move] | None = None  # for a run that it left unfinished
    tables: Callable[[Point], list[str]] = lambda start: []  # those that its tools change
    is_prompt: bool = False
    shared: Sequence[str] = ()
    decisions: Sequence[Decision] = ()  # each is for one call, once, so a change of code never makes it happen again

    @property
    def approves(self) -> bool:
        return any(decision.approved for decision in self.decisions)


def prompt(
    store: Store,
    text: str,
    agent: Agent,
    offers: Sequence[Offer],
    options: Options,
    fresh: bool = False,
    background: Sequence[Json] = (),
) -> Command:
    """`background` is more for the model to read first, such as the notebook's last cells."""
    started = runs.opening(agent, text, fresh=fresh)

    def prepare(start: Point) -> Move:
        agent.check()
        with ExitStack() as stack:
            stack.enter_context(housekeeping.storing(store, offers))
            whole = started._replace(**store_offers(store, agent, offers, background))
            stored = stack.pop_all()

        def run(session_id: str) -> Run:
            with stored:
                return runs.start(store, session_id, agent, whole, options)

        return Move(run)

    contents = sorted((offer.kind, offer.name, offer.fingerprint or "") for offer in offers)
    fingerprint = digest("prompt", wording_of(text), agent.fingerprint(), contents, fresh, background)
    return Command(
        text,
        fingerprint if all(offer.fingerprint for offer in offers) else None,
        prepare,
        code=lambda start: agent.code_fingerprint(),
        tables=lambda start: agent.changed_tables(),
        resume=wake(store, lambda recorded: agent, options).prepare,
        is_prompt=True,
        shared=[offer.name for offer in offers],
    )


def store_offers(store: Store, agent: Agent, offers: Sequence[Offer], background: Sequence[Json] = ()) -> Json:
    """Puts copies in the log, and returns the `shares` and `preamble` of the run that they are for."""
    shares = [offer.store(store.blobs) | {"caption": offer.caption} for offer in offers]
    where = "Your sandbox has a copy under that name." if agent.sandbox else "You have only this summary."
    preamble = list(background)
    for offer, share in zip(offers, shares, strict=True):
        heading = f"The user shares the {offer.kind} `{offer.name}`. {where}"
        preamble += [text_block(f"{heading}\n{share.pop('summary')}"), *offer.attachments()]
    return {"shares": shares, "preamble": preamble}


def wording_of(text: str) -> str:
    """Editors differ in line ends, in the last newline and in how they compose accents."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())


def label_of(text: str) -> str:
    return redact(wording_of(text))[:200]


def wake(store: Store, find: AgentFinder, options: Options, label: str = "resume", *identity: Any) -> Command:
    def prepare(start: Point) -> Move:
        progress = Progress.of(store.read(start))
        runs.check_resumable(progress, options)
        if not runs.can_go_on(progress, options):
            return Move(None)
        agent = find(progress.started.agent or {})
        agent.check()
        return Move(lambda session_id: runs.resume(store, session_id, agent, options))

    def agent_at(start: Point) -> Agent | None:
        progress = Progress.of(store.read(start))
        return find(progress.started.agent or {}) if progress.unfinished else None

    again = dataclasses.replace(options, decisions={})
    resume = wake(store, find, again).prepare if options.decisions else prepare
    command = Command(label, digest(label, *identity), prepare, resume=resume, decisions=[*options.decisions.values()])
    return worked_by(agent_at, command)


def retry(store: Store, find: AgentFinder, options: Options, position: int | None, *identity: Any) -> Command:
    """Fork just before a run, a step or a tool call, and do it again. With no position, the last run."""

    def prepare(start: Point) -> Move:
        again = Again.of(store.read(start), position)
        agent = find(again.started.agent or {})
        agent.check()

        def do(session_id: str) -> Run:
            for offset, body in enumerate(again.edits):
                append_edit(store, Point(session_id, again.position + offset), body)
            if again.is_whole_run:
                return runs.start(store, session_id, agent, again.started._replace(agent=agent.outline()), options)
            return runs.resume(store, session_id, agent, dataclasses.replace(options, settled=again.settled))

        return Move(do, again.position)

    def agent_at(start: Point) -> Agent:
        return find(Again.of(store.read(start), position).started.agent or {})

    resume = wake(store, find, options).prepare
    return worked_by(agent_at, Command("retry", digest("retry", position, *identity), prepare, resume=resume))


def worked_by(agent_at: Callable[[Point], Agent | None], command: Command) -> Command:
    """`command`, with the code and the tables of the agent that it finds at its start."""
    found = functools.cache(agent_at)

    def code(start: Point) -> str | None:
        # It starts as a prompt's does, so that a prompt can tell whether its run was finished with today's code.
        if not (agent := found(start)):
            return ""
        return (own := agent.code_fingerprint()) and f"{own} {agent.fingerprint()}"

    def tables(start: Point) -> list[str]:
        return agent.changed_tables() if (agent := found(start)) else []

    return dataclasses.replace(command, code=code, tables=tables)


def branch(label: str, position: int | None, *identity: Any) -> Command:
    """Stand at `position`, or at the end. Under the session's own name it is a rewind; under a new one, a fork."""

    def prepare(start: Point) -> Move:
        at = None if position is None else edits.position_in(start.length, position, or_end=True)
        return Move(None, at)

    return Command(label, digest(label, position, *identity), prepare)


def edit(store: Store, label: str, make: Callable[[Sequence[ev.Event]], ev.ContextEdited]) -> Command:
    def prepare(start: Point) -> Move:
        body = make(store.read(start))
        return Move(lambda session_id: append_edit(store, Point(session_id, start.length), body))

    return Command(label, digest(label), prepare)


def compact(store: Store, find: AgentFinder, options: Options, label: str, focus: str, *identity: Any) -> Command:
    def prepare(start: Point) -> Move:
        events = store.read(start)
        job = compaction.plan(events, find, focus)

        def do(session_id: str) -> ev.Event:
            store.claims.require_idle(session_id)
            return append_edit(store, Point(session_id, start.length), job.summarise(store, options))

        return Move(do)

    return Command(label, digest(label, focus, *identity), prepare)


def append_edit(store: Store, at: Point, body: ev.ContextEdited) -> ev.Event:
    event = ev.new_event(at.session_id, at.length, None, body)
    store.append([event])
    store.announce([event])
    return event


def recorded_agent(recorded: Json) -> Agent:
    """The agent of a run that needs nothing but names to be made again."""
    if not recorded.get("plain"):
        tools = f" (its tools: {', '.join(recorded['tools'])})" if recorded.get("tools") else ""
        raise UsageError(f"This run's agent cannot be rebuilt from the log{tools}. Pass it as agent=.")
    limits = {name: recorded[name] for name in ("name", "system", "max_steps", "budget", "approve")}
    return Agent(recorded["models"], sandbox=recorded["sandbox"] is True, **limits)


def last_run(store: Store, end: Point) -> Run | None:
    """The last run in the history up to `end`, as it stood there."""
    started = store.latest(end, "run_started")
    return started and Run.among(store, store.read(end, started.position), started)
