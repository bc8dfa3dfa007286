"""An export, or any other agentnb log, as a bundle."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agentnb.errors import AgentnbError
from agentnb.formats.bundle import Bundle, parts_in
from agentnb.formats.readers.conversation import Malformed
from agentnb.formats.readers.json_files import Refused, reading
from agentnb.sandbox.protocol import Pull
from agentnb.store import archive
from agentnb.store.records import Export
from agentnb.store.store import Store
from agentnb.support.blobs import Blobs


@contextmanager
def opened(path: Path) -> Iterator[tuple[Bundle, Blobs]]:
    """Give the file's contents, as yet unchecked, and its blobs."""
    with ExitStack() as stack:
        try:
            with reading(path):
                store, blobs = stack.enter_context(archive.opened(path))
            bundle = bundle_in(store, blobs)
        except Refused:
            raise
        except archive.NotALog as error:
            raise Refused(path, str(error)) from None
        except (AgentnbError, Malformed, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = (
                re.sub(r"\S*given\.duckdb", "it", str(error)) if isinstance(error, AgentnbError) else f"{error!r:.200}"
            )
            raise Refused(path, f"it is not a sound agentnb log: {cause.rstrip('.')}") from None
        yield bundle, blobs


def bundle_in(store: Store, blobs: Blobs) -> Bundle:
    with store.exclusive():
        session_ids = [session_id for _, session_id in store.sessions.numbered()]
        if not all(isinstance(session_id, str) for session_id in session_ids):
            raise Malformed("a session has no id")
        parts = parts_in(store, session_ids)
        if not (records := store.records.read(Export)):
            return Bundle(parts, list(parts))
        about = records[-1].value
        pulls = [Pull(pull.snapshot, pull.name, [*map(blobs.get, pull.parts)]) for pull in about.pulls]
        return Bundle(parts, [id for id in about.chosen if id in parts], about.recordings, pulls)
