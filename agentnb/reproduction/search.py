"""Finds few statements that give a result, by guessing from their text and then by experiment."""

import time
from collections.abc import Callable, Collection

from agentnb.errors import SandboxError
from agentnb.reproduction.cautions import doubts
from agentnb.reproduction.checking import Verdict
from agentnb.reproduction.program import Program, Statement
from agentnb.reproduction.results import Result
from agentnb.reproduction.script import Script

MOST_TRIES = 24
MOST_SECONDS = 60  # after which no further try starts, and the shortest code that has passed is the answer


def shortest(program: Program, result: Result, check: Callable[[Script], Verdict]) -> tuple[Script, Verdict]:
    """Return the shortest code found that passes `check`. If none does, it is all the code, with what differs."""
    deadline, tried = time.monotonic() + MOST_SECONDS, dict[tuple[Statement, ...], tuple[Script, Verdict]]()

    def attempt(added: Collection[Statement]) -> tuple[Script, Verdict]:
        chosen = tuple(program.needed_for(result.names, [*result.required, *added]))
        if chosen not in tried:
            script = Script(program, chosen)
            try:
                verdict = check(script)
            except SandboxError as error:
                verdict = Verdict(obstacle=str(error))
            if result.name in verdict.not_compared and verdict.is_checked:
                verdict.obstacle = f"the code runs, but {result.name} is not data, so it could not be compared."
            verdict.cautions += doubts(script)
            tried[chosen] = script, verdict
        return tried[chosen]

    guess, verdict = attempt(())
    if verdict.is_checked:
        return guess, verdict
    chosen = set(guess.statements)
    rest = [statement for statement in program.statements if statement not in chosen]
    best, found = attempt(rest), list[Statement]()
    # The guess lacks something. Find the shortest start of the rest that makes up for it: its last statement is needed.
    while best[1].is_checked and not attempt(found)[1].is_checked:
        too_few, enough = 0, len(rest)
        while enough - too_few > 1:
            if len(tried) >= MOST_TRIES or time.monotonic() > deadline:
                return best
            middle = (too_few + enough) // 2
            if (outcome := attempt([*found, *rest[:middle]]))[1].is_checked:
                best, enough = outcome, middle
            else:
                too_few = middle
        found, rest = [*found, rest[enough - 1]], rest[: enough - 1]
    return attempt(found) if best[1].is_checked else best
