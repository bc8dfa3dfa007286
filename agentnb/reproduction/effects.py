"""What a statement probably reads and changes, judged from its text.

A guess here can only make the code longer or its search slower, since whatever is chosen is then run and compared.
State that no variable holds goes by a name in angle brackets, such as "<random>".
"""

import ast
import dis
import functools
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType

from agentnb.reproduction.statements import split

CHANGING = re.compile(
    r"append|extend|insert|remove|clear|update|add|discard|sort|reverse|fill|resize|put|shuffle|execute\w*|sql|register"
    r"|fill_diagonal|heap\w+|chdir|setattr"
)
CHANGING_AND_GIVING = re.compile(r"pop\w*|setdefault|(partial_)?fit\w*|send|next|_?_next__")
SAVING = re.compile(r"(to|write)_\w+|save\w*")
SHOWING = {"print", "display", "pprint", "len", "type", "sum", "min", "max", "sorted", "list", "repr", "round"}
# What these return changes whenever it is used.
STATEFUL = {"default_rng", "RandomState", "Random", "Generator", "iter", "open", "connect", "cursor", "StringIO"}
ACCESSOR = re.compile(r"\.(plot|str|dt|cat|style)\.")
DRAWING = {"plot", "hist", "boxplot", "savefig"}
QUERYING = {"query", "eval", "sql", "execute"}
TAKING_NAMES_IN_TEXT = {*QUERYING, "exec", "run_line_magic", "run_cell_magic", "system"}
NOT_CODE = re.compile(r"""#.*|('{3}|"{3})[\s\S]*?(\1|\Z)|(['"])(\\.|(?!\3).)*\3?""")
ALWAYS_BINDING = (ast.Assign, ast.AnnAssign, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.With)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass
class Effects:
    reads: set[str] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)  # so that their earlier values no longer matter
    changes: set[str] = field(default_factory=set)  # in place, or perhaps

    def add(self, other: "Effects") -> None:
        self.reads |= other.reads
        self.changes |= other.changes


class Scope:
    """Follows a program's names from one statement to the next.

    in_queries: any word of a query may name a variable, as in DuckDB, and not only one that has an @.
    """

    def __init__(self, in_queries: bool = True) -> None:
        self._in_queries = in_queries
        self.imports: dict[str, str] = {}  # name -> what it stands for, such as "numpy.random"
        self.definitions: set[str] = set()  # the functions and classes
        self.figure = "<figure>"  # pyplot's current one, which each call has anew
        self._on_use: dict[str, Effects] = {}  # what using a name does besides, such as calling it

    def with_uses(self, names: set[str]) -> Effects:
        """Return the effects of using these names now: functions look up their globals when they are called."""
        effects, waiting = Effects(set(names)), list(names)
        while waiting:
            if more := self._on_use.get(waiting.pop()):
                waiting += more.reads - effects.reads
                effects.add(more)
        return effects

    def take_input(self, name: str, is_stateful: bool) -> None:
        self._forget(name)
        if is_stateful:
            self._on_use[name] = Effects(changes={name})

    def take(self, nodes: Sequence[ast.stmt]) -> Effects:
        """Judge the next statement."""
        read_now, read_later, stored = names_in(nodes)
        first = nodes[0]
        value = first.value if isinstance(first, ast.Assign) else first
        is_definition = isinstance(value, DEFINITIONS)
        acts = self._acts(nodes, read_now | read_later)
        effects = self.with_uses(read_now if is_definition else read_now | read_later | acts.reads)
        made_by = value.func.id if isinstance(value, ast.Call) and isinstance(value.func, ast.Name) else None

        on_use = None
        if is_definition:
            local = {node.arg for node in ast.walk(first) if isinstance(node, ast.arg)}
            on_use = Effects(read_later | acts.reads, changes=acts.changes - local)
        elif self.figure in acts.changes:
            on_use = Effects({self.figure}, changes={self.figure})
        elif isinstance(value, ast.GeneratorExp) or (isinstance(value, ast.Call) and name_of(value) in STATEFUL):
            on_use = Effects(changes=set(stored))
        elif made_by in self.definitions and made_by[0].isupper():  # an instance has its class's methods
            on_use = Effects({made_by})
        if not is_definition:
            effects.add(acts)
            effects.binds |= acts.binds
        is_submodule = isinstance(first, ast.Import) and any("." in a.name and not a.asname for a in first.names)
        is_sure = len(nodes) == 1 and isinstance(first, ALWAYS_BINDING) and not is_submodule
        (effects.binds if is_sure else effects.changes).update(stored)
        for name in stored:
            self._forget(name)
        self._on_use |= dict.fromkeys(stored, on_use) if on_use else {}
        self.definitions |= stored if is_definition else set()
        self.imports |= {name: meaning for name, meaning in imports_in(nodes) if name in stored}
        return effects

    def _forget(self, name: str) -> None:
        self._on_use.pop(name, None)
        self.imports.pop(name, None)
        self.definitions.discard(name)

    def _acts(self, nodes: Sequence[ast.stmt], names: set[str]) -> Effects:
        """Find what the statements change other than by binding a name."""
        every, acts = [node for statement in nodes for node in ast.walk(statement)], Effects()
        discarded = {id(node.value) for node in every if isinstance(node, ast.Expr)}
        for node in every:
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                acts.changes.update(root_of(node))
            elif isinstance(node, ast.Global):
                acts.changes.update(node.names)
            elif isinstance(node, ast.Call):
                acts.changes.update(self._changed_by(node, id(node) in discarded))
                acts.reads.update(names_in_text(node, self._in_queries))
                self._note_random(node, acts)
        is_drawing = any(self.imports.get(name, "").startswith(("matplotlib.pyplot", "seaborn")) for name in names)
        if is_drawing or any(isinstance(node, ast.Attribute) and node.attr in DRAWING for node in every):
            is_style = re.search(r"rcParams|style\.use|set_theme|set_style", ast.unparse(nodes[0]))
            acts.reads |= {self.figure, "<style>"}
            only_shows = all(name_of(node) in ("savefig", "show") for node in every if isinstance(node, ast.Call))
            acts.changes.update(["<style>"] if is_style else [] if only_shows and discarded else [self.figure])
        return acts

    def _changed_by(self, call: ast.Call, is_discarded: bool) -> Iterator[str]:
        name, keywords = name_of(call), {keyword.arg: keyword.value for keyword in call.keywords}
        receiver = list(root_of(call.func.value)) if isinstance(call.func, ast.Attribute) else []
        is_changing = CHANGING_AND_GIVING.fullmatch(name) or (is_discarded and CHANGING.fullmatch(name))
        is_of_library = bool(receiver) and receiver[0] in self.imports
        is_harmless = (
            name in SHOWING
            or SAVING.fullmatch(name)
            or name in harmless_methods()
            or ACCESSOR.search(ast.unparse(call.func))
        )
        is_unknown = is_discarded and not (is_of_library or is_harmless)
        if is_changing or is_unknown or "inplace" in keywords:
            yield from [] if is_of_library and name == "shuffle" else receiver
            if is_of_library or name == "shuffle" or isinstance(call.func, ast.Name):
                yield from (root for argument in call.args for root in root_of(argument))
        if "out" in keywords:
            yield from root_of(keywords["out"])

    def _note_random(self, call: ast.Call, acts: Effects) -> None:
        head, dot, rest = ast.unparse(call.func).partition(".")
        module, _, name = (self.imports.get(head, "?") + dot + rest).rpartition(".")
        if module not in ("random", "numpy.random"):
            is_seeded = {keyword.arg for keyword in call.keywords} & {"random_state", "seed"}
            module = "numpy.random" if name in ("sample", "rvs", "train_test_split") and not is_seeded else ""
        if module and name == "seed":
            acts.binds.add(f"<{module}>")
        elif module and name not in STATEFUL:
            acts.add(Effects({f"<{module}>"} - acts.binds, changes={f"<{module}>"}))


def names_used(source: str, in_queries: bool = False) -> set[str]:
    """Return every name that a cell reads. Of one that is not Python, every word outside its text and comments."""
    if not (pieces := split(source)):
        return set(re.findall(r"(?<![\w.\"'])\w+", NOT_CODE.sub(" ", source)))
    scope = Scope(in_queries)
    used = set[str]().union(*(scope.take(piece.nodes).reads for piece in pieces))
    return scope.with_uses(used | scope.definitions).reads


def names_needed(source: str) -> set[str]:
    """Return the names that a cell reads before it binds them."""
    scope, needed, bound = Scope(), set[str](), set[str]()
    for effects in (scope.take(piece.nodes) for piece in split(source)):
        needed |= effects.reads - bound
        bound |= effects.binds
    return needed


@functools.cache
def harmless_methods() -> frozenset[str]:
    """List the methods of tables, arrays and text. But for those in `CHANGING`, they leave their object alone."""
    import numpy as np
    import pandas as pd

    kinds = (pd.DataFrame, pd.Series, np.ndarray, str, dict)
    return frozenset(name for kind in kinds for name in dir(kind)) | {"show", "summary", "savefig", "tolist", "glimpse"}


def name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def root_of(node: ast.expr) -> Iterator[str]:
    """Yield `a` for `a.b[c]`, and nothing for what a call returned."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def names_in_text(call: ast.Call, in_queries: bool) -> Iterator[str]:
    """Yield the words that may name variables in `df.query("a > @limit")` or `duckdb.sql("from df")`."""
    is_query = isinstance(call.func, ast.Attribute) and name_of(call) in QUERYING
    for node in (node for argument in call.args for node in ast.walk(argument)):
        if name_of(call) in TAKING_NAMES_IN_TEXT and isinstance(node, ast.Constant) and isinstance(node.value, str):
            needs_at = "@" in node.value or (is_query and not in_queries)
            yield from re.findall(r"(?<=@)\w+" if needs_at else r"\w+", node.value)


def imports_in(nodes: Sequence[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node in (node for statement in nodes for node in ast.walk(statement)):
        if isinstance(node, ast.ImportFrom):
            yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (package, package)


def names_in(nodes: Sequence[ast.stmt]) -> tuple[set[str], set[str], set[str]]:
    """Return the globals that statements read, those that their nested code reads, and those that they store."""
    now, later, stored = set[str](), set[str](), set[str]()
    try:
        code = compile(ast.Module(list(nodes), []), "<statement>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except (SyntaxError, RecursionError):  # such as a `return` outside a function
        return now, later, stored
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "DELETE_NAME") and step.argval not in stored:
            now.add(step.argval)
        if step.opname in ("STORE_NAME", "STORE_GLOBAL", "DELETE_NAME"):
            stored.add(step.argval)
    for nested in code_within(code):
        loads = [step for step in dis.get_instructions(nested) if step.opname in ("LOAD_NAME", "LOAD_GLOBAL")]
        is_class_body = not nested.co_flags & inspect.CO_OPTIMIZED
        (now if is_class_body else later).update(step.argval for step in loads)
    return now, later, stored


def code_within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from code_within(constant)
