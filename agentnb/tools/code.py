"""The `python` and `bash` tools. The first call that needs a sandbox starts it, in the state of that position."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agentnb.context.progress import Progress
from agentnb.errors import SandboxError, ToolError
from agentnb.messages import Json
from agentnb.sandbox.protocol import Box, GrantedBox, Language, Sandbox
from agentnb.store.erasure import why_missing
from agentnb.store.store import Store
from agentnb.tools import boxes
from agentnb.tools.protocol import Outcome, RecordUse, ToolCall

if TYPE_CHECKING:
    from agentnb.sandbox.grants import Grant

EVERYTHING = "all earlier variables and files"
PARAMETERS: dict[Language, str] = {"python": "code", "bash": "command"}
DESCRIPTIONS: dict[Language, str] = {
    "python": (
        "Run Python in your sandbox, like a notebook cell: variables and files persist from call to call, and you see"
        " what it prints, its last expression and its matplotlib figures. The user sees the figures and tables too."
    ),
    "bash": "Run a shell command in your sandbox's workspace, which the python tool shares.",
}


@dataclass(frozen=True)
class CodeTool:
    name: Language
    sandbox: Sandbox
    record: RecordUse
    lane = "sandbox"

    @property
    def idempotent(self) -> bool:
        return self.sandbox.isolated

    @property
    def definition(self) -> Json:
        parameter = PARAMETERS[self.name]
        schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
        about = DESCRIPTIONS[self.name]
        if granted := "; ".join(map(str, grants_of(self.sandbox))):
            about += f" Through a proxy that is already set up, the sandbox has these and no other network: {granted}."
        return {"name": self.name, "description": about, "input_schema": schema}

    def needs_approval(self, input: Json) -> bool:
        return False

    def invoke(self, input: Json, call: ToolCall) -> Outcome:
        source = input.get(PARAMETERS[self.name])
        if not isinstance(source, str):
            raise ToolError(f"Wrong arguments for {self.name}: `{PARAMETERS[self.name]}` must be a string.")
        progress = call._harness.progress
        box, missing = open_box(call._harness.store, call.session_id, self.sandbox, progress)
        notices = [f"[The sandbox was restored, but without: {named(missing)}.]"] if missing else []
        state: Json = {"confinement": box.confinement}
        try:
            with self._online(box, call) as uncloned:
                done = box.execute(self.name, source)
            notices += [f"[Not cloned: {named(uncloned)}. The next call tries again.]"] if uncloned else []
            error = done.error
            try:
                if not box.alive:
                    raise SandboxError("The sandbox has stopped.")
                snapshot = box.snapshot()
            except SandboxError as fault:
                box.close()
                error = f"{error or fault}\nVariables and files are back as they were before this call."
            else:
                state |= {"snapshot": snapshot.digest, "lost": snapshot.lost}
                if newly := {name: why for name, why in snapshot.lost.items() if name not in progress.lost}:
                    notices.append(f"[These will be gone if the sandbox restarts: {named(newly)}.]")
                boxes.park(call.session_id, box, self.sandbox, snapshot.digest)
        except BaseException:
            box.close()
            raise
        state |= {"notice": "\n".join(notices)} if notices else {}
        return Outcome(done.output, error, done.images, done.tables, state)

    def _online(self, box: Box, call: ToolCall) -> AbstractContextManager[dict[str, str]]:
        if grants_of(self.sandbox) and isinstance(box, GrantedBox):
            return box.online(call.session_id, lambda use: self.record(call, use))
        return nullcontext({})


def grants_of(sandbox: Sandbox | None) -> tuple["Grant", ...]:
    return getattr(sandbox, "grants", ())


def named(reasons: dict[str, str]) -> str:
    return ", ".join(f"{name} ({why})" for name, why in reasons.items())


def open_box(store: Store, session_id: str, sandbox: Sandbox, progress: Progress) -> tuple[Box, dict[str, str]]:
    """A box in the session's state, and what of that state it lacks."""
    box = boxes.take(session_id, sandbox, progress.snapshot)
    box, missing = (box, {}) if box else restore(store, sandbox, progress)
    try:
        for share in progress.shares:
            if not store.blobs.has(share["parcel"]):
                missing[share["name"]] = why_missing(store, share["parcel"])
                continue
            try:
                box.receive([share])
            except SandboxError as error:
                missing[share["name"]] = str(error)
                if not box.alive:  # start again without it, or it would end every later call too
                    others = replace(progress, shares=[other for other in progress.shares if other is not share])
                    box, missing = open_box(store, session_id, sandbox, others)
                    return box, missing | {share["name"]: str(error)}
    except BaseException:
        box.close()
        raise
    return box, missing


def restore(store: Store, sandbox: Sandbox, progress: Progress) -> tuple[Box, dict[str, str]]:
    if progress.snapshot and not store.blobs.has(progress.snapshot):
        return sandbox.provision(store.blobs, None), {EVERYTHING: why_missing(store, progress.snapshot)}
    box = sandbox.provision(store.blobs, progress.snapshot)
    return box, progress.lost | box.unrestored


def pull(store: Store, session_id: str, sandbox: Sandbox, progress: Progress, name: str) -> Any:
    box, missing = open_box(store, session_id, sandbox, progress)
    try:
        return box.pull(name)
    except SandboxError as error:
        if why := missing.get(name) or missing.get(EVERYTHING):
            raise SandboxError(f"{name} is not in the restored sandbox: {why}.") from error
        raise
    finally:
        # A box that lacks something, or holds more than its snapshot, would mislead the next call.
        if missing or progress.shares or not box.alive:
            box.close()
        else:
            boxes.park(session_id, box, sandbox, progress.snapshot)
