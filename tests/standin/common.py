"""What the APIs' stand-ins share."""

import hashlib
import json
import re
import uuid

from tests.standin.turns import BrokenRule

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1500
MEDIA_TYPES = {"image", "document", "input_image", "input_file", "image_url", "file"}


def require(condition, message):
    if not condition:
        raise BrokenRule(message)


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def digest(*values):
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=12).hexdigest()


def tokens(value):
    """About four bytes a token, and a flat price for an image or a PDF."""
    if isinstance(value, dict):
        if "inlineData" in value or (isinstance(kind := value.get("type"), str) and kind in MEDIA_TYPES):
            return MEDIA_TOKENS
        return sum(tokens(item) for key, item in value.items() if key not in ("signature", "cache_control"))
    if isinstance(value, list):
        return sum(map(tokens, value))
    return -(-len(str(value).encode(errors="replace")) // BYTES_PER_TOKEN)


def require_unicode(value):
    require(not re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)), "not valid JSON: lone surrogate")


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def pieces(text, turn):
    """A paced turn streams word by word; any other in two deltas."""
    return (turn.pace and re.findall(r"\S+\s*|\s+", text)) or halves(text)


def matching_tools(query, tools):
    """The five deferred tools that match most words of the query, each word read as a regular expression."""

    def score(tool):
        described = f"{tool['name']} {tool.get('description', '')}"
        return sum(bool(re.search(word, described, re.IGNORECASE)) for word in query.split())

    return sorted((tool for tool in tools if tool.get("defer_loading") and score(tool)), key=score, reverse=True)[:5]
