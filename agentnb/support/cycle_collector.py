"""Keeps Python's cycle collector out of work that makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 1_000_000  # new objects between collections


@contextmanager
def collector_slowed() -> Iterator[None]:
    """Make collections rare in the block. Reading a long history would set off walks over every loaded library.

    The collector is not switched off, since other threads go on meanwhile, and a forked child stays as it was.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < RARELY:
        yield
        return
    gc.set_threshold(RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def treat_all_as_old() -> None:
    """Move every object to the oldest generation. After making many, two collections would each walk them all."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, at no cost
