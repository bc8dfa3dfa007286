"""The JSON members of a zip, within limits."""

import copy
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agentnb.formats.readers.conversation import Malformed
from agentnb.formats.readers.json_files import MAX_FILE_BYTES, parsed, reading, without_keys
from agentnb.support.words import size

ZSTD = 93  # as a zip numbers its methods
MAX_MEMBER_BYTES = 250_000_000
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_RATIO = 300
SMALL_BYTES = 16_000_000  # so much may be unpacked from an archive of any size


def members(path: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    """Read the wanted members, one at a time. Of two with one name, the later counts."""
    try:
        with reading(path), zipfile.ZipFile(path) as archive:
            wanted = {member.filename: member for member in archive.infolist() if is_wanted(member.filename)}
            check_sizes([member.file_size for member in wanted.values()], path.stat().st_size)
            for name, member in wanted.items():
                yield name, parsed(without_keys(unpacked(archive, member)))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
        raise Malformed(f"it is no sound zip of JSON files ({error!s:.100})") from None


def check_sizes(sizes: list[int], packed: int) -> None:
    if packed > MAX_FILE_BYTES:
        raise Malformed(f"it has {size(packed)}, and the limit for one file is {size(MAX_FILE_BYTES)}")
    if (largest := max(sizes, default=0)) > MAX_MEMBER_BYTES:
        raise Malformed(f"a member unpacks to {size(largest)}, and the limit is {size(MAX_MEMBER_BYTES)}")
    if sum(sizes) > (limit := min(max(packed * MAX_RATIO, SMALL_BYTES), MAX_UNPACKED_BYTES)):
        raise Malformed(f"it unpacks to {size(sum(sizes))}, and the limit for an archive of its size is {size(limit)}")


def unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Unpack no more than the member says that it has, and check it."""
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    if member.compress_type != ZSTD:
        raise Malformed("it is compressed with neither deflate nor zstd")
    import pyarrow as pa  # `zipfile` reads zstd only from Python 3.14

    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    with archive.open(stored) as file:
        packed = file.read(MAX_MEMBER_BYTES)
    data: bytes = pa.CompressedInputStream(pa.BufferReader(packed), "zstd").read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"bad CRC-32 for {member.filename!r}")
    return data
