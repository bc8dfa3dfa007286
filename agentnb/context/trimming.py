"""Keeps a long run inside the window. A trim changes the cached prefix, so it is rare and frees a lot."""

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.rendering import Shown, Size, render, size_of
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Turn

TRIM_AT = 0.8
TRIM_TO = 0.4
MAX_MEDIA_BYTES = 20_000_000  # the smallest of the providers' limits on a request
POINTER_TOKENS = 40


def fullness(size: Size, transcript: Transcript, room: int) -> float:
    return max(size.tokens * transcript.tokens_per_estimate / room, size.media_bytes / MAX_MEDIA_BYTES)


def next_trim(transcript: Transcript, layout: Layout, room: int, overflowed: bool = False) -> ev.ContextEdited | None:
    """Old results give way to pointers. If that is not enough, so do old turns, to one gap.

    The latest prompt and pinned items stay. So does the latest turn, unless it cannot fit.
    """
    layout.messages()
    size = Size(layout.tokens, layout.media_bytes)
    load = fullness(size, transcript, room)
    if load < TRIM_AT and not overflowed:
        return None
    goal = min(TRIM_TO, load / 2)
    pieces = [piece for piece in layout.pieces if isinstance(piece, Shown)]
    prompt = next((piece.turn for piece in reversed(pieces) if piece.turn.kind == "prompt"), None)
    results_before, ranges = 0, list[list[int]]()

    def free(freed: Size) -> bool:
        nonlocal size
        size = Size(size.tokens - freed.tokens, size.media_bytes - freed.media_bytes)
        return fullness(size, transcript, room) <= goal

    def results_of(piece: Shown) -> Size:
        blocks = render(piece, layout.setup)[-1]["content"] if piece.turn.results else []
        pairs = zip(blocks, piece.turn.results, strict=True)
        sizes = [size_of(block) for block, result in pairs if result and result.shown and not result.pinned]
        return Size(sum(s.tokens - POINTER_TOKENS for s in sizes), sum(s.media_bytes for s in sizes))

    # The model is still working with its latest results, so the last tenth of the room is theirs.
    recent, kept_tokens = len(pieces) - 1, 0
    while recent > 0 and (kept_tokens := kept_tokens + size_of_piece(pieces[recent - 1], layout).tokens) < room / 10:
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
        if free(Size(whole.tokens - max(results.tokens, 0), whole.media_bytes - results.media_bytes)):
            break
    if fullness(size, transcript, room) > 1 or (overflowed and not ranges and not results_before):
        latest = [piece.turn.end for piece in pieces[len(old) :] if results_of(piece).tokens > 0]
        results_before = max([results_before, *latest])
    if not ranges and not results_before:
        return None
    return ev.ContextEdited("trim", ranges, results_before or None)


def size_of_piece(piece: Shown, layout: Layout) -> Size:
    return size_of({"content": render(piece, layout.setup)})
