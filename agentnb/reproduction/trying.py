"""Tries a cell that a model proposes, with no more than the notebook would give it."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.reproduction.effects import names_needed
from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.protocol import Execution, Sandbox
from agentnb.sandbox.scratch import Scratch
from agentnb.sandbox.stored import contents_of
from agentnb.state.progress import Progress
from agentnb.store.store import Store

FENCED = re.compile(r"^(`{3,})(?:i?python3?|py)?[ \t]*\n(.*?)\n\1[ \t]*$|^(`{3,})\w+.*?^\3", re.MULTILINE | re.DOTALL)
FORGET_ALL_BUT = (
    "(lambda shell: [shell.user_ns.pop(name) for name in list(shell.user_ns)"
    " if name not in shell.user_ns_hidden and name not in {!r} and not name.startswith('__')])(get_ipython());"
)


class Tried(NamedTuple):
    execution: Execution
    stand_ins: Sequence[str]  # the variables and files that it uses and that the model's own calls made


def proposed_cell(events: Sequence[ev.Event], answer: str) -> str | None:
    """Return the answer's last block of Python, or else the last `python` call that worked."""
    blocks = [found[2] for found in FENCED.finditer(answer) if found[2]]
    asked = {e.body.tool_call_id: e.body.input for e in events if isinstance(e.body, ev.ToolStarted)}
    worked = (e.body for e in events if isinstance(e.body, ev.ToolCompleted) and e.body.name == "python")
    candidates = blocks or [str(asked[call.tool_call_id]["code"]) for call in worked]
    return candidates[-1].strip("\n") if candidates else None


def try_cell(
    store: Store,
    events: Sequence[ev.Event],
    sandbox: Sandbox,
    cell: str,
    imports: Collection[str],
    kept: Collection[str],
) -> Tried:
    """Run `cell` in a new sandbox, on the shares as they first were. Of the model's own variables, only `kept` stay."""
    snapshot = Progress.of(events).snapshot
    shares = [share for event in events if isinstance(event.body, ev.RunStarted) for share in event.body.shares]
    with Scratch(sandbox, store.blobs) as scratch, scratch.box([], snapshot) as box:
        box.execute("python", FORGET_ALL_BUT.format(sorted(kept)))
        box.receive(shares)
        done = box.execute("python", "\n".join(imports))
        done = done if done.error else box.execute("python", cell)
    shared = tuple(share["name"] for share in shares if share["kind"] == "path")
    made = contents_of(store.blobs, snapshot) if snapshot and isinstance(sandbox, LocalSandbox) else None
    files = [path for path in made.files if path in cell and not path.startswith(shared)] if made else []
    needed = names_needed(cell)
    variables = [name for name in kept if name in needed and (not made or name in made.variables)]
    return Tried(done, [*variables, *(path for path in files if not path.endswith("/"))])
