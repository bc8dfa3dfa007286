"""The order of sets. It depends on a set's history, which a pickle drops, so each item is put back in its old slot."""

import ctypes
from array import array
from itertools import compress
from typing import Any

WORD = ctypes.sizeof(ctypes.c_ssize_t)
REMOVED = -1  # the hash in a slot whose item was taken out

allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_Malloc", ctypes.pythonapi))
free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_Free", ctypes.pythonapi))


class Header(ctypes.Structure):
    """CPython's `PySetObject`. Its table has two words a slot: the item and its hash."""

    _fields_ = (
        ("object", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")),
        ("small_table", ctypes.c_ssize_t * 16),
        ("weak_references", ctypes.c_void_p),
    )


assert ctypes.sizeof(Header) == set.__basicsize__


def table_of(value: Any) -> tuple[Header, "array[int]", "array[int]"]:
    header = Header.from_address(id(value))
    words = array("q", ctypes.string_at(header.table, (header.mask + 1) * 2 * WORD))
    return header, words[::2], words[1::2]


def order_of(value: Any) -> tuple[bytes, bytes, int]:
    """Return which slots are taken, their hashes, and where `pop` looks next."""
    header, items, hashes = table_of(value)
    return bytes(map(bool, items)), array("q", compress(hashes, items)).tobytes(), header.finger


def reorder_all(orders: list[tuple[Any, bytes, bytes, int]]) -> None:
    for order in orders:
        reorder(*order)


def reorder(value: Any, taken: bytes, old_hashes: bytes, finger: int) -> None:
    """Give a set the table that `order_of` described. One whose items are hashed by address is left as it is."""
    header, items, hashes = table_of(value)
    by_hash: dict[int, list[int]] = {REMOVED: []}
    for item, hashed in reversed([*compress(zip(items, hashes, strict=True), items)]):
        by_hash.setdefault(hashed, []).append(item)
    wanted = array("q", old_hashes)
    by_hash[REMOVED] = [ctypes.c_void_p.in_dll(ctypes.pythonapi, "_PySet_Dummy").value or 0] * wanted.count(REMOVED)
    table = array("q", bytes(len(taken) * 2 * WORD))
    for slot, hashed in zip(compress(range(len(taken)), taken), wanted, strict=True):
        if not by_hash.get(hashed):
            return
        table[2 * slot], table[2 * slot + 1] = by_hash[hashed].pop(), hashed
    if any(by_hash.values()):
        return
    if len(taken) != header.mask + 1:
        small_table = ctypes.addressof(header.small_table)
        if header.table != small_table:
            free(header.table)
        header.table = small_table if len(table) == len(header.small_table) else allocate(len(table) * WORD)
    ctypes.memmove(header.table, table.tobytes(), len(table) * WORD)
    header.mask, header.fill, header.finger = len(taken) - 1, len(wanted), finger
