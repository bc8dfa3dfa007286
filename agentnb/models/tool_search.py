"""Ranks tools against a query, for the models that have no search of their own."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from agentnb.messages import Json

MOST_FOUND = 5
K1, B = 1.2, 0.75  # BM25's usual constants
WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")  # also splits snake_case and camelCase


def best_matches(tools: Sequence[Json], query: str, strategy: str) -> list[Json]:
    """Find up to five tools, best first. Raises `re.error` for a pattern that is none."""
    texts = [_text(tool) for tool in tools]
    if strategy == "regex":
        pattern = re.compile(query, re.IGNORECASE | re.MULTILINE)
        scores = [float(2 if pattern.search(text.partition("\n")[0]) else bool(pattern.search(text))) for text in texts]
    else:
        scores = _bm25([Counter(_words(text)) for text in texts], set(_words(query)))
    ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
    return [tool for score, tool in ranked[:MOST_FOUND] if score]


def _text(tool: Json) -> str:
    parameters = tool["input_schema"].get("properties", {})
    about = (schema.get("description", "") for schema in parameters.values() if isinstance(schema, dict))
    return "\n".join([tool["name"], tool.get("description", ""), *parameters, *about])


def _words(text: str) -> list[str]:
    return [word.lower().removesuffix("s") for word in WORD.findall(text)]


def _bm25(documents: list[Counter[str]], query: set[str]) -> list[float]:
    mean = sum(document.total() for document in documents) / max(len(documents), 1) or 1
    scores = [0.0] * len(documents)
    for word in sorted(query):
        holders = [(index, document) for index, document in enumerate(documents) if word in document]
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index, document in holders:
            count = document[word]
            scores[index] += rarity * count * (K1 + 1) / (count + K1 * (1 - B + B * document.total() / mean))
    return scores
