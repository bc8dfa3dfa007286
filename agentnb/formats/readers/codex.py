"""Codex's rollouts: Responses items, among records of the session, its settings and its events."""

from collections.abc import Sequence
from typing import Any

from agentnb.formats.readers import fields, responses
from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Output
from agentnb.formats.readers.conversation import (
    Compaction,
    Conversation,
    Ending,
    Notes,
    Prompt,
    Reply,
    check_branches,
)
from agentnb.formats.readers.fields import count, optional, required, section
from agentnb.formats.readers.json_files import Record, lines_in, take_each
from agentnb.messages import Json

NAME = "Codex rollouts"
COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
# Events that only repeat an item, or say nothing of the conversation.
ECHOES = ("user_message", "agent_message", "agent_reasoning", "task_started", "task_complete", "context_compacted")
NO_SUMMARY = "(Codex compacted the conversation here. Its summary is encrypted.)"


def recognises(records: Sequence[Record]) -> bool:
    values = (record.value for record in lines_in(records))
    return any(
        isinstance(v, dict) and v.get("type") in ("session_meta", "response_item") and "payload" in v for v in values
    )


def read(records: Sequence[Record], notes: Notes) -> list[Conversation]:
    rollout = Rollout(notes)
    take_each(lines_in(records), rollout.take)
    rollout.keep_branch()
    return rollout.branches


class Rollout:
    def __init__(self, notes: Notes) -> None:
        self.notes, self.builder = notes, Builder(notes)
        self.branches: list[Conversation] = []
        self._metadata: Json = {}
        self._model: str | None = None
        self._total: Any = None

    def take(self, line: Any) -> None:
        kind, time = required(line, "type", str), fields.time_of(line.get("timestamp"))
        if kind == "response_item":
            self._item(required(line, "payload", dict), time)
        elif kind == "event_msg":
            self._event(required(line, "payload", dict), time)
        elif kind == "turn_context":
            self._model = fields.model_in(section(line, "payload"), "model") or self._model
        elif kind == "compacted":
            self.builder.add(Compaction("", time, summary_in(section(line, "payload"), self.notes)))
        elif kind == "session_meta" and not self._metadata:
            about = section(line, "payload")
            self._metadata = {name: about[name] for name in ("id", "cwd", "git", "cli_version") if name in about}
            base = about.get("base_instructions") or about.get("instructions")
            self.builder.system.append(fields.as_text(base.get("text") if isinstance(base, dict) else base))
        else:
            self.notes.skip(kind, "record")

    def keep_branch(self) -> None:
        if not self.builder.is_empty:
            # A forked rollout copies its parent's lines, so the family goes by the first of them.
            first, owner = self.builder.turns[0].head, str(self._metadata.get("id"))
            family = f"codex {first.time or owner} {first[2:]}"
            self.branches.append(self.builder.conversation(family, owner=owner, metadata=self._metadata, branches=True))

    def _item(self, item: Json, time: float | None) -> None:
        builder = self.builder
        for piece in responses.pieces(item, self.notes, time):
            if isinstance(piece, Fragment) and isinstance(piece.part, Reply):
                builder.add(Fragment(piece.part._replace(model=self._model)))
            elif isinstance(piece, Instruction) and not builder.last_reply:
                builder.system.append(piece.text)
            elif isinstance(piece, Output) and not builder.expects(piece.call_id):
                self.notes.skipped["result without a call"] += 1
            elif isinstance(piece, Output):
                builder.add(with_outcome(piece))
            elif not (isinstance(piece, Prompt) and piece.text.startswith("<turn_aborted>")):
                # Codex says what the environment is in user messages of its own, ahead of the prompt.
                builder.add(Fragment(piece) if isinstance(piece, Prompt) else piece)

    def _event(self, event: Json, time: float | None) -> None:
        kind = required(event, "type", str)
        if kind == "token_count":
            self._count(section(event, "info"))
        elif kind == "turn_aborted":
            self.builder.add(Ending("", time, "interrupt"))
        elif kind == "error":
            self.builder.add(Ending("", time, "failed", fields.as_text(event.get("message"))))
        elif kind == "thread_rolled_back":
            self._roll_back(count(event, "num_turns") or 0)
        elif kind not in ECHOES:
            self.notes.skip(kind, "event")

    def _count(self, info: Json) -> None:
        """Give the last reply its token counts. The event is repeated, with the same total, as limits change."""
        last, total = section(info, "last_token_usage"), info.get("total_token_usage")
        if not last or (total and total == self._total):
            return
        self._total, turn = total, self.builder.last_reply
        if turn and isinstance(turn.head, Reply) and not turn.head.usage:
            usage, cost = fields.spent(self._model, [count(last, name) for name in COUNTS], cache_included=True)
            self.builder.amend(usage=usage, cost=cost)
        elif any(last.get(name) for name in COUNTS):
            self.notes.skipped["token count without a reply"] += 1

    def _roll_back(self, prompts: int) -> None:
        """Keep what is undone as a branch, and go on from before the last so many prompts."""
        turns = self.builder.turns
        starts = [at for at, turn in enumerate(turns) if isinstance(turn.head, Prompt) and not turn.head.is_aside]
        check_branches(len(self.branches) + 1)
        if prompts and starts:
            self.keep_branch()
            earlier, self.builder = self.builder, Builder(self.notes)
            self.builder.system, self.builder.turns = earlier.system, turns[: starts[max(len(starts) - prompts, 0)]]


def with_outcome(output: Output) -> Output:
    """Read how a call ended. A rollout has no field for that, only the words that Codex gave the model."""
    if output.text.startswith(("exec command rejected by user", "patch rejected by user")):
        return output._replace(outcome="denied")
    is_aborted = output.text == "aborted" or output.text.rpartition("\n")[2].startswith("aborted by user")
    return output._replace(outcome="interrupted") if is_aborted else output


def summary_in(compacted: Json, notes: Notes) -> str:
    """Return what stands for the history: the user's messages that Codex kept, and its summary."""
    kept = [item for item in fields.objects(compacted, "replacement_history") if item.get("role") == "user"]
    texts = [fields.text_and_media(item.get("content"), notes)[0] for item in kept]
    if not (summary := optional(compacted, "message", str)):
        notes.lacking.add("summaries")
    return "\n\n".join(dict.fromkeys([*texts, summary or NO_SUMMARY]))
