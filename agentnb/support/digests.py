"""Short digests of JSON data, and of text as people type it."""

import hashlib
import json
import unicodedata
from typing import Any

from agentnb.support.redaction import redact

# A fingerprint: the digest of each named part. A part that cannot be known at the moment is None.
Parts = dict[str, str | None]


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def normalized(text: str) -> str:
    """Return `text` without what editors differ in: line ends, the last newline, and how accents are composed."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())


def text_digest(text: str) -> str:
    """Digest a text as the log has it, with any key struck."""
    return digest(redact(normalized(text)))
