"""Offers a variable."""

import keyword
import unicodedata
from collections.abc import Collection

from agentnb.blobs import CHUNK_SIZE, Blobs, put_chunks
from agentnb.errors import UsageError
from agentnb.redaction import known_keys
from agentnb.sandbox.parcel import Parcel
from agentnb.sharing.attachments import value_attachments
from agentnb.sharing.carried import carried_by, refuse_unnamed
from agentnb.sharing.fingerprints import Walk
from agentnb.sharing.keys import key_in, refuse_key
from agentnb.sharing.offer import Offer
from agentnb.sharing.pickling import pickled
from agentnb.sharing.value_summaries import caption_of, summary_of
from agentnb.sharing.wording import one_line, some


def offer(name: str, value: object, other_names: Collection[str]) -> Offer:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"Cannot share a variable as {name!r}: that is not a Python name.")
    name = unicodedata.normalize("NFKC", name)  # as Python reads it in the model's code
    named = {name, *other_names}
    walk = Walk()
    fingerprint = walk.fingerprint(value)
    if walk.met_namespace:
        raise UsageError(f"Cannot share {name}: it holds globals(), so every variable would go along. Share its parts.")
    refuse_unnamed(name, walk.functions, named)
    carried = carried_by(name, value, walk.functions)
    return Offer(
        kind="variable",
        name=name,
        fingerprint=fingerprint,
        describe=lambda: caption_of(value) + (f"; carries {some(carried, 12)}" if carried else ""),
        pack=lambda blobs: _pack(name, value, named, blobs),
        summarize=lambda: summary_of(value),
        attachments=lambda: value_attachments(value),
    )


def _pack(name: str, value: object, named: Collection[str], blobs: Blobs) -> Parcel:
    try:
        copy = pickled(value)
    except Exception as error:  # an object's own code may raise anything
        raise UsageError(
            f"Cannot share {name}: it cannot be copied to the sandbox ({one_line(error, 200)}). "
            "Share the data that it gives, or let the agent use it through a tool."
        ) from error
    refuse_unnamed(name, copy.functions, named)  # a pickle can reach code that a fingerprint does not
    for view in (copy.stream, *(buffer.raw() for buffer in copy.buffers)):
        chunks = (view[start : start + CHUNK_SIZE].tobytes() for start in range(0, len(view), CHUNK_SIZE))
        refuse_key(name, key_in(chunks, known_keys()))
    return Parcel(put_chunks(blobs, copy.stream), [put_chunks(blobs, buffer.raw()) for buffer in copy.buffers])
