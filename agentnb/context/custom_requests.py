"""Requests whose messages user code chose: how they stay valid, and how the log records them."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context.rendering import Shown, reply_blocks
from agentnb.context.transcript import Transcript
from agentnb.errors import UsageError
from agentnb.messages import THINKING_BLOCKS, Json
from agentnb.support.cycle_collector import collector_slowed


def as_change(messages: Sequence[Json], transcript: Transcript, setup: Json) -> Json:
    """`messages` as so many of the last request's and then the rest.

    Thinking is valid as far as the two requests agree. From there on it is left out.
    """
    plain = [bare for message in messages if (bare := without_thinking(message))["content"]]
    if not plain:
        raise UsageError("A context function or middleware left no message to send.")
    last = transcript.custom_request
    if (
        last is None
        or not transcript.setup
        or any(transcript.setup[part] != setup[part] for part in ("system", "tools"))
    ):
        return {"kept": 0, "added": plain}
    kept = 0
    while kept < min(len(last), len(plain)) and without_thinking(last[kept]) == plain[kept]:
        kept += 1
    added = plain[kept:]
    turn = next((turn for turn in reversed(transcript.turns) if turn.kind == "reply"), None)
    if kept == len(last) and added and turn and isinstance(body := turn.head.event.body, ev.StepCompleted):
        reply = {"role": "assistant", "content": reply_blocks(body.content, Shown(turn, True, True))}
        if without_thinking(reply) == added[0]:
            added[0] = reply
    return {"kept": kept, "added": added}


def without_thinking(message: Json) -> Json:
    if not isinstance(message, dict) or not {"role", "content"} <= message.keys():
        raise UsageError(f"A message is a dict with a role and content, not {message!r:.80}.")
    if isinstance(message["content"], str):
        return {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
    blocks = [block for block in message["content"] if block["type"] not in THINKING_BLOCKS]
    return {"role": message["role"], "content": blocks}


@collector_slowed()
def sent_request(events: Sequence[ev.Event]) -> Json:
    """The request that the last of `events`, a `step_started`, announced."""
    step, transcript = events[-1].body, Transcript.of(events)
    assert isinstance(step, ev.StepStarted) and transcript.setup
    return {
        "model": step.model,
        "settings": transcript.setup["settings"],
        **({"parameters": transcript.setup["parameters"]} if "parameters" in transcript.setup else {}),
        "max_tokens": step.max_tokens,
        "system": transcript.setup["system"],
        "tools": transcript.setup["tools"],
        "messages": transcript.custom_request or transcript.layout().messages(),
    }
