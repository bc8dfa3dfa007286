"""Pickles a value with only what its inventory lists."""

import io
import pickle
import zlib
from collections.abc import Collection
from types import ModuleType, SimpleNamespace
from typing import Any

from agentnb.sharing.inventory import Inventory
from agentnb.sharing.labels import LabelsInUse
from agentnb.sharing.pickling import Pickler
from agentnb.sharing.trimming import trimmed


def packed(value: object, inventory: Inventory, in_use: LabelsInUse) -> list[memoryview]:
    """Return the pickle, and then its out-of-band buffers."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Packer(stream, protocol=5, buffer_callback=buffers.append)
    pickler.inventory, pickler.in_use = inventory, in_use
    pickler.dump(value)
    return [memoryview(stream.getvalue()), *(buffer.raw() for buffer in buffers)]


class _Packer(Pickler):
    inventory: Inventory
    in_use: LabelsInUse

    def reducer_override(self, value: Any) -> Any:
        if (members := self.inventory.members_read(value)) is None:
            table = trimmed(value, self.in_use)
            return super().reducer_override(value) if table is None else table.__reduce_ex__(5)
        if not isinstance(value, ModuleType):
            return SimpleNamespace, (), members
        guards = _guards(value, members) if id(value) in self.inventory.handed_on else {}
        return ModuleType, (value.__name__,), members | guards  # as state, since modules may import each other


def _guards(module: ModuleType, taken: Collection[str]) -> dict[str, Any]:
    """Make hooks that stop code from computing a name that stayed behind, and silently going on without it."""
    left = sorted(zlib.crc32(name.encode()) for name in vars(module) if name not in taken and not name.startswith("__"))
    title = module.__name__
    advice = f"only the names that the code spells out were shared. The user can share all of it, as @{title}."

    def missing(name: str) -> None:
        if zlib.crc32(name.encode()) in left:
            raise RuntimeError(f"{title}.{name} is not here: {advice}")
        raise AttributeError(f"module {title!r} has no attribute {name!r}")

    def listing() -> None:
        raise RuntimeError(f"{title} cannot be listed: {advice}")

    return {"__getattr__": missing, "__dir__": listing}
