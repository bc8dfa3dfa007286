"""Offers variables."""

import functools
import keyword
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from agentnb.errors import UsageError
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing.attachments import value_attachments
from agentnb.sharing.connections import offer_connection
from agentnb.sharing.fingerprints import Walk
from agentnb.sharing.inventory import Inventory, refuse_unnamed
from agentnb.sharing.keys import key_in, refuse_key
from agentnb.sharing.labels import LabelsInUse
from agentnb.sharing.offer import Offer
from agentnb.sharing.packing import packed
from agentnb.sharing.pickling import Environment
from agentnb.sharing.transcripts import as_transcript, transcript_of
from agentnb.sharing.value_summaries import caption_of, details_of
from agentnb.sharing.wording import clip, one_line, some
from agentnb.support.blobs import CHUNK_SIZE, Blobs, put_chunks
from agentnb.support.redaction import known_keys
from agentnb.support.words import plural

MOST_LISTED = 1000


def offers(values: Mapping[str, object], other_names: Collection[str]) -> list[Offer]:
    for name in values:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"Cannot share a variable as {name!r}: that is not a Python name.")
    # As Python reads the names in the model's code.
    named = {unicodedata.normalize("NFKC", name): value for name, value in values.items()}
    texts = {name: text for name, value in named.items() if (text := transcript_of(value)) is not None}
    connections = {name: offer for name, value in named.items() if (offer := offer_connection(name, value))}
    group = Group({name: value for name, value in (named | texts).items() if name not in connections}, other_names)
    made = (connections.get(name) or group.offer(name) for name in named)
    return [as_transcript(offer, texts[offer.name]) if offer.name in texts else offer for offer in made]


class Group:
    """The variables of one prompt. All but their fingerprints is worked out on demand, since a replay needs no more."""

    def __init__(self, values: dict[str, object], other_names: Collection[str]) -> None:
        self.values = values
        self._named = {*values, *other_names}
        self._inventories: dict[str, Inventory] = {}
        self._unused: dict[str, list[str]] = {}

    def offer(self, name: str) -> Offer:
        return Offer(
            kind="variable",
            name=name,
            fingerprint=self._fingerprint(name),
            describe=lambda: self._caption(name),
            pack=lambda blobs: self._pack(name, blobs),
            summarize=lambda: self._summary(name),
            attachments=lambda: value_attachments(self.values[name]),
        )

    def _fingerprint(self, name: str) -> str | None:
        value = self.values[name]
        if isinstance(value, Environment):
            raise UsageError(
                f"Cannot share {name}: it is the whole environment, where a model provider's key and other secrets "
                "are kept. Share the values that the agent needs."
            )
        found = (walk := _SharedWalk()).fingerprint(value)
        if found is None:  # perhaps only because of something that stays behind, such as a module's connection
            with suppress(UsageError):  # that it cannot be copied is reported if it comes to that
                found = (walk := _SharedWalk(self._inventory(name).members_read)).fingerprint(value)
        if walk.met_namespace:
            raise UsageError(
                f"Cannot share {name}: it holds globals(), so every variable would go along. Share its parts."
            )
        refuse_unnamed(name, walk.functions, self._named)
        return found

    def _inventory(self, name: str) -> Inventory:
        if name not in self._inventories:
            modules = [value.__name__ for value in self.values.values() if isinstance(value, ModuleType)]
            with _copying(name):
                self._inventories[name] = Inventory(self.values[name], modules)
        return self._inventories[name]

    @functools.cached_property
    def _in_use(self) -> LabelsInUse:
        columns = (parts for name in self.values for parts in self._inventory(name).labels.values())
        return LabelsInUse(labels for parts in columns for labels in parts)

    def _left_behind(self, name: str) -> list[str]:
        if name not in self._unused:
            self._unused[name] = self._find_left_behind(name)
        return self._unused[name]

    def _find_left_behind(self, name: str) -> list[str]:
        inventory = self._inventory(name)
        counts = {place: self._in_use.count_left_behind(parts) for place, parts in inventory.labels.items()}
        labels = [f"{plural(count, 'unused label')} of {place}" for place, count in counts.items() if count]
        return ["os.environ", *labels] if inventory.reads_environment else labels

    def _caption(self, name: str) -> str:
        inventory = self._inventory(name)
        carried = sorted(inventory.names.keys() - {name}, key=lambda key: (inventory.names[key], key))  # data first
        for place, parts in inventory.labels.items():
            if any(labels.is_ordered and not labels.used.all() for labels in parts):
                carried.append(f"all {max(len(labels.values) for labels in parts):,} ordered labels of {place}")
        lists = {"leaves behind": self._left_behind(name), "carries": carried}
        remarks = [f"{verb} {some(items, MOST_LISTED, 200)}" for verb, items in lists.items() if items]
        return "; ".join([caption_of(self.values[name]), *remarks])

    def _summary(self, name: str) -> str:
        details = details_of(self.values[name], use_repr=not self._left_behind(name))
        return "\n".join([clip(self._caption(name), 1000), *details])

    def _pack(self, name: str, blobs: Blobs) -> ShareManifest:
        inventory, in_use = self._inventory(name), self._in_use
        refuse_unnamed(name, inventory.functions, self._named)  # a pickle can reach code that a fingerprint does not
        with _copying(name):
            views = packed(self.values[name], inventory, in_use)
        for view in views:
            chunks = (view[start : start + CHUNK_SIZE].tobytes() for start in range(0, len(view), CHUNK_SIZE))
            refuse_key(name, key_in(chunks, known_keys()))
        stream, *buffers = (put_chunks(blobs, view) for view in views)
        return ShareManifest(stream, buffers)


class _SharedWalk(Walk):
    """Fingerprints only what goes along: not the environment, nor what `members_read` leaves out."""

    def __init__(self, members_read: Callable[[Any], dict[str, Any] | None] = lambda value: None) -> None:
        super().__init__()
        self._members_read = members_read

    def parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Environment):
            return ("environment",)
        if (members := self._members_read(value)) is not None:
            return "members", dict(sorted(members.items()))
        return super().parts(value)


@contextmanager
def _copying(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # an object's own code may raise anything
        raise UsageError(
            f"Cannot share {name}: it cannot be copied to the sandbox ({one_line(error, 200)}). "
            "Share the data that it gives, or let the agent use it through a tool."
        ) from error
