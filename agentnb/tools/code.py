"""The `python` and `bash` tools. The first call that needs a sandbox starts it, in the state of that position."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agentnb.errors import SandboxError, ToolError
from agentnb.events import Event, ToolCompleted, ToolFailed, is_prompt
from agentnb.messages import Json
from agentnb.sandbox.protocol import Box, GrantedBox, IncrementalBox, Language, Sandbox
from agentnb.state.progress import Progress
from agentnb.store.erasure import why_missing
from agentnb.store.store import Store
from agentnb.tools.box_pool import BoxPool, Running
from agentnb.tools.protocol import RecordUse, ToolCall, ToolResult

if TYPE_CHECKING:
    from agentnb.sandbox.grants import Grant

EVERYTHING = "all earlier variables and files"
PARAMETERS: dict[Language, str] = {"python": "code", "bash": "command"}
DESCRIPTIONS: dict[Language, str] = {
    "python": (
        "Run Python in your sandbox, like a notebook cell: variables and files persist from call to call, and you see"
        " what it prints, its last expression and its matplotlib figures. The user sees figures, tables, and Plotly"
        " and Altair charts: the last that you show and those whose titles your answer quotes, with the rest folded."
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

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        source = input.get(PARAMETERS[self.name])
        if not isinstance(source, str):
            raise ToolError(f"Wrong arguments for {self.name}: `{PARAMETERS[self.name]}` must be a string.")
        store, progress = call._harness.store, call._harness.progress
        running = open_box(store, self.sandbox, progress, self._take(call))
        box, missing = running.box, running.missing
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
                if snapshot.blobs is not None:
                    state["blobs"] = store.blobs.put(json.dumps(sorted(snapshot.blobs)).encode())
                if newly := {name: why for name, why in snapshot.lost.items() if name not in progress.lost}:
                    notices.append(f"[These will be gone if the sandbox restarts: {named(newly)}.]")
                is_held = bool(snapshot.lost or snapshot.unchecked)
                BoxPool.get().park(
                    call.session_id, Running(box, store, self.sandbox, snapshot.digest, {}, call.id, is_held)
                )
        except BaseException:
            box.close()
            raise
        state |= {"notice": "\n".join(notices)} if notices else {}
        return ToolResult(done.output, error, done.images, done.tables, state, done.charts)

    def _take(self, call: ToolCall) -> Running | None:
        """The running box that the call goes on with, if there is one. The session is left with no other."""
        store, parked = call._harness.store, BoxPool.get().parked_for(call.session_id)
        if not parked or not parked.last_call_id:
            BoxPool.get().inherit(call.session_id, store, last_snapshot_call(call.events))
        running = BoxPool.get().take(call.session_id, store, self.sandbox, call._harness.progress.snapshot)
        BoxPool.get().stop(call.session_id)
        return running

    def _online(self, box: Box, call: ToolCall) -> AbstractContextManager[dict[str, str]]:
        if grants_of(self.sandbox) and isinstance(box, GrantedBox):
            return box.online(call.session_id, lambda use: self.record(call, use))
        return nullcontext({})


def grants_of(sandbox: Sandbox | None) -> tuple["Grant", ...]:
    return getattr(sandbox, "grants", ())


def named(reasons: dict[str, str]) -> str:
    return ", ".join(f"{name} ({why})" for name, why in reasons.items())


def snapshot_call(event: Event) -> str | None:
    """The id of the call that this event ends, if that left a snapshot."""
    if isinstance(body := event.body, ToolCompleted | ToolFailed) and body.sandbox and body.sandbox.get("snapshot"):
        return body.tool_call_id
    return None


def last_snapshot_call(events: Sequence[Event]) -> str | None:
    """The id of the call that left the sandbox in its present state."""
    return next(filter(None, map(snapshot_call, reversed(events))), None)


def sandbox_progress(events: Sequence[Event]) -> Progress:
    """Fold enough of a history for its `snapshot`, `lost` and `shares`: from the run that took the last snapshot."""
    taken = next((at for at in reversed(range(len(events))) if snapshot_call(events[at])), 0)
    asked = next((at for at in reversed(range(taken)) if is_prompt(events[at])), 0)
    return Progress.of(events[asked:])


def open_box(store: Store, sandbox: Sandbox, progress: Progress, parked: Running | None) -> Running:
    """A box in the session's state, which has taken what was shared since its snapshot."""
    running = parked or restore(store, sandbox, progress)
    box, missing = running.box, running.missing
    try:
        if running.was_idle and isinstance(box, IncrementalBox):
            box.check_stored(store.blobs.has)
        for share in progress.shares:
            if not store.blobs.has(share["parcel"]):
                missing[share["name"]] = why_missing(store, share["parcel"])
                continue
            try:
                missing |= box.receive([share]) or {}
            except SandboxError as error:
                missing[share["name"]] = str(error)
                if not box.alive:  # start again without it, or it would end every later call too
                    others = replace(progress, shares=[other for other in progress.shares if other is not share])
                    running = open_box(store, sandbox, others, None)
                    return replace(running, missing=running.missing | {share["name"]: str(error)})
    except BaseException:
        box.close()
        raise
    return running


def restore(store: Store, sandbox: Sandbox, progress: Progress) -> Running:
    if progress.snapshot and not store.blobs.has(progress.snapshot):
        box, missing = sandbox.provision(store.blobs, None), {EVERYTHING: why_missing(store, progress.snapshot)}
    else:
        box = sandbox.provision(store.blobs, progress.snapshot)
        missing = progress.lost | box.unrestored
    return Running(box, store, sandbox, progress.snapshot, missing)


def pull(store: Store, session_id: str, sandbox: Sandbox, progress: Progress, name: str) -> Any:
    # A box that takes shares holds more than its snapshot, and would mislead the next call. So it is not the session's.
    is_reusable = not progress.shares
    parked = BoxPool.get().take(session_id, store, sandbox, progress.snapshot) if is_reusable else None
    running = open_box(store, sandbox, progress, parked)
    try:
        return running.box.pull(name)
    except SandboxError as error:
        if why := running.missing.get(name) or running.missing.get(EVERYTHING):
            raise SandboxError(f"{name} is not in the restored sandbox: {why}.") from error
        raise
    finally:
        if is_reusable and running.box.alive:
            BoxPool.get().park(session_id, running)
        else:
            running.box.close()
