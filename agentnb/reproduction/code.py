"""The code that makes a session's results, as one checked cell."""

from collections.abc import Sequence
from typing import Any, Self

from agentnb.reproduction.cautions import hazards, temporary_files, written_databases
from agentnb.reproduction.checking import Checker, Verdict
from agentnb.reproduction.program import Program
from agentnb.reproduction.results import everything, one_result
from agentnb.reproduction.script import Script
from agentnb.reproduction.search import shortest
from agentnb.sandbox.protocol import Sandbox
from agentnb.sandbox.scratch import Scratch
from agentnb.store.sessions import Point
from agentnb.store.store import Store


class Code(str):
    """Python that makes a result from what was shared.

    checked: whether it gave the agent's result in a new sandbox.
    verdict: that in words, with what differs or could not be compared, and what to beware of.
    overwrites: the shared variables and databases, and the files, that running it changes.
    """

    checked: bool
    verdict: str
    overwrites: Sequence[str]

    @classmethod
    def of(cls, source: str, verdict: Verdict, overwrites: Sequence[str] = ()) -> Self:
        code = cls(source)
        code.checked, code.verdict, code.overwrites = verdict.is_checked, str(verdict), overwrites
        return code

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("\n".join([*(f"# {line}" for line in self.verdict.splitlines()), self]))


def code_for(store: Store, at: Point, sandbox: Sandbox, name: str | None) -> Code:
    """Find and check the code for one variable or file, or for all that the sandbox holds."""
    program = Program(store.blobs, store.read(at))
    if not program.calls:
        return Code.of("", Verdict(obstacle="no code has run in this session's sandbox."))
    result = everything(program) if name is None else one_result(program, name)
    with Scratch(sandbox, store.blobs) as scratch:
        checker = Checker(store, at.session_id, sandbox, program, result, scratch)

        def check(script: Script) -> Verdict:
            checker.require_stored(script.inputs.values())
            last = script.cells[-1] if script.cells and name is None else None
            return checker.check(script.inputs.values(), [(script.as_one_cell(), last)])

        script, verdict = shortest(program, result, check)
    guessed = {name for one in script.statements if not one.share for name in one.effects.binds | one.effects.changes}
    # The text decides only where the run did not tell.
    written = {name for name, is_changed in (dict.fromkeys(guessed, True) | verdict.changed).items() if is_changed}
    shared = sorted(written & {share["name"] for share in script.inputs.values() if share["kind"] == "variable"})
    files = sorted(name.removeprefix("./") for name in written if name.startswith("./") and not name.endswith("/"))
    verdict.cautions += hazards(script)
    overwrites = [*shared, *written_databases(script), *files, *temporary_files(script)]
    return Code.of(script.as_one_cell(), verdict, overwrites)
