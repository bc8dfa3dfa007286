"""How a shared variable or path waits in the log until a sandbox needs it."""

import json
from dataclasses import asdict, dataclass, field

from agentnb.support.blobs import Blobs


@dataclass(frozen=True)
class ShareManifest:
    """Lists what one share holds. Each list of strings is the chunk digests of one run of bytes."""

    pickle: list[str] = field(default_factory=list)  # a variable, in pickle protocol 5
    buffers: list[list[str]] = field(default_factory=list)  # its out-of-band buffers
    files: dict[str, list[str]] = field(default_factory=dict)  # by path in the workspace
    in_place: dict[str, str] = field(default_factory=dict)  # too large to copy: workspace path -> path on the host
    folder: str = ""  # that the files make up, if a folder was shared

    def store(self, blobs: Blobs) -> str:
        return blobs.put(json.dumps(asdict(self)).encode())

    @classmethod
    def load(cls, blobs: Blobs, digest: str) -> "ShareManifest":
        return cls(**json.loads(blobs.get(digest)))

    def chunks(self) -> set[str]:
        return set(self.pickle).union(*self.buffers, *self.files.values())
