"""What a run in a new sandbox cannot show about code, judged from its text."""

import ast
import re
from collections.abc import Iterator

from agentnb.reproduction.effects import name_of
from agentnb.reproduction.script import Script
from agentnb.reproduction.statements import MOVING

WRITING_SQL = re.compile(
    r"\b(insert\s+(or|into)|replace\s+into|merge\s+into|update\s+\S+(\s+\w+){0,2}\s+set|delete\s+from|truncate"
    r"|(create|drop|alter)\s+(or\s+replace\s+|unique\s+|virtual\s+)?(table|view|index|schema|macro|trigger))\b"
    r"|\.(to_sql|write_database|to_table|insert_into|create)\(",
    re.IGNORECASE,
)
REMOVING = re.compile(r"\b(rmtree|unlink|os\.(remove|rename|replace)|shutil\.move)\(|\b(rm|mv) +[-\w.*/'\"$]")
TEMPORARY = re.compile(r"(?<![\w./])/tmp/[\w./-]+")
GENERATORS = {"default_rng", "RandomState", "Random"}


def doubts(script: Script) -> Iterator[str]:
    """Say why code that passed its check may yet fail, or give another result."""
    nodes = [node for statement in script.statements for top in statement.piece.nodes for node in ast.walk(top)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    seeded, is_unseeded = set[str](), any(name_of(c) in GENERATORS and not (c.args or c.keywords) for c in calls)
    for effects in (statement.effects for statement in script.statements):
        seeded |= effects.binds
        is_unseeded |= bool(effects.changes & {"<random>", "<numpy.random>"} - seeded)
    if is_unseeded:
        yield "It draws random numbers with no seed, so another run may give another result."
    if any(name_of(call) == "get_ipython" for call in calls) or not is_plain_python(script.as_one_cell()):
        yield "It has a magic or a top-level await, so it runs in IPython or a notebook, but not as a script."


def hazards(script: Script) -> Iterator[str]:
    """Say what the code does that was harmless in a sandbox, and may not be in the user's notebook."""
    source = script.as_one_cell()
    if databases := written_databases(script):
        yield f"It writes to {', '.join(databases)}. The agent had a copy, but here that is your real database."
    if REMOVING.search(source):
        yield "It removes or moves files. Here, those may be your own."
    if MOVING.search(source):
        yield "It changes the working folder."


def written_databases(script: Script) -> list[str]:
    """List the shared connections that the code uses, if it has a statement that writes."""
    used = {name for statement in script.statements for name in statement.effects.reads}
    names = sorted(share["name"] for share in script.inputs.values() if share["kind"] == "connection")
    return [name for name in names if name in used] if WRITING_SQL.search(script.as_one_cell()) else []


def temporary_files(script: Script) -> list[str]:
    """List the paths that the code names in /tmp, which in a sandbox starts empty."""
    return sorted(set(TEMPORARY.findall(script.as_one_cell())))


def is_plain_python(source: str) -> bool:
    try:
        compile(source, "<code>", "exec")
    except SyntaxError:
        return False
    return True
