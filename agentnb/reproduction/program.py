"""A session's sandbox calls as one program: the statements that ran, in order, among the inputs that arrived."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from agentnb import events as ev
from agentnb.errors import AgentnbError
from agentnb.messages import Json
from agentnb.reproduction.effects import Effects, Scope
from agentnb.reproduction.statements import MOVING, Piece, pieces_that_ran, shell_piece
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sandbox.stored import Contents, contents_of
from agentnb.state.progress import Progress, place_of
from agentnb.support.blobs import Blobs

WRITING = re.compile(r"\b(to_(?!numpy|list|dict|frame|datetime|numeric)\w+|save\w*|write\w*|dump|open|m\w+dirs?)\(")
REPLACING = re.compile(r"\.(to_\w+|savefig|write_\w+)\((?!.*\b(mode|append)=)")
GLANCE = re.compile(r"(print\(|display\()?\w+\.(head|tail|info|describe|dtypes|columns|shape)(\(\d*\))?\)?")
COMPOUND = (ast.For, ast.While, ast.With, ast.If, ast.Try, ast.Match)


@dataclass(eq=False)
class Call:
    """A `python` or `bash` call that left the sandbox in a new state."""

    opening: ev.Event
    closing: ev.CallEnd
    statements: list["Statement"] = field(default_factory=list)
    files: set[str] | None = None  # that it changed. None if its snapshot does not tell
    is_last_of_run: bool = True


@dataclass(eq=False)
class Statement:
    """A piece of a call's code, or the arrival of a shared variable before that call."""

    call: Call
    effects: Effects
    piece: Piece = Piece("", [])  # noqa: RUF009
    share: Json | None = None

    @property
    def is_glance(self) -> bool:
        """Whether it only looks at the data on the way to an answer, as `df.head()` does."""
        nodes = self.piece.nodes
        return bool(nodes and not self.call.is_last_of_run and GLANCE.fullmatch(ast.unparse(nodes[0])))

    @property
    def is_idle(self) -> bool:
        """Whether it probably did nothing: a command that changed no file, or a statement that failed at once."""
        if self.piece.is_shell:
            return self.call.files == set()
        return self.piece.has_failed and not self.effects.changes


def file_name(path: str) -> str:
    """Give a file a name that no variable has."""
    return f"./{path}"


class Program:
    def __init__(self, blobs: Blobs, events: Iterable[ev.Event]) -> None:
        self.calls: list[Call] = []
        self.statements: list[Statement] = []
        self.shares: dict[tuple[bool, str], Json] = {}  # the latest at each place
        self.scope, self.progress = Scope(), Progress()
        self.contents: Contents | None = None  # of the last snapshot, if that can be read
        self._blobs = blobs
        self._has_moved = False  # Python may have left the workspace, where each `bash` call starts all the same
        self._files: dict[str, object] | None = {}
        self._untouched: dict[str, Json] = {}  # the shares that no statement has changed since they arrived
        self._made: dict[str, str] = {}  # the files that calls have changed, by the word that code would know them by
        opened: dict[str, tuple[ev.Event, list[Json]]] = {}
        from_tools: dict[str, str] = {}
        for event in events:
            body = event.body
            if isinstance(body, ev.ToolStarted):
                opened[body.tool_call_id] = event, list(self.progress.shares)
            elif isinstance(body, ev.ToolCompleted) and body.shares:
                from_tools |= {share["name"] + share["parcel"]: body.name for share in body.shares}
            elif isinstance(body, ev.CallEnd) and (body.sandbox or {}).get("snapshot") and body.tool_call_id in opened:
                opening, shares = opened[body.tool_call_id]
                arrived = [share | {"tool": from_tools.get(share["name"] + share["parcel"])} for share in shares]
                self._add(Call(opening, body), arrived)
            self.progress.apply(event)

    def needed_for(self, names: Collection[str], required: Collection[Statement] = ()) -> list[Statement]:
        """Choose the `required` statements, and those that they and the final values of `names` depend on."""
        wanted, required, chosen = self.scope.with_uses(set(names)).reads, set(required), []
        for statement in reversed(self.statements):
            effects = statement.effects
            if statement in required or not wanted.isdisjoint(effects.binds | effects.changes):
                chosen.append(statement)
                wanted -= effects.binds
                wanted |= effects.reads
        return chosen[::-1]

    def defines(self, name: str) -> bool:
        """Tell whether a share or a statement gives `name` a value."""
        is_shared = any(share["name"] == name for share in self.shares.values())
        return is_shared or any(name in statement.effects.binds for statement in self.statements)

    def changed_files(self, before: dict[str, object], after: dict[str, object]) -> set[str]:
        """Compare two workspaces, but for a connection's file, which changes with each checkpoint whatever its rows."""
        copies = tuple(share["path"].partition("/")[0] + "/" for share in self.shares.values() if "engine" in share)
        return {path for path in before | after if before.get(path) != after.get(path) and not path.startswith(copies)}

    def _add(self, call: Call, shares: Sequence[Json]) -> None:
        if self.calls and self.calls[-1].opening.run_id == call.opening.run_id:
            self.calls[-1].is_last_of_run = False
        self.calls.append(call)
        for share in shares:
            self._add_input(call, share)
        asked = call.opening.payload["input"]
        if call.closing.name == "bash":
            pieces = [shell_piece(str(asked.get("command", "")), self._has_moved)]
        else:
            pieces = pieces_that_ran(str(asked.get("code", "")), getattr(call.closing, "error", None))
            self._has_moved |= any(MOVING.search(piece.text) for piece in pieces)
        self.scope.figure = f"<figure {len(self.calls)}>"
        call.statements = [Statement(call, self._effects_of(piece), piece) for piece in pieces]
        if (
            pieces
            and isinstance(pieces[-1].nodes[0], ast.Expr)
            and not pieces[-1].is_shell
            and not pieces[-1].has_failed
        ):
            call.statements[-1].effects.binds.add("_")
        self._note_files(call)
        for statement in call.statements:
            for name in statement.effects.binds | statement.effects.changes:
                self._untouched.pop(name, None)
        self.statements += call.statements

    def _effects_of(self, piece: Piece) -> Effects:
        effects = Effects() if piece.is_shell else self.scope.take(piece.nodes)
        if piece.has_failed:
            # Most simple statements fail before they change anything.
            calls_own_code = not effects.reads.isdisjoint(self.scope.definitions)
            did_part = len(piece.nodes) > 1 or isinstance(piece.nodes[0], COMPOUND)
            changes = effects.changes | effects.binds if did_part else effects.changes if calls_own_code else set()
            effects = Effects(effects.reads, set(), changes)
        return effects

    def _add_input(self, call: Call, share: Json) -> None:
        name = share["name"]
        self.shares[place_of(share)] = share
        if share["kind"] == "variable":
            # The same value again resets nothing, unless the code has changed it.
            is_news = name not in self._untouched or not is_same_value(self._untouched[name], share)
            self.statements.append(Statement(call, Effects(binds={name} if is_news else set()), share=share))
            self._untouched[name] = share
        if share["kind"] in ("variable", "connection"):
            self.scope.take_input(name, is_stateful=share["kind"] == "connection")
        if self._files is not None and share["kind"] != "variable":
            try:
                manifest = ShareManifest.load(self._blobs, share["parcel"])
            except AgentnbError:
                return
            self._files |= {path: chunks or "" for path, chunks in manifest.files.items()} | manifest.in_place
            folders = {
                folder for path in [*manifest.files, *manifest.in_place] for folder in PurePosixPath(path).parents
            }
            self._files |= {f"{folder}/": "" for folder in folders if folder.name}

    def _note_files(self, call: Call) -> None:
        """Learn from the call's snapshot which files it changed, and judge which statements read and wrote them."""
        try:
            self.contents = contents_of(self._blobs, (call.closing.sandbox or {})["snapshot"])
        except AgentnbError:  # `gc` has freed it, or another kind of sandbox took it
            self.contents = None
        before, self._files = self._files, dict(self.contents.files) if self.contents else None
        if before is not None and self._files is not None:
            call.files = self.changed_files(before, self._files)
        self._made |= {path: PurePosixPath(path).name.removesuffix(".py") for path in call.files or ()}
        for statement in call.statements:
            text = statement.piece.text
            mentioned = (path for path, word in self._made.items() if word in text and has_word(text, word))
            statement.effects.reads.update(map(file_name, mentioned))
        writing = [one for one in call.statements if one.piece.is_shell or WRITING.search(one.piece.text)]
        for name in map(file_name, call.files or ()):
            naming = [statement for statement in writing if name in statement.effects.reads]
            for statement in naming or writing or call.statements:
                if naming and REPLACING.search(statement.piece.text) and not statement.piece.has_failed:
                    statement.effects.reads.discard(name)
                    statement.effects.binds.add(name)
                else:
                    statement.effects.changes.add(name)


def has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def is_same_value(share: Json, other: Json) -> bool:
    return bool(
        share["parcel"] == other["parcel"] or (share["fingerprint"] and share["fingerprint"] == other["fingerprint"])
    )
