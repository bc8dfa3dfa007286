"""mini-swe-agent's trajectories: messages whose calls may be written in their text, and then an exit."""

import re
from collections.abc import Sequence

from agentnb.formats.readers import fields, responses
from agentnb.formats.readers.builder import Builder, Fragment, Observation, Output, Piece
from agentnb.formats.readers.conversation import Conversation, Ending, Notes, Prompt, Reply
from agentnb.formats.readers.fields import objects, optional, required, section
from agentnb.formats.readers.json_files import Record
from agentnb.messages import Json, text_of

NAME = "mini-swe-agent trajectories"
COMMAND = re.compile(r"```bash[ \t]*\n(.*?)\n```", re.DOTALL)  # version 1 keeps a command nowhere else


def recognises(records: Sequence[Record]) -> bool:
    return all(isinstance(record.value, dict) and is_trajectory(record.value) for record in records)


def is_trajectory(run: Json) -> bool:
    messages = run.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    has_exit = isinstance(last, dict) and last.get("role") == "exit"
    return has_exit or str(run.get("trajectory_format")).startswith("mini-swe-agent")


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    return [found for record in records for found in conversation_of(record.value, notes)]


def conversation_of(run: Json, notes: Notes) -> list[Conversation]:
    builder, info = Builder(notes), section(run, "info")
    for message in objects(run, "messages"):
        extra = section(message, "extra")
        if message.get("role") == "exit":
            end(builder, extra or info)
            continue
        for piece in responses.pieces(message, notes, time := fields.time_of(extra.get("timestamp"))):
            piece = piece.part if isinstance(piece, Fragment) else piece
            builder.add(reply_of(piece, extra, time) if isinstance(piece, Reply) else in_turn(builder, piece))
    if builder.is_empty:
        return []
    if not isinstance(builder.turns[-1].head, Ending):
        end(builder, info)
    metadata = {name: info.get(name) for name in ("exit_status", "mini_version", "model_stats")}
    opening = [item.key for item in builder.items()[:2]]
    family = f"mini-swe-agent {run.get('instance_id')} {opening}"
    return [builder.conversation(family, metadata=metadata | {"instance_id": run.get("instance_id")})]


def reply_of(reply: Reply, extra: Json, time: float | None) -> Reply:
    """Add the figures that `extra` has, and the calls that the reply wrote as text."""
    if isinstance(response := extra.get("response"), dict):
        model = fields.model_in(response, "model")
        usage, cost = fields.usage_and_cost(response, model)
        reply = reply._replace(model=model, usage=usage, cost=cost)
    if "actions" in extra:
        commands = [required(action, "command", str) for action in objects(extra, "actions")]
    else:  # it runs a command only if there is exactly one
        text = text_of(reply.content)
        commands = COMMAND.findall(text) if text.count("```bash") == 1 else []
    calls = [] if reply.calls else [fields.call(None, "bash", {"command": command}) for command in commands]
    cost = fields.amount(extra, "cost") or reply.cost
    return reply._replace(time=time or reply.time, content=reply.content + calls, cost=cost)


def in_turn(builder: Builder, piece: Piece) -> Piece:
    """Read a user's message that follows a reply as what it is: a command's output, or the harness's complaint."""
    if not isinstance(piece, Prompt) or not builder.last_reply or isinstance(builder.turns[-1].head, Ending):
        return piece
    return Output(None, piece.text, [], piece.time) if builder.open_calls else Observation(piece)


def end(builder: Builder, about: Json) -> None:
    status, submission = optional(about, "exit_status", str), fields.as_text(about.get("submission"))
    if status == "Submitted":
        if builder.open_calls:
            builder.add(Output(None, submission, []))
        builder.add(Ending("", None, "completed", submission))
    elif status:
        builder.add(Ending("", None, "max_steps") if status == "LimitsExceeded" else Ending("", None, "failed", status))
