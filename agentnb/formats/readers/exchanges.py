"""Threads single requests into conversations, by the history that each repeats."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from agentnb.formats.readers.builder import Builder, Fragment, Instruction, Output, Piece, joined
from agentnb.formats.readers.conversation import Prompt, Reply
from agentnb.messages import THINKING_BLOCKS, Json, text_block, text_of

P = TypeVar("P")  # a place in a conversation, however its owner names one
Said = Prompt | Reply | Output
TELLING_CHARS = 20


def identity(piece: Said) -> int:
    """Hash what stays the same when a framework sends a piece back: not its thinking, nor how it is laid out."""
    if isinstance(piece, Reply):
        text = " ".join(f"{call['id']} {call['name']}" for call in piece.calls) or "".join(
            text_of(piece.content).split()
        )
    elif isinstance(piece, Output):
        text = f"{piece.call_id} {piece.text} {piece.images}"
    else:
        text = f"{piece.text} {piece.attachments}"
    return xxh3_64_intdigest(f"{type(piece).__name__} {text}".encode(errors="surrogatepass"))


class History:
    """A request's messages. Each piece has a mark, a hash of all up to it, which is the same in every process."""

    def __init__(self, start: "History | None" = None) -> None:
        self.system: list[str] = list(start.system) if start else []
        self.pieces: list[Said] = list(start.pieces) if start else []
        self.identities: list[int] = list(start.identities) if start else []
        self.marks: list[int] = list(start.marks) if start else [0]  # by the number of pieces

    def extend(self, pieces: Iterable[Piece]) -> None:
        for given in pieces:
            piece = given.part if isinstance(given, Fragment) else given
            if isinstance(piece, Instruction) and not self.pieces:
                self.system.append(piece.text)
            elif isinstance(piece, Instruction):
                self._add(Prompt("", None, piece.text, [], is_aside=True))
            elif isinstance(piece, Said):
                self._add(piece)

    def mark_with(self, reply: Reply) -> int:
        return hash((self.marks[-1], identity(reply)))

    def landmark(self, at: int, reply: Reply) -> int:
        """Hash a reply so as to know it in a rewritten history. A short answer, such as "Yes", needs its question."""
        is_telling = reply.calls or len(text_of(reply.content).strip()) >= TELLING_CHARS
        return identity(reply) if is_telling else hash((*self.identities[max(at - 1, 0) : at], identity(reply)))

    def _add(self, piece: Said) -> None:
        if self.pieces and not isinstance(piece, Output) and (whole := joined(self.pieces[-1], piece)):
            piece = whole
            del self.pieces[-1], self.identities[-1], self.marks[-1]
        self.pieces.append(piece)
        self.identities.append(identity(piece))
        self.marks.append(hash((self.marks[-1], self.identities[-1])))


class Place(NamedTuple, Generic[P]):
    at: P
    is_plain: bool = True  # the conversation up to here is just what was sent
    sent: Sequence[int] = ()  # if it is not, the identities of the last request's messages


class Link(NamedTuple, Generic[P]):
    """How a request goes on from what is known."""

    place: Place[P] | None
    new: Sequence[Said]
    sent: Json | None = None  # its messages, if its framework trimmed or rewrote them
    identities: Sequence[int] = ()  # of those messages


class Threads(Generic[P]):
    """Knows where each reply stands. `is_end` says whether nothing has followed a place yet."""

    def __init__(self, is_end: Callable[[P], bool]) -> None:
        self._is_end = is_end
        self._by_history: dict[int, list[Place[P]]] = {}
        self._by_reply: dict[int, list[Place[P]]] = {}
        self._by_id: dict[str, Place[P]] = {}
        self._failed: dict[tuple[int, str | None], list[Place[P]]] = {}

    def link(self, history: History, after: str | None = None) -> Link[P]:
        """Find what a request continues: a failed try, the reply whose id is `after`, or the last known one in it."""
        pieces = history.pieces
        if failed := self._failed.get((history.marks[-1], after)):
            return linked(history, failed.pop(), len(pieces))
        if after:
            return Link(self._by_id.get(after), pieces)
        is_last = True
        for known in range(len(pieces), 0, -1):
            if isinstance(reply := pieces[known - 1], Reply):
                if places := self._by_history.get(history.marks[known]):
                    return linked(history, self._best(places), known)
                if is_last and (places := self._by_reply.get(history.landmark(known - 1, reply))):
                    return linked(history, self._best(places)._replace(is_plain=False), known)
                is_last = False
        return linked(history, None, 0)

    def note(self, history: History, link: Link[P], reply: Reply, at: P, ids: Iterable[str] = ()) -> None:
        place = Place(at, not link.sent, link.identities)
        self.know(history.mark_with(reply), place, ids)
        self._by_reply.setdefault(history.landmark(len(history.pieces), reply), []).append(place)

    def note_failure(self, history: History, link: Link[P], at: P, after: str | None = None) -> None:
        self._failed.setdefault((history.marks[-1], after), []).append(Place(at, not link.sent, link.identities))

    def know(self, mark: int, place: Place[P], ids: Iterable[str] = ()) -> None:
        self._by_history.setdefault(mark, []).append(place)
        self._by_id |= dict.fromkeys(ids, place)

    def _best(self, places: list[Place[P]]) -> Place[P]:
        """Choose among conversations that have gone alike: the latest that has not gone on, so that each does."""
        while len(places) > 1 and not self._is_end(places[-1].at):
            places.pop()
        return places[-1]


def linked(history: History, place: Place[P] | None, known: int) -> Link[P]:
    new = history.pieces[known:]
    has_prefill = bool(new) and isinstance(new[-1], Reply)
    if (not place or place.is_plain) and not has_prefill:
        return Link(place, new)
    return Link(place, new[:-1] if has_prefill else new, *as_sent(history, place.sent if place else ()))


def as_sent(history: History, before: Sequence[int]) -> tuple[Json, list[int]]:
    """Give a request's messages as ranges of the last request's, and those that are new, with their identities."""
    positions = {known: position for position, known in enumerate(before)}
    added: list[Json | list[int]] = []
    identities: list[int] = []
    pairs = zip(history.pieces, history.identities, strict=True)
    for are_outputs, run in groupby(pairs, lambda pair: isinstance(pair[0], Output)):
        for group in [list(run)] if are_outputs else ([pair] for pair in run):
            identities.append(hash(tuple(known for _, known in group)))
            if (position := positions.get(identities[-1])) is None:
                role = "assistant" if isinstance(group[0][0], Reply) else "user"
                added.append({"role": role, "content": [block for piece, _ in group for block in blocks_of(piece)]})
            elif added and isinstance(last := added[-1], list) and last[1] == position:
                last[1] += 1
            else:
                added.append([position, position + 1])
    return {"kept": 0, "added": added}, identities


def blocks_of(piece: Said) -> list[Json]:
    if isinstance(piece, Reply):
        return [block for block in piece.content if block["type"] not in THINKING_BLOCKS]
    if isinstance(piece, Prompt):
        return [*piece.attachments, text_block(piece.text)]
    images = [{"type": "image", "source": {"type": "base64", **image}} for image in piece.images]
    content = [text_block(piece.text), *images] if images else piece.text
    result: Json = {"type": "tool_result", "tool_use_id": piece.call_id or "", "content": content}
    return [result | {"is_error": True} if piece.outcome else result]


def add_new(builder: Builder, pieces: Iterable[Said], time: float | None) -> None:
    """Add what a request brought. A result whose call was trimmed away is kept as an aside."""
    for piece in pieces:
        if isinstance(piece, Output) and not builder.expects(piece.call_id):
            builder.add(Prompt("", time, piece.text, [], is_aside=True))
        else:
            builder.add(piece if piece.time or isinstance(piece, Reply) else piece._replace(time=time))
