"""The command that repairs the last cell that failed."""

from collections.abc import Iterator

from agentnb.errors import UsageError
from agentnb.harness.run import Run
from agentnb.harness.wake import Options
from agentnb.messages import text_block
from agentnb.notebook.agents import agent_from
from agentnb.notebook.arguments import Arguments
from agentnb.notebook.commands.registry import command
from agentnb.notebook.commands.running import agent_options, show_buttons
from agentnb.notebook.live import LiveView
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.showing import say
from agentnb.replay import commands, keys
from agentnb.replay.notices import quoted
from agentnb.sandbox.protocol import Sandbox
from agentnb.sharing import offers_of, resolve, why_not_shared
from agentnb.support.words import shortened

TASK = (
    "Fix that cell, changing as little as you can. Try your version with the python tool. For a variable or a file that"
    " you were not given, first make a stand-in, in a call of its own. Then say briefly what was wrong, and end with"
    " the whole new cell in one ```python block. It will be run as it stands, without your other variables."
)
NOT_OFFERED = "No cell is offered"


@command("run", "fix [NOTE]", "model", "tools", "agent", "budget")
def fix(notebook: Notebook, arguments: Arguments) -> Run | None:
    """Repair the last cell that failed, try the repair in a sandbox, and offer it as a new cell."""
    from agentnb.notebook.failures import last_failure, names_of

    note = arguments.text()
    if not (failure := last_failure(notebook)):
        say(notebook, "No cell has failed, so there is nothing to fix.")
        return None
    agent = agent_from(notebook, agent_options(arguments.options))
    if not (sandbox := agent.sandbox_recipe):
        raise UsageError("fix tries its repair in a sandbox, and this agent has none. Ask with %%agent --cells 1.")
    mentioned, names = resolve(note, notebook.variables, notebook.folder), names_of(failure.source, notebook)
    wanted = names.data | mentioned.variables
    # The user did not ask for these tables to be shared, so one that cannot be is no reason to stop.
    unasked = (name for name in wanted if name not in mentioned.variables)
    refusals = {name: why for name in unasked if (why := why_not_shared(name, wanted[name], wanted))}
    shared = {name: value for name, value in wanted.items() if name not in refusals}
    offers = offers_of(shared, mentioned.paths, notebook.folder)
    kinds = names.others | {name: type(wanted[name]).__name__ for name in refusals}
    by_type = ", ".join(f"{name} ({kind})" for name, kind in kinds.items() if name not in shared)
    told = [
        f"This cell of the user's failed:\n<cell>\n{failure.source.rstrip()}\n</cell>",
        f"<traceback>\n{failure.traceback}\n</traceback>",
        f"Earlier cells have run: {'; '.join(names.imports.values())}" if names.imports else "",
        f"It uses these too, whose values you are not given: {by_type}." if by_type else "",
    ]
    remarks = [
        f"Sent the cell {quoted(failure.source)} and its traceback.",
        *([f"By type only: {by_type}. To share a value, name it in the note, with an @."] if by_type else []),
        *refusals.values(),
        *([f"Not found: {', '.join(f'@{name}' for name in mentioned.unknown)}."] if mentioned.unknown else []),
    ]
    with LiveView(notebook, remarks, show_buttons) as view:
        view.begin()
        options = Options(on_event=view.on_event, on_delta=view.on_delta)
        prompt = f"{TASK}\n\nThe user adds: {note}" if note else TASK
        background = [text_block("\n".join(filter(None, told)))]
        asked = commands.prompt(notebook.store, prompt, agent, offers, options, background=background)
        # Under one key, each repair starts from an empty session, and one that was asked for before replays.
        run = keys.play(notebook.store, f"{notebook.name[:90]}-fix", "fix", asked)
        assert run
        view.settle(run, run.replayed)
    say(notebook, "\n".join(offer_repair(notebook, run, sandbox, set(shared))))
    return run


def offer_repair(notebook: Notebook, run: Run, sandbox: Sandbox, shared: set[str]) -> Iterator[str]:
    """Try the run's repair, put it in a new cell if it works, and say how that went."""
    from agentnb.notebook.failures import names_of
    from agentnb.reproduction.trying import proposed_cell, try_cell

    if run.status != "completed":
        yield f"{NOT_OFFERED}, as the run has not finished. To go on, run this cell again."
        return
    if not (cell := proposed_cell(run.events, run.text)):
        yield f"{NOT_OFFERED}: the model proposed none."
        return
    names = names_of(cell, notebook)
    withheld = sorted({*names.data, *names.others} - shared)
    done, stand_ins = try_cell(notebook.store, run.events, sandbox, cell, names.imports.values(), withheld)
    if done.error:
        yield f"{NOT_OFFERED}: in a new sandbox, the repair failed with {shortened(done.error.splitlines()[-1], 200)}"
        yield "If it lacks a variable or a file, name that in the note: %agent fix @NAME"
        return
    notebook.shell.set_next_input(cell)
    yield "Tried: in a new sandbox, the repair ran without an error. It is in a new cell, not run: read it first."
    if stand_ins:
        yield f"That was with the model's stand-ins for {', '.join(stand_ins)}, and not your own."
