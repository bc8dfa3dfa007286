"""Keeps a long run inside the window. A trim changes the cached prefix, so it is rare and frees a lot."""

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.media import MAX_MEDIA_BYTES, MAX_PICTURES
from agentnb.context.rendering import Shown, Size, render, size_of, total
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Turn

TRIM_AT = 0.8
TRIM_TO = 0.4
POINTER_TOKENS = 40


def next_trim(transcript: Transcript, layout: Layout, room: int, overflowed: bool = False) -> ev.ContextEdited | None:
    """Plan a trim: old results give way to pointers. If that is not enough, so do old turns, to one gap.

    The latest prompt and pinned items stay. So does the latest turn, unless it cannot fit.
    """
    layout.messages()
    size = Size(layout.tokens, layout.media_bytes, layout.pictures)
    tokens_per_estimate = transcript.tokens_per_estimate
    is_over = size.media_bytes > MAX_MEDIA_BYTES or size.pictures > MAX_PICTURES
    if size.tokens * tokens_per_estimate / room < TRIM_AT and not (is_over or overflowed):
        return None
    pieces = [piece for piece in layout.pieces if isinstance(piece, Shown)]
    asked = next((piece for piece in reversed(pieces) if piece.turn.kind == "prompt"), None)
    prompt, kept = (asked.turn, size_of_piece(asked, layout)) if asked else (None, Size(0))
    results_before, ranges = 0, list[list[int]]()

    def fullness() -> float:
        """Measure against the tightest limit. For media, that is what the prompt's own leave of it."""
        used, spare = size.minus(kept), Size(0, MAX_MEDIA_BYTES, MAX_PICTURES).minus(kept)
        shares = (used.media_bytes / (spare.media_bytes + 0.5), used.pictures / (spare.pictures + 0.5))
        return max(size.tokens * tokens_per_estimate / room, *shares)

    goal = min(TRIM_TO, fullness() / 2)

    def free(freed: Size) -> bool:
        nonlocal size
        size = size.minus(freed)
        return fullness() <= goal

    def results_of(piece: Shown) -> Size:
        blocks = render(piece, layout.setup)[-1]["content"] if piece.turn.results else []
        pairs = zip(blocks, piece.turn.results, strict=True)
        sizes = [size_of(block) for block, result in pairs if result and result.shown and not result.pinned]
        return total(sizes, tokens=-POINTER_TOKENS * len(sizes))

    # The model is still working with its latest results, so the last tenth of the room is theirs.
    recent, theirs = len(pieces) - 1, Size(0)
    while recent > 0:
        theirs = total([theirs, size_of_piece(pieces[recent - 1], layout)])
        if max(theirs.tokens / room, theirs.media_bytes / MAX_MEDIA_BYTES, theirs.pictures / MAX_PICTURES) >= 0.1:
            break
        recent -= 1
    old = pieces[: max(recent, 0)]
    reached = False
    for piece in old:
        if (freed := results_of(piece)).tokens > 0:
            results_before = piece.turn.end
            if reached := free(freed):
                break
    previous: Turn | None = None
    for piece in [] if reached else old:
        turn = piece.turn
        if turn is prompt or turn.pinned:
            previous = None
            continue
        if previous:
            ranges[-1][1] = turn.end
        else:
            ranges.append([turn.head.opened_at, turn.end])
        previous = turn
        whole, results = size_of_piece(piece, layout), results_of(piece)
        if free(whole.minus(results._replace(tokens=max(results.tokens, 0)))):
            break
    if fullness() > 1 or (overflowed and not ranges and not results_before):
        latest = [piece.turn.end for piece in pieces[len(old) :] if results_of(piece).tokens > 0]
        results_before = max([results_before, *latest])
    if not ranges and not results_before:
        return None
    return ev.ContextEdited("trim", ranges, results_before or None)


def size_of_piece(piece: Shown, layout: Layout) -> Size:
    return size_of({"content": render(piece, layout.setup)})
