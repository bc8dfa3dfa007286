"""Loads what `pickling.Pickled` wrote."""

import pickle
import struct
from typing import IO, Any

FLOAT = struct.Struct("<d")


class Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], arrays: dict[int, Any]) -> None:
        super().__init__(stream)
        self._arrays = arrays
        self._nans: dict[int, float] = {}

    def persistent_load(self, stand_in: Any) -> Any:
        """Return the array that a number stands for, or the NaN that bytes do.

        Anything else has been rebuilt by now.
        """
        if type(stand_in) is int:
            return self._arrays[stand_in]
        if type(stand_in) is bytes:  # which pickle's memo holds, so one NaN is one object
            return self._nans.setdefault(id(stand_in), *FLOAT.unpack(stand_in))
        return stand_in
