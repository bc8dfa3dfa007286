"""Splits the source of a call into top-level statements of plain Python."""

import ast
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from agentnb.sandbox.local.confinement.bubblewrap import WORKSPACE

# The line of the cell in a traceback's first frame. Of chained tracebacks, the last is the one that ended the call.
FAILING_LINE = re.compile(r'^  File "<cell \d+>", line (\d+), in <module>$', re.MULTILINE)
MAGIC_CALLS = ("system", "run_line_magic", "run_cell_magic")
EXITS = ("sys.exit", "exit", "quit", "SystemExit")
BARE_EXIT = re.compile(r"^( +)(?:exit|quit)\(", re.MULTILINE)  # in a notebook these stop the kernel, and raise nothing
DEFINING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
MOVING = re.compile(r"\bchdir\(|run_line_magic\('cd'")
STARTING_FOLDER = "starting_folder"  # the variable that stands for the workspace, in code that leaves it
IDLE_MAGICS = ("matplotlib", "pip", "pinfo", "pinfo2", "who", "whos")


class Piece(NamedTuple):
    """One statement, with the comments before it."""

    text: str
    nodes: list[ast.stmt]  # several only if they share the line on which the call failed
    last_line: int = 0
    is_shell: bool = False
    has_failed: bool = False
    is_rewritten: bool = False


def shell_piece(script: str, from_start: bool = False) -> Piece:
    """Write a shell command as Python. It runs in the working folder, or `from_start` where the code began."""
    script = portable(script)
    is_raw = "\n" in script and '"""' not in script and not re.search(r'["\\]\Z|[\r\0]', script)
    literal = f'r"""{script}"""' if is_raw else repr(script)
    text = f'\nsubprocess.run(["bash", "-c", {literal}]{f", cwd={STARTING_FOLDER}" * from_start});'
    return Piece(text, ast.parse(text).body, is_shell=True, is_rewritten=True)


def pieces_that_ran(source: str, error: str | None) -> list[Piece]:
    """Split a `python` call. If it failed, the last piece is the one that raised, and what followed is left out."""
    pieces = split(source)
    if error is None:
        return with_exit_caught(pieces)
    lines = FAILING_LINE.findall(error)
    before = list(itertools.takewhile(lambda piece: piece.last_line < int(lines[-1]), pieces)) if lines else []
    rest = pieces[len(before) :]
    doubtful = [piece for piece in rest if not lines or piece.last_line == rest[0].last_line]
    nodes = [node for piece in doubtful for node in piece.nodes]
    return [*before, guarded(nodes)] if nodes else before


def with_exit_caught(pieces: list[Piece]) -> list[Piece]:
    """Join the pieces from the first that may exit. That ends a call with no error, and must not end the next."""
    after_mention = itertools.dropwhile(lambda piece: piece.is_shell or not any(map(exits, piece.nodes)), pieces)
    rest = list(itertools.dropwhile(lambda piece: isinstance(piece.nodes[0], DEFINING), after_mention))
    if not rest:
        return pieces
    nodes = [node for piece in rest for node in piece.nodes]
    text = f"\n{catching('SystemExit', nodes)}"
    imports = rewritten("import subprocess") if any(piece.is_shell for piece in rest) else []
    return [*pieces[: -len(rest)], *imports, Piece(text, ast.parse(text).body, is_rewritten=True)]


def exits(statement: ast.stmt) -> bool:
    """Tell whether a statement may exit with no error, as `sys.exit()` does and `sys.exit("no data")` does not."""
    for node in ast.walk(statement):
        match node:
            case ast.Call(_, [ast.Constant(status)]) if status:
                pass
            case ast.Call(callee) | ast.Raise(ast.Name() as callee) if ast.unparse(callee) in EXITS:
                return True
    return False


def catching(exception: str, nodes: list[ast.stmt]) -> str:
    # By way of the tree, since indenting the text would change strings of several lines.
    text = ast.unparse(ast.Try(nodes, [ast.ExceptHandler(ast.Name(exception), None, [ast.Pass()])], [], []))
    return BARE_EXIT.sub(r"\1raise SystemExit(", text)


def guarded(nodes: list[ast.stmt]) -> Piece:
    """Wrap statements that raised, so that they do as much as they did then and the code goes on."""
    source = ast.unparse(ast.Module(nodes, []))
    text = catching("BaseException" if re.search("exit|quit|Interrupt", source, re.IGNORECASE) else "Exception", nodes)
    return Piece(f"\n{text}  # it failed for the agent too, after doing part of its work", nodes, has_failed=True)


def split(source: str) -> list[Piece]:
    """Split a cell. One that is not Python never ran, and has no pieces."""
    try:
        data = TransformerManager().transform_cell(portable(source)).encode()
        nodes = ast.parse(data).body
    except (SyntaxError, ValueError, RuntimeError, MemoryError):
        return []
    lines = data.splitlines(keepends=True)
    starts = [0, *itertools.accumulate(map(len, lines))]
    pieces, start = list[Piece](), 0
    for node, following in itertools.zip_longest(nodes, nodes[1:]):
        line, column = node.end_lineno or 0, node.end_col_offset or 0
        is_last_on_line = not following or following.lineno > line
        end = starts[line - 1] + (len(lines[line - 1].rstrip(b"\r\n")) if is_last_on_line else column)
        plain = without_magic(node)
        own = [Piece(data[start:end].decode(), [node])] if plain is None else plain
        pieces += [piece._replace(last_line=line) for piece in own]
        start = end
    return pieces


def without_magic(node: ast.stmt) -> list[Piece] | None:
    """Give the plain Python that does what one of IPython's escapes does, if it is one and there is any."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), args)) if (
            method in MAGIC_CALLS
        ):
            words = [str(argument.value) for argument in args if isinstance(argument, ast.Constant)]
        case _:
            return None
    match ["!", *words] if method == "system" else words:
        case ["!", command] if not {"{", "$"} & set(command):  # IPython would fill in variables
            return [shell_piece(command)]
        case ["bash" | "sh", "", script]:
            return [shell_piece(script)]
        case ["time", source] | ["time", "", source]:
            return list(rewritten(source))
        case ["writefile", name, content] if re.fullmatch(r"\w[\w./-]*", name):
            return list(rewritten(f"with open({name!r}, 'w', encoding='utf-8') as _:\n    _.write({content!r})"))
        case [name, *_] if name in IDLE_MAGICS:
            return []
    return None


def rewritten(source: str) -> Iterator[Piece]:
    return (piece._replace(text="\n" + piece.text.lstrip("; \n"), is_rewritten=True) for piece in split(source))


def portable(source: str) -> str:
    """Replace the workspace's absolute path, which exists only inside a sandbox."""
    return source.replace(str(WORKSPACE), ".")
