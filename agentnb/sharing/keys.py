"""Keeps the model providers' keys out of what is shared."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentnb.errors import UsageError
from agentnb.support.blobs import CHUNK_SIZE

Keys = Mapping[str, str]  # as `redaction.known_keys` gives them
COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def refuse_key(name: str, source: str | None) -> None:
    """Raise if a search has found a key."""
    if source:
        raise UsageError(
            f"Cannot share {name}: it holds a model provider's key ({source}), which must not reach the log or the "
            "sandbox. Share a copy without the key."
        )


def key_in(chunks: Iterable[bytes], keys: Keys) -> str | None:
    """Return where the first key in this run of bytes came from, if there is one."""
    # NumPy's strings are UTF-32. Without its last zeros, a wide key reads the same in either byte order.
    forms = {
        key.encode(encoding, "surrogatepass").rstrip(b"\0"): source
        for key, source in keys.items()
        for encoding in ("utf-8", "utf-16-le", "utf-32-le")
    }
    data, overlap = b"", max(map(len, forms), default=0)
    for chunk in chunks if forms else ():
        data = data[-overlap:] + chunk
        for form, source in forms.items():
            if form in data:
                return source
    return None


def key_in_file(path: Path, keys: Keys, in_place: bool) -> str | None:
    """Search a file's bytes, and what they unpack to. Of the files that are read in place, only text is searched."""
    with path.open("rb") as file:
        start = file.read(1024)
        file.seek(0)
        if in_place:
            return None if b"\0" in start else key_in(_chunks(file), keys)
        return key_in(_chunks(file), keys) or key_in(_unpacked(path, start), keys)


def _unpacked(path: Path, start: bytes) -> Iterator[bytes]:
    with suppress(Exception):  # each reader has errors of its own for a damaged file, which no one else can read either
        if start.startswith(b"PK"):  # workbooks and .npz files too
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    yield from _chunks(archive.open(member))
        elif start.startswith((b"PAR1", b"ARROW1")):
            import pyarrow.ipc
            import pyarrow.parquet

            if start.startswith(b"PAR1"):
                batches = pyarrow.parquet.ParquetFile(path).iter_batches()
            else:
                reader = pyarrow.ipc.open_file(path)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                stream = pyarrow.BufferOutputStream()  # uncompressed, and with its dictionaries
                with pyarrow.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write(batch)
                yield stream.getvalue().to_pybytes()
        for signature, unpack in COMPRESSED.items():
            if start.startswith(signature):
                with unpack(path) as file:
                    yield from _chunks(file)


def _chunks(file: Any) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_SIZE), b"")
