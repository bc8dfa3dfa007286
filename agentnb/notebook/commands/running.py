"""Commands that make the model work."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from agentnb import events as ev
from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, Options
from agentnb.messages import Json
from agentnb.notebook.agents import agent_from, agent_of_run
from agentnb.notebook.arguments import Arguments, count, position
from agentnb.notebook.cells_above import cells_above
from agentnb.notebook.commands.registry import COMMANDS, command
from agentnb.notebook.live import LiveView
from agentnb.notebook.notebook import Notebook
from agentnb.replay import commands
from agentnb.replay.commands import AgentFinder, Command
from agentnb.sharing import Mentioned, Offer, offer_path, offer_variable, offers_of, resolve
from agentnb.state.progress import place_of
from agentnb.store.sessions import Point

AGENT_OPTIONS = ("model", "tools", "agent", "budget", "approve")
RUN_OPTIONS = (*AGENT_OPTIONS, "session", "output", "steps", "anyway")
LARGEST_WATCHED = 10_000_000  # a larger connection would take too long to read again at every prompt


@command("run", "ask TEXT", *RUN_OPTIONS, "cells", "fresh")
def ask(notebook: Notebook, arguments: Arguments) -> Run | None:
    """A prompt on one line, as %%agent takes one in a cell."""
    return prompt(notebook, arguments.text(), arguments.options)


def ask_in_cell(notebook: Notebook, arguments: Arguments, body: str) -> None:
    first_line = arguments.text()
    if (word := first_line.partition(" ")[0]) in COMMANDS:
        raise UsageError(
            f"{word} is a command, with one %: %agent {first_line}. A prompt that starts so goes on the next line."
        )
    notebook.magic.line = notebook.magic.line.strip().removesuffix(first_line)
    prompt(notebook, (f"{first_line}\n{body}" if first_line else body).strip("\r\n"), arguments.options)


def prompt(notebook: Notebook, text: str, given: Json) -> Run | None:
    mentioned = resolve(text, notebook.variables, notebook.folder)
    shared_before = notebook.cell.shared_before(given.get("session"), text) if mentioned.unknown else ()
    for name in mentioned.undefined(shared_before):
        raise UsageError(f"@{name} is undefined, and this cell shared it before. Define it, or put it in `backticks`.")
    offers = offers_of(mentioned.variables, mentioned.paths, notebook.folder)
    agent = agent_from(notebook, agent_options(given))
    background = cells_above(notebook, given.get("cells", 0))

    def make(options: Options) -> Command:
        return commands.prompt(notebook.store, text, agent, offers, options, given.get("fresh", False), background)

    return work(notebook, make, given, list(sharing_remarks(notebook, given.get("session"), mentioned, offers)))


def sharing_remarks(
    notebook: Notebook, session: str | None, mentioned: Mentioned, offers: Sequence[Offer]
) -> Iterator[str]:
    if mentioned.unknown:
        yield f"Not found, so sent as plain text: {', '.join('@' + unknown for unknown in mentioned.unknown)}."
    if changed := changed_shares(notebook, notebook.cell.point_of(session), offers):
        yield f"Changed since it was shared: {changed}. Mention it again to update the agent's copy."


def changed_shares(notebook: Notebook, start: Point, offers: Sequence[Offer] = ()) -> str:
    """List what was shared before `start` and is different now, but for what is being shared again."""
    if not start.length:
        return ""
    earlier = {
        place_of(share): share
        for event in notebook.store.of_kind(start, "run_started")
        if isinstance(event.body, ev.RunStarted)
        for share in event.body.shares
    }
    for offer in offers:
        earlier.pop((offer.kind == "path", offer.name), None)
    namespace, changed = notebook.variables, []
    for (is_path, shared), share in earlier.items():
        if not (fingerprint := share["fingerprint"]) or share.get("size", 0) > LARGEST_WATCHED:
            continue
        with suppress(UsageError, KeyError):  # it is gone, and the sandbox's copy is all there is
            now = (
                offer_path(shared, notebook.folder) if is_path else offer_variable(shared, namespace[shared], namespace)
            )
            changed += [f"@{shared}"] if now.fingerprint != fingerprint else []
    return ", ".join(changed)


@command("run", "step [N]", *RUN_OPTIONS)
def step(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Take one more step of the unfinished run, or N."""
    steps = arguments.word(count)
    given = {"steps": 1 if steps is None else steps} | arguments.end()
    return go_on(notebook, given, f"step {given['steps']}")


@command("run", "resume", *RUN_OPTIONS)
def resume(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Continue the unfinished run."""
    return go_on(notebook, arguments.end(), "resume")


@command("run", "retry [POS [JSON]]", *RUN_OPTIONS)
def retry(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Rewind to just before a run (by default the last), step or call, and do it again. JSON replaces arguments."""
    at = arguments.word(position)
    input, given = call_arguments(arguments), arguments.options

    def make(options: Options) -> Command:
        return commands.retry(notebook.store, finder(notebook, given), options, at, *identity(given), input=input)

    return work(notebook, make, given)


def call_arguments(arguments: Arguments) -> Any:
    try:
        return json.loads(text) if (text := arguments.text()) else None
    except ValueError:
        raise arguments.mistake(
            'After the position, give only the call\'s arguments as JSON: {"city": "Oslo"}.'
        ) from None


@command("run", "approve CALL", *RUN_OPTIONS)
def approve(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Let the call that waits run, and go on."""
    call_id = arguments.word(needed="the call's id, which the paused run shows")
    return go_on(notebook, arguments.end(), f"approve {call_id}", {call_id: Decision(True)})


@command("run", "deny CALL [REASON]", *RUN_OPTIONS)
def deny(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Refuse the call that waits, tell the model why, and go on."""
    call_id = arguments.word(needed="the call's id, which the paused run shows")
    reason = arguments.text(unknown_options=False)
    return go_on(notebook, arguments.options, f"deny {call_id} {reason}".strip(), {call_id: Decision(False, reason)})


def go_on(notebook: Notebook, given: Json, text: str, decisions: dict[str, Decision] | None = None) -> Run | None:
    def make(options: Options) -> Command:
        return commands.wake(notebook.store, finder(notebook, given), options, text, *identity(given))

    return work(notebook, make, given, decisions=decisions or {})


def work(
    notebook: Notebook, make: Callable[[Options], Command], given: Json, remarks: Sequence[str] = (), **options: Any
) -> Run | None:
    run, view = None, LiveView(notebook, remarks, show_buttons)
    try:
        with view:
            to_play = make(Options(given.get("steps"), on_event=view.on_event, on_delta=view.on_delta, **options))
            played = notebook.play(to_play, given, view.begin)
            run = played.run
            if run and run.agent.get("custom"):
                with suppress(UsageError):  # its agent is gone, and the output stays plain data
                    run.read_as(finder(notebook, given)(run.agent).output)
            view.finish(played, first=0 if to_play.kind == "prompt" else played.entry.first)
    finally:
        if "output" in given:  # the failed run, or None, but never what an earlier version of the cell gave
            notebook.shell.user_ns[given["output"]] = run or view.last_seen
    return run


def show_buttons(*arguments: Any) -> None:
    from agentnb.notebook.widgets.decisions import Decisions  # the widgets load on first use

    Decisions(*arguments).show()


def agent_options(given: Json) -> Json:
    return {name: given[name] for name in AGENT_OPTIONS if name in given}


def identity(given: Json) -> list[Any]:
    """Return the options that make a command a different one. Limits do not."""
    return [given.get(name) for name in ("model", "tools", "agent")]


def finder(notebook: Notebook, given: Json) -> AgentFinder:
    return lambda recorded: agent_of_run(notebook, recorded, agent_options(given))
