"""Why a chart cannot be handed to a browser."""

import re

from agentnb.support.words import shortened

MAPS = "it needs a map, which is loaded from the network"
LINKS = "it has links"
ADDRESSES = "it loads data or images from a URL"
EXPRESSIONS = "it has an expression string (compute the value in the table instead)"
CSS_ADDRESS = re.compile(r"url\s*\(", re.IGNORECASE)


class NotAllowed(ValueError):
    """A chart holds something that could act on the page. The message says what."""


def unlisted(what: object) -> NotAllowed:
    return NotAllowed(f"it uses {shortened(str(what), 60)!r}, which is not on the allow-list")
