"""An export in the Agent Trajectory Interchange Format: a trajectory in `.json`, or one a line in `.jsonl`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agentnb import events as ev
from agentnb.context.rendering import result_text
from agentnb.errors import UsageError
from agentnb.formats.bundle import Bundle, Carried
from agentnb.messages import THINKING_BLOCKS, Json, Usage, text_block, text_of
from agentnb.state.run_state import total_cost
from agentnb.support.blobs import Blobs

SCHEMA_VERSION = "ATIF-v1.7"


def write(bundle: Bundle, blobs: Blobs, path: Path) -> Carried:
    is_one = path.suffix.lower() == ".json"
    if is_one and len(bundle.chosen) > 1:
        raise UsageError(f"A .json file holds one session, not {len(bundle.chosen)}. Name one, or export to .jsonl.")
    export = Export(bundle)
    trajectories = [Trajectory(export, id, bundle.history(id)).whole() for id in bundle.chosen]
    if not (trajectories := [trajectory for trajectory in trajectories if trajectory["steps"]]):
        raise UsageError("A trajectory needs a step, and there is no run to export.")
    path.write_text("".join(json.dumps(each, indent=2 if is_one else None) + "\n" for each in trajectories), "ascii")
    return Carried(left_out=sorted(export.left_out))


class Export:
    def __init__(self, bundle: Bundle) -> None:
        self.left_out: set[str] = set()
        self.children: dict[str | None, list[list[ev.Event]]] = {}  # each run's events, by the call that it is under
        runs: dict[str | None, list[ev.Event]] = {}
        for event in bundle.events():
            if isinstance(event.body, ev.RunStarted) and event.body.parent_tool_call_id:
                self.children.setdefault(event.body.parent_tool_call_id, []).append(runs.setdefault(event.run_id, []))
            if event.run_id in runs:
                runs[event.run_id].append(event)


class Trajectory:
    """What the format has no field for goes under `extra.agentnb`, from where our reader takes it back."""

    def __init__(self, export: Export, trajectory_id: str, events: list[ev.Event]) -> None:
        self._export, self._id, self._events = export, trajectory_id, events
        self._steps: list[Json] = []
        self._children: list[Json] = []
        self._reply: Json = {}  # the last step of the agent's
        self._last_steps: dict[str | None, Json] = {}  # by run
        self._started: ev.Event | None = None
        self._setup: Json = {}
        self._name = "agentnb"
        self._call_ids: set[str] = set()

    def whole(self) -> Json:
        setups = (event.body.setup for event in self._events if isinstance(event.body, ev.StepStarted))
        self._setup = next(filter(None, setups), {})
        if self._setup.get("system"):
            self._add("system", self._setup["system"], None)
        for event in self._events:
            self._take(event)
        metrics = [step["metrics"] for step in self._steps if step.get("metrics")]
        totals: Json = {
            f"total_{name}": sum(counts.get(name, 0) for counts in metrics) if metrics else None
            for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
        }
        totals["total_cost_usd"] = total_cost(counts.get("cost_usd") for counts in metrics) if metrics else None
        agent = {
            "name": self._name,
            "version": version("agentnb"),
            "model_name": next((step["model_name"] for step in self._steps if "model_name" in step), None),
            "tool_definitions": [definition(tool) for tool in self._setup.get("tools", ()) if "input_schema" in tool],
        }
        head = {"schema_version": SCHEMA_VERSION, "session_id": self._id, "trajectory_id": self._id}
        rest = {"steps": self._steps, "final_metrics": known(totals | {"total_steps": len(self._steps)})}
        return known(head | {"agent": known(agent)} | rest | {"subagent_trajectories": self._children or None})

    def _add(self, source: str, message: Any, event: ev.Event | None, **ours: Any) -> Json:
        step = {"step_id": len(self._steps) + 1, "timestamp": time_of(event), "source": source, "message": message}
        self._steps.append(step := known(step))
        self._last_steps[event.run_id if event else None] = step
        own_part(step).update(known(ours))
        return step

    def _take(self, event: ev.Event) -> None:
        body = event.body
        if isinstance(body, ev.GoingOn) and self._steps:
            for name in ("ending", "text"):  # the run went on
                own_part(self._steps[-1]).pop(name, None)
        if isinstance(body, ev.RunStarted) and not body.continues_run_id:
            self._name = (body.agent or {}).get("name") or self._name
            message = self._parts([*body.preamble, text_block(body.prompt)]) if body.preamble else body.prompt
            self._add("user", message, event, has_preamble=bool(body.preamble) or None)
        elif isinstance(body, ev.StepStarted):
            self._started = event
            if body.sent or (body.setup and body.setup["system"] != self._setup["system"]):
                self._export.left_out.add("changes to the context")
        elif isinstance(body, ev.StepCompleted):
            self._take_reply(event, body)
        elif isinstance(body, ev.StepFailed):
            self._add("system", body.error, event, is_failure=True)
            self._export.left_out.update(["the tokens of discarded replies"] if body.usage else [])
        elif isinstance(body, ev.CallEnd):
            self._take_result(event, body)
        elif isinstance(body, ev.ModelReminded):
            self._add("system", body.text, event, is_reminder=True)
        elif isinstance(body, ev.Stop) and self._steps:
            own_part(self._steps[-1]).update(ending_of(body))
        elif isinstance(body, ev.RunScored) and (step := self._last_steps.get(event.run_id)):
            score = {"name": body.name, "value": body.value, "model": body.model, "reason": body.reason}
            own_part(step).setdefault("scores", []).append(known(score))
        elif isinstance(body, ev.ContextEdited) and body.operation == "compact" and is_whole(body, event.position):
            step = self._add("system", body.text or "", event)
            step["extra"]["context_management"] = {"type": "compaction", "boundary": "replace"}
        elif isinstance(body, ev.ContextEdited):
            self._export.left_out.add("changes to the context")
        elif isinstance(body, ev.Emitted):
            self._export.left_out.add(f"{event.kind} events")

    def _take_reply(self, event: ev.Event, reply: ev.StepCompleted) -> None:
        started = time_of(self._started)
        step = self._reply = self._add(
            "agent", text_of(reply.content), event, started=started, stop_reason=reply.stop_reason
        )
        thoughts = [block.get("thinking") for block in reply.content if block["type"] in THINKING_BLOCKS]
        calls = [
            {"tool_call_id": self._unique(block["id"]), "function_name": block["name"], "arguments": block["input"]}
            for block in reply.content
            if block["type"] == "tool_use"
        ]
        if any(block["type"] not in ("text", "tool_use", *THINKING_BLOCKS) for block in reply.content):
            self._export.left_out.add("the work of providers' own tools")
        about = {
            "model_name": getattr(self._started and self._started.body, "model", None),
            "reasoning_content": "\n\n".join(filter(None, thoughts)) or None,
            "tool_calls": calls or None,
            "metrics": metrics_of(reply) or None,
        }
        step |= known(about)

    def _take_result(self, event: ev.Event, closing: ev.CallEnd) -> None:
        call_id, text = self._reply["tool_calls"][closing.slot]["tool_call_id"], result_text(closing)
        images = [{"type": "image", "source": image} for image in closing.images]
        result: Json = {
            "source_call_id": call_id,
            "content": self._parts([text_block(text), *images]) if images else text,
        }
        outcome = closing.outcome if isinstance(closing, ev.ToolFailed) else None
        own_part(result).update(known({"outcome": outcome, "ended": time_of(event)}))
        for events in self._export.children.get(closing.tool_call_id, ()):
            self._children.append(child := Trajectory(self._export, str(events[0].run_id), events).whole())
            result.setdefault("subagent_trajectory_ref", []).append({"trajectory_id": child["trajectory_id"]})
        results = self._reply.setdefault("observation", {"results": []})["results"]
        results[:] = [*(other for other in results if other["source_call_id"] != call_id), result]  # a call made again

    def _unique(self, call_id: str) -> str:
        call_id = f"call_{len(self._call_ids)}_{call_id}" if not call_id or call_id in self._call_ids else call_id
        self._call_ids.add(call_id)
        return call_id

    def _parts(self, blocks: list[Json]) -> list[Json]:
        """Make content of blocks. An image's path is a data URL, so that the file stands alone."""
        parts = []
        for block in blocks:
            if block["type"] == "text":
                parts.append(text_block(block["text"]))
            elif block["type"] == "image" and "data" in (source := block["source"]):
                path = f"data:{source['media_type']};base64,{source['data']}"
                parts.append({"type": "image", "source": {"media_type": source["media_type"], "path": path}})
            else:
                self._export.left_out.add("attached documents")
        return parts


def known(members: Json) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def own_part(holder: Json) -> Json:
    part: Json = holder.setdefault("extra", {}).setdefault("agentnb", {})
    return part


def time_of(event: ev.Event | None) -> str | None:
    return event.created_at.isoformat() if event and event.created_at else None


def is_whole(edit: ev.ContextEdited, position: int) -> bool:
    return [list(span) for span in edit.ranges] == [[0, position]]


def definition(tool: Json) -> Json:
    function = {"name": tool["name"], "description": tool.get("description"), "parameters": tool["input_schema"]}
    return {"type": "function", "function": known(function)}


def ending_of(stop: ev.Stop) -> Json:
    if isinstance(stop, ev.RunPaused):
        return {"ending": stop.reason}
    return (
        {"ending": "failed", "text": stop.error}
        if isinstance(stop, ev.RunFailed)
        else {"ending": "completed", "text": stop.text}
    )


def metrics_of(reply: ev.StepCompleted) -> Json:
    usage = reply.usage or {}
    written = usage.get("cache_write_tokens")
    return known(
        {
            "prompt_tokens": None if usage.get("input_tokens") is None else Usage.of(usage).context_tokens,
            "completion_tokens": usage.get("output_tokens"),
            "cached_tokens": usage.get("cache_read_tokens"),
            "cost_usd": reply.cost,
            "extra": None if written is None else {"cache_creation_input_tokens": written},
        }
    )
