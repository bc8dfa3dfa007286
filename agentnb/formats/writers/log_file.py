"""An export as a log of its own, in one DuckDB file, with the data and the notebooks' cells that go with it."""

from pathlib import Path

from agentnb.formats.blob_transfer import BlobTransfer
from agentnb.formats.bundle import Bundle, Carried
from agentnb.store import archive
from agentnb.store.records import Export
from agentnb.store.sessions import NewSession
from agentnb.support.blobs import Blobs


def write(bundle: Bundle, blobs: Blobs, path: Path) -> Carried:
    with archive.writing(path) as file:
        transfer = BlobTransfer(blobs, file.blobs)
        file.store.sessions.create_many([NewSession(p.session_id, p.name, p.fork_of) for p in bundle.parts.values()])
        if events := [transfer.carry(event) for event in bundle.events()]:
            file.store.append_many(events)
        pulls = list(filter(None, map(transfer.pull, bundle.pulls)))
        data_bytes = file.finish(Export(bundle.chosen, bundle.recordings, pulls))
    cells = sum(len(recording["entries"]) for recording in bundle.recordings)
    return Carried(cells, [*transfer.shared], transfer.snapshots, [*transfer.pulled], data_bytes, [*transfer.left_out])
