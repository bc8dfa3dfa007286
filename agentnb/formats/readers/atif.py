"""Trajectories in the Agent Trajectory Interchange Format, which Harbor and its viewers use."""

from collections.abc import Sequence
from typing import Any, get_args

from agentnb.events import CallOutcome
from agentnb.formats.readers import fields
from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Observation, Output, said
from agentnb.formats.readers.conversation import (
    Asked,
    Compaction,
    Conversation,
    Ending,
    Failure,
    Malformed,
    Notes,
    Reply,
    Status,
    check_nesting,
)
from agentnb.formats.readers.fields import count, objects, optional, required, section
from agentnb.formats.readers.json_files import Record, lines_in, take_each
from agentnb.messages import Json

NAME = "ATIF trajectories"


def recognises(records: Sequence[Record]) -> bool:
    first = next(iter(lines_in(records)), records[0]).value
    return isinstance(first, dict) and str(first.get("schema_version")).startswith("ATIF")


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    found: list[Conversation] = []
    take_each(lines_in(records), lambda value: found.extend(Trajectory(value, notes, 0).conversations()))
    return found


def ours(holder: Json) -> Json:
    """Return what an export of ours adds, for which the format has no field."""
    return section(section(holder, "extra"), "agentnb")


class Trajectory:
    def __init__(self, trajectory: Any, notes: Notes, depth: int) -> None:
        if not (version := required(trajectory, "schema_version", str)).startswith("ATIF-v1."):
            raise Malformed(f"it is {version!r:.40}, and only version 1 of ATIF is known")
        check_nesting(depth)
        self._trajectory, self._notes, self._depth = trajectory, notes, depth
        self._builder, self._agent = Builder(notes), section(trajectory, "agent")
        embedded = objects(trajectory, "subagent_trajectories")
        self._embedded = {required(child, "trajectory_id", str): child for child in embedded}

    def conversations(self) -> list[Conversation]:
        """Read it, and then any sub-agents that belong to no call."""
        trajectory, builder = self._trajectory, self._builder
        required(trajectory, "steps", list)
        for index, step in enumerate(objects(trajectory, "steps")):
            try:
                self._take(step)
            except Malformed as error:
                raise Malformed(f"steps[{index}]: {error}") from None
        others = [found for child in self._embedded.values() for found in self._child(child)]
        if builder.is_empty:
            return others
        builder.score("score", section(trajectory, "extra").get("reward"))
        metadata = {name: trajectory.get(name) for name in ("session_id", "trajectory_id")}
        metadata["agent"] = {name: self._agent.get(name) for name in ("name", "version", "model_name")}
        family = f"atif {metadata} {[item.key for item in builder.items()[:2]]}"
        tools, trial = fields.definitions(self._agent.get("tool_definitions")), {"agent": self._agent.get("name")}
        return [builder.conversation(family, metadata=metadata, tools=tools, trial=trial), *others]

    def _child(self, trajectory: Json) -> list[Conversation]:
        return Trajectory(trajectory, self._notes, self._depth + 1).conversations()

    def _take(self, step: Json) -> None:
        builder, source, own = self._builder, required(step, "source", str), ours(step)
        time, results = fields.time_of(step.get("timestamp")), objects(section(step, "observation"), "results")
        if source == "agent":
            builder.add(self._reply(step, time))
        elif source not in ("user", "system"):
            raise Malformed(f"the source {source!r:.40} is none of system, user and agent")
        elif source == "user" and own.get("has_preamble"):  # the prompt is the last part
            parts = fields.parts_of(step.get("message"))
            builder.extend([said(parts[:-1], time, self._notes), Fragment(said(parts[-1:], time, self._notes))])
        else:
            prompt = said(step.get("message"), time, self._notes)
            if source == "user":
                builder.add(prompt)
            elif section(section(step, "extra"), "context_management").get("boundary") == "replace":
                texts = [said(result.pop("content", None), time, self._notes).text for result in results]
                builder.add(Compaction("", time, "\n\n".join(filter(None, texts)) or prompt.text))
            elif own.get("is_failure"):
                builder.add(Failure("", time, prompt.text, goes_on=True))
            elif own.get("is_reminder"):
                builder.add(Observation(prompt))
            else:
                builder.add(Instruction(prompt.text, time))
        for result in results:
            self._observe(result, source, time)
        status: Any = own.get("ending")
        if status in get_args(Status):
            builder.add(Ending("", None, status, optional(own, "text", str) or ""))
        for score in objects(own, "scores"):
            reason = optional(score, "reason", str) or ""
            builder.score(required(score, "name", str), score.get("value"), fields.model_in(score, "model"), reason)

    def _reply(self, step: Json, time: float | None) -> Reply:
        thinking, metrics, own = optional(step, "reasoning_content", str), section(step, "metrics"), ours(step)
        content = [fields.thought(thinking)] if thinking else []
        content += fields.reply_blocks(step.get("message"), self._notes)
        for call in objects(step, "tool_calls"):
            name = required(call, "function_name", str)
            content.append(fields.call(optional(call, "tool_call_id", str), name, call.get("arguments")))
        model = fields.model_in(step, "model_name") or fields.model_in(self._agent, "model_name")
        counts = [count(metrics, name) for name in ("prompt_tokens", "completion_tokens", "cached_tokens")]
        counts.append(count(section(metrics, "extra"), "cache_creation_input_tokens"))
        usage, listed = fields.spent(model, counts, cache_included=True)
        cost, asked = fields.amount(metrics, "cost_usd"), Asked(fields.time_of(own.get("started")))
        stop = fields.stop_reason(optional(own, "stop_reason", str))
        return Reply("", time, content, model, stop, usage, listed if cost is None else cost, asked=asked)

    def _observe(self, result: Json, source: str, time: float | None) -> None:
        builder, call_id, own = self._builder, optional(result, "source_call_id", str), ours(result)
        answers = source == "agent" and builder.expects(call_id)
        children: list[Conversation] = []
        for reference in objects(result, "subagent_trajectory_ref"):
            if (child_id := optional(reference, "trajectory_id", str) or "") not in self._embedded:
                self._notes.skipped["sub-agent in another file"] += 1
            elif answers:
                children += self._child(self._embedded.pop(child_id))
        if answers:
            outcome: Any = own["outcome"] if own.get("outcome") in get_args(CallOutcome) else None
            outcome = outcome or ("failed" if section(result, "extra").get("is_error") is True else None)
            text, images = fields.text_and_images(result.get("content"), self._notes)
            builder.answer(Output(call_id, text, images, fields.time_of(own.get("ended")), outcome), children)
        elif result.get("content"):
            builder.add(Observation(said(result["content"], time, self._notes)))
