"""The quick ways to encode and read a payload give what the standard library does."""

import json
import random

from agentnb import events as ev
from agentnb.store import payloads

ATOMS = [None, True, 0, -(2**70), 0.1, 1e-7, 1e22, float("nan"), float("inf"), "null", "é😀", "\ud800", "\0\x01\x7f\\"]
ATOMS += ["’", "é", "😀", "\\’ 雪\\", "’\\x41", "\\u2019’"]


def value(chance, depth=0):
    if depth > 2 or chance.random() < 0.6:
        return chance.choice([*ATOMS, "long " * 1000])
    members = [value(chance, depth + 1) for _ in range(chance.randrange(3))]
    return members if chance.random() < 0.5 else {f"k{n}": member for n, member in enumerate(members)}


def test_any_payload_comes_back_as_it_was():
    chance = random.Random(0)
    for _ in range(1500):
        fields = {"text": value(chance), "ms": value(chance)}
        fields |= {name: value(chance) for name in ("output", "from_a_later_version") if chance.random() < 0.3}
        kind = chance.choice(["run_completed", "note"])
        event, contents = ev.Event("ses_1", 0, kind, None, 0.0, 1, *ev.parse_payload(kind, fields)), {}
        row = payloads.row_of(event, contents)[: payloads.PAYLOAD + 1]
        [read] = payloads.events_of([row], contents)
        assert row[-1].isascii() and type(read.body) is type(event.body)
        assert json.dumps(read) == json.dumps(event)
