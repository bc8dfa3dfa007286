"""What code is asked to make: one variable or file of the sandbox, or all that it holds."""

from collections.abc import Collection
from typing import NamedTuple

from agentnb.errors import UsageError
from agentnb.reproduction.program import Program, Statement, file_name


class Result(NamedTuple):
    """What the code is to make."""

    variables: set[str]
    files: set[str]
    required: list[Statement]  # whatever they make
    name: str | None = None

    @property
    def names(self) -> set[str]:
        return self.variables | set(map(file_name, self.files))


def everything(program: Program, with_glances: bool = False) -> Result:
    """Describe the sandbox's whole state, with all that the calls printed and drew."""
    worked = (one for one in program.statements if not (one.share or one.is_idle))
    required = [statement for statement in worked if with_glances or not statement.is_glance]
    made = {name for one in required for name in one.effects.binds | one.effects.changes if name.isidentifier()}
    used = made.union(*(statement.effects.reads for statement in required))
    unused = {share["name"] for share in program.shares.values() if share["name"] not in used}
    variables = {*program.contents.variables, *made & program.progress.lost.keys()} if program.contents else made
    files = {path for call in program.calls for path in call.files or ()}
    return Result(data_among(program, variables - unused - {"_"}), files & files_in(program), required)


def one_result(program: Program, name: str) -> Result:
    """Describe a variable, or else a file."""
    if name in {share["name"] for share in program.progress.shares}:
        raise UsageError(f"No code made {name}: the sandbox has it as it was shared.")
    bound = {name for one in program.statements for name in one.effects.binds | one.effects.changes}
    variables = {*program.contents.variables, *program.progress.lost} if program.contents else bound
    if name in variables:
        is_definition = name in program.scope.definitions  # then it is as good as the globals that it uses
        used = program.scope.with_uses({name}).reads & variables if is_definition else {name}
        return Result(data_among(program, used), set(), program.needed_for({name}), name)
    if (path := name.removeprefix("./")) in files_in(program) or not program.contents:
        return Result(set(), {path}, [], path)
    held = [*sorted(data_among(program, variables - {"_"})), *sorted(files_in(program))]
    raise UsageError(
        f"The sandbox has no variable or file called {name}. It holds: {', '.join(held[:50]) or 'nothing'}."
    )


def files_in(program: Program) -> set[str]:
    return {path for path in program.contents.files if not path.endswith("/")} if program.contents else set()


def data_among(program: Program, names: Collection[str]) -> set[str]:
    return {name for name in names if name.isidentifier()} - program.scope.definitions - program.scope.imports.keys()
