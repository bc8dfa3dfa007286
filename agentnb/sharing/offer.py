"""Something that the user named in a prompt, before any of it is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, cast

from agentnb.messages import Json
from agentnb.sandbox.protocol import Share
from agentnb.sharing.wording import clip
from agentnb.support.blobs import Blobs

if TYPE_CHECKING:
    from agentnb.sandbox.share_manifest import ShareManifest

SUMMARY_LIMIT = 4000


@dataclass(frozen=True)
class Offer:
    """A variable or a path that can be shared.

    Making one takes only the fingerprint, which is all that a replayed cell needs. The rest is done on demand.
    """

    kind: Literal["variable", "path", "connection", "server"]
    name: str
    fingerprint: str | None
    describe: Callable[[], str] = field(repr=False)
    pack: Callable[[Blobs], "ShareManifest"] = field(repr=False)
    summarize: Callable[[], str] = field(repr=False)
    attachments: Callable[[], list[Json]] = field(repr=False)  # image and document blocks, for the model
    fields: Json = field(default_factory=dict)  # what else the log records of a share of its kind

    @property
    def caption(self) -> str:
        """One line for the user: what it is, what goes along and what stays behind."""
        return self.describe()

    def store(self, blobs: Blobs) -> Share:
        """Put a copy in `blobs`. Raises `UsageError` if it cannot be copied, or holds a model provider's key."""
        manifest = self.pack(blobs)
        summary, parcel = clip(self.summarize(), SUMMARY_LIMIT), manifest.store(blobs)
        share = {"kind": self.kind, "name": self.name, "summary": summary, "fingerprint": self.fingerprint}
        return cast(Share, share | {"parcel": parcel} | self.fields)

    def heading(self, has_sandbox: bool) -> str:
        """Tell the model what it is given, and where to find it."""
        if self.kind == "server":
            return f"The user shares the database `{self.name}`. Query it with the SQL tool: no sandbox can reach it."
        copy = (
            "one of that name, open on a copy of its database"
            if self.kind == "connection"
            else "a copy under that name"
        )
        where = f"Your sandbox has {copy}." if has_sandbox else "You have only this summary."
        return f"The user shares the {self.kind} `{self.name}`. {where}"
