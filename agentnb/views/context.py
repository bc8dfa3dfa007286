"""What the next request holds, for people to read."""

from collections import Counter
from typing import NamedTuple

from agentnb.context.preview import Preview, Row
from agentnb.context.sizes import KINDS
from agentnb.context.transcript import Transcript
from agentnb.support.words import plural
from agentnb.views.formatting import cost_of_edits, tokens


class Share(NamedTuple):
    name: str
    kinds: dict[str, int]  # its tokens of each kind

    @property
    def tokens(self) -> int:
        return sum(self.kinds.values())


def holds(preview: Preview) -> str:
    items = plural(preview.items, "item")
    return f"The next request holds {preview.sent_items:,} of {items}, about {preview.tokens:,} tokens."


def caveats(transcript: Transcript) -> list[str]:
    """Say where the next request may differ from its preview."""
    setup = transcript.setup or {}
    said = {
        "No step has recorded a system prompt and tools yet, so they are not counted.": not setup,
        "Its system prompt and tools are those that another program recorded, if any.": setup.get("foreign"),
        "Code chose the last request's messages. If it does so again, it may send others.": transcript.custom_request,
        "The unfinished run is shown no history. A new prompt is shown it again.": transcript.first_turn,
    }
    return [caveat for caveat, applies in said.items() if applies and transcript.turns]


def by_kind(preview: Preview) -> dict[str, int]:
    totals = Counter[str]()
    for use, count in preview.uses.items():
        totals[use.kind] += count
    return {kind: totals[kind] for kind in KINDS if totals[kind]}


def by_tool(preview: Preview) -> list[Share]:
    """Total each tool's definition, calls and results. The largest is first."""
    tools: dict[str, dict[str, int]] = {}
    for use, count in sorted(preview.uses.items(), key=lambda pair: KINDS.index(pair[0].kind)):
        if use.tool:
            tools.setdefault(use.tool, {})[use.kind] = count
    return sorted(map(Share._make, tools.items()), key=lambda share: -share.tokens)


def plain_context(preview: Preview) -> str:
    def plain(row: Row) -> str:
        marks = (" (pinned)" if row.pinned else "") + (" (edited)" if row.edited else "")
        return f"{row.position:>5} {row.state:<10} {row.tokens:>7} {row.label}{marks}: {row.excerpt}"

    hidden = preview.items - len(preview.rows)
    shares = {"By kind": by_kind(preview), "By tool": {tool.name: tool.tokens for tool in by_tool(preview)}}
    lines = [
        f"    … {plural(hidden, 'earlier item')}: see session.preview().rows" if hidden else "",
        *map(plain, preview.rows),
        *(
            f"{title}: {', '.join(f'{name} {tokens(count)}' for name, count in counts.items())}"
            for title, counts in shares.items()
            if counts
        ),
        holds(preview),
        cost_of_edits(preview),
    ]
    return "\n".join(filter(None, lines))
