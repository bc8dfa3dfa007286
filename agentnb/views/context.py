"""What a request holds, for people to read."""

from collections.abc import Sequence

from agentnb.context.plain_text import text_of_block
from agentnb.context.preview import Preview, Row
from agentnb.messages import Json
from agentnb.support.words import plural
from agentnb.views.formatting import cost_of_edits
from agentnb.views.lines import Part

MOST_MESSAGES = 20


def holds(preview: Preview) -> str:
    sent = sum(row.state == "sent" for row in preview.rows)
    return f"The next request holds {sent} of {plural(len(preview.rows), 'item')}, about {preview.tokens:,} tokens."


def plain_context(preview: Preview, rows: Sequence[Row]) -> str:
    def plain(row: Row) -> str:
        marks = (" (pinned)" if row.pinned else "") + (" (edited)" if row.edited else "")
        return f"{row.position:>5} {row.state:<10} {row.tokens:>7} {row.label}{marks}: {row.excerpt}"

    hidden = len(preview.rows) - len(rows)
    others = f"    … {plural(hidden, 'more item')}" if hidden else ""
    return "\n".join(filter(None, [others, *map(plain, rows), holds(preview), cost_of_edits(preview)]))


def shares_of_tokens(preview: Preview) -> dict[str, int]:
    """Count a request's tokens by what they are spent on."""
    shares = {"system and tools": preview.setup_tokens, "prompts": 0, "replies": 0, "results": 0, "left out": 0}
    for row in preview.rows:
        kind = {"reply": "replies", "result": "results"}.get(row.kind, "prompts")
        shares[kind if row.state in ("sent", "pointer") else "left out"] += row.tokens
    return shares


def message_parts(messages: Sequence[Json]) -> list[Part]:
    """Make a part of each of the last messages."""
    parts = [
        Part(message["role"], "\n".join(text_of_block(block) or f"[{block['type']}]" for block in message["content"]))
        for message in messages[-MOST_MESSAGES:]
    ]
    earlier = len(messages) - len(parts)
    return [Part("…", plural(earlier, "earlier message"), "plain"), *parts] if earlier else parts
