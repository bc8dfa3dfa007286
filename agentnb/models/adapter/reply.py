"""Builds a reply from Pydantic AI's response.

What only its maker can read goes in `reasoning` blocks, so it is sent back, or left out, as all thinking is. That
includes the signature on a call or on text, which stands just before it.
"""

import json
from collections.abc import Iterator

from pydantic_ai import messages as pai
from pydantic_core import to_jsonable_python

from agentnb.messages import Json, Usage, text_block
from agentnb.models import prices
from agentnb.models.adapter import providers
from agentnb.models.protocol import Reply
from agentnb.models.tool_input import parse_tool_input

STOP_REASONS: dict[str | None, str] = {"length": "max_tokens", "content_filter": "refusal"}


def is_whole(response: pai.ModelResponse) -> bool:
    """Whether the server said that it had finished. The library calls a Chat stream whole even without that."""
    said_why = "finish_reason" in (response.provider_details or {})
    is_measured = not response.usage.unmeasured_requests
    return response.state == "complete" and response.finish_reason != "error" and (said_why or is_measured)


def spent(model: str, response: pai.ModelResponse) -> tuple[Usage, float | None] | None:
    """Read the usage, with the cost that the provider reports, or else the listed one."""
    counts = response.usage
    if not (counts.input_tokens or counts.output_tokens):
        return None
    read, written = counts.cache_read_tokens, counts.cache_write_tokens
    usage = Usage(counts.input_tokens - read - written, counts.output_tokens, read, written)
    if counts.cost is not None:
        return usage, float(counts.cost)
    provider, _, name = model.partition(":")
    return usage, prices.cost(providers.seller(provider), name, usage)


def reply_of(model: str, response: pai.ModelResponse) -> Reply:
    stop_reason = STOP_REASONS.get(response.finish_reason, "tool_use" if response.tool_calls else "end_turn")
    details = None
    if stop_reason == "refusal":
        why = (response.provider_details or {}).get("refusal") or "Its provider's content filter stopped the reply."
        details = {"type": "refusal", "explanation": why}
    usage, cost = spent(model, response) or (Usage(), None)
    return Reply(list(_blocks(model, response, stop_reason)), stop_reason, usage, cost, details)


def _blocks(model: str, response: pai.ModelResponse, stop_reason: str) -> Iterator[Json]:
    for part in response.parts:
        fields = ("id", "signature", "provider_name", "provider_details")
        own = to_jsonable_python({name: value for name in fields if (value := getattr(part, name, None))})
        if isinstance(part, pai.ThinkingPart):
            yield {"type": "reasoning", "thinking": part.content, "model": model, "part": own}
        elif isinstance(part, pai.TextPart | pai.ToolCallPart):
            if "provider_details" in own:
                yield {"type": "reasoning", "thinking": "", "model": model, "next_part": own}
            if isinstance(part, pai.TextPart):
                yield text_block(part.content)
            else:
                written = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
                arguments = parse_tool_input(model, written, stop_reason)
                yield {"type": "tool_use", "id": part.tool_call_id, "name": part.tool_name, "input": arguments}
