"""SWE-agent's trajectories, in which each step is an action and its observation."""

from collections.abc import Sequence

from agentnb.formats.readers import chat, fields
from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Output, said
from agentnb.formats.readers.conversation import Conversation, Ending, Notes, Reply
from agentnb.formats.readers.fields import count, objects, optional, section
from agentnb.formats.readers.json_files import Record
from agentnb.messages import Json, text_block

NAME = "SWE-agent trajectories"


def recognises(records: Sequence[Record]) -> bool:
    return all(isinstance(r.value, dict) and r.value.keys() >= {"trajectory", "history", "info"} for r in records)


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    return [found for record in records for found in conversation_of(record.value, record.path.stem, notes)]


def conversation_of(run: Json, task: str, notes: Notes) -> list[Conversation]:
    """Read the opening from `history`, and the steps from `trajectory`, which alone has the last observation."""
    builder, history, info = Builder(notes), objects(run, "history"), section(run, "info")
    replies = [message for message in history if message.get("role") == "assistant" and not message.get("is_demo")]
    for message in history[: history.index(replies[0])] if replies else history:
        prompt = said(message.get("content"), None, notes)
        builder.add(Instruction(prompt.text) if message.get("role") == "system" else Fragment(prompt))
    steps, unmatched = objects(run, "trajectory"), dict[str, list[Json]]()
    for message in reversed(replies):
        unmatched.setdefault(fields.as_text(message.get("action")).strip(), []).append(message)
    for number, step in enumerate(steps):
        action, text = fields.as_text(step.get("action")).strip(), optional(step, "response", str) or ""
        message = unmatched[action].pop() if unmatched.get(action) else {}
        calls = chat.reply_in({"tool_calls": message.get("tool_calls")}, None, notes).calls
        if action and not calls:  # it was written in the text
            calls = [fields.call(f"action_{number}", "bash", {"command": action})]
        builder.add(Reply("", None, [text_block(text), *calls]))
        if calls:
            builder.add(Output(None, fields.as_text(step.get("observation")), []))
    if lost := sum(len(messages) for messages in unmatched.values()):
        notes.skipped["reply that is not among the steps"] += lost
    if builder.last_reply:  # only the run's totals are recorded
        stats = section(info, "model_stats")
        counts = [count(stats, "tokens_sent"), count(stats, "tokens_received"), None, None]
        builder.amend(
            usage=fields.spent(None, counts, cache_included=False)[0], cost=fields.amount(stats, "instance_cost")
        )
        notes.lacking.add("token counts by step")
    if builder.is_empty:
        return []
    if status := optional(info, "exit_status", str):
        builder.add(ending_of(status, fields.as_text(info.get("submission"))))
    metadata = {"environment": run.get("environment"), "exit_status": status, "model_stats": info.get("model_stats")}
    opening = [item.key for item in builder.items()[:2]]
    return [builder.conversation(f"swe-agent {task} {opening}", metadata=metadata)]


def ending_of(status: str, submission: str) -> Ending:
    if status.lower().startswith("submitted"):
        return Ending("", None, "completed", submission)
    return Ending("", None, "budget") if status == "exit_cost" else Ending("", None, "failed", status)
