"""A model that plays given turns, for teaching and tests."""

import hashlib
import inspect
import json
import linecache
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from agentnb.errors import ModelError, UsageError
from agentnb.messages import Json, copied, once_each, text_block, text_of
from agentnb.models.protocol import OnDelta, Reply, Request
from agentnb.models.wire import blocks_of, encode_stably

Played = str | Json | Sequence[str | Json]
Turn = Played | Callable[[Request], Played]


class ScriptedModel:
    """Plays `turns` in order. A turn is text, a `call`, a list of those, or a function of the request that gives one.

    It keeps no state: it finds its place by following the script through the request's history. So a resumed run, a
    fork and a later prompt each go on from their own past. A prompt starts the script from the top if the script is
    played out, or if the run before it was another script's or model's. A run that needs more turns fails.
    """

    name = "scripted"
    context_window = 1_000_000
    max_tokens = 32_000
    output_limit = 128_000

    def __init__(self, turns: Iterable[Turn]) -> None:
        if isinstance(turns, str | dict) or not isinstance(turns, Iterable):
            raise UsageError('ScriptedModel takes a list of turns, such as ["Hello."].')
        self.turns = list(turns)
        if not self.turns:
            raise UsageError("ScriptedModel needs at least one turn.")
        described = [_described(turn) if callable(turn) else _blocks(turn) for turn in self.turns]
        self.settings: Json = {"script": _digest(described)}
        self._gists = [None if callable(turn) else _gist({"content": _blocks(turn)}) for turn in self.turns]

    def __repr__(self) -> str:
        return f"ScriptedModel(<{len(self.turns)} turns>)"

    @staticmethod
    def call(name: str, /, **input: Any) -> Json:
        """A call of the tool `name`."""
        return {"type": "tool_use", "name": name, "input": input}

    def check(self, tools: Sequence[Json]) -> None:
        """Any tools will do: the script names those that it calls."""

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        turn = self._turn_for(request.messages)
        content = _blocks(turn(request) if callable(turn) else turn)
        for index, block in enumerate(content):
            if block["type"] == "tool_use":
                block.setdefault("id", f"toolu_{_digest([len(request.messages), request.messages[-1:], index])}")
            if block["type"] == "text":
                on_delta("text", block["text"])
            else:
                on_delta("other", "")
        calls = any(block["type"] == "tool_use" for block in content)
        return Reply(content, "tool_use" if calls else "end_turn", cost=0.0)

    def _turn_for(self, messages: list[Json]) -> Turn:
        played, strayed = 0, False
        gists = iter(once_each(_gist, (message for message in messages if message["role"] == "assistant")))
        for message in messages:
            if message["role"] == "assistant":
                gist = next(gists)
                if played < len(self.turns) and self._gists[played] not in (gist, None):
                    if gist in self._gists[played:]:  # the turns between were sliced away
                        played = self._gists.index(gist, played)
                    else:
                        strayed = True
                played += 1
            elif (strayed or played >= len(self.turns)) and _is_prompt(message):
                played, strayed = 0, False
        if played >= len(self.turns):
            raise ModelError(f"The script is spent: the run needs more than its {len(self.turns)} turn(s). Add one.")
        return self.turns[played]


def _gist(message: Json) -> tuple[str, list[Any]]:
    """What a turn said and called, without the ids."""
    blocks = blocks_of(message["content"])
    return text_of(blocks).strip(), [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]


def _is_prompt(message: Json) -> bool:
    return any(block["type"] != "tool_result" for block in blocks_of(message["content"]))


def _blocks(turn: object) -> list[Json]:
    parts = turn if isinstance(turn, list | tuple) else [turn]
    if not all(isinstance(part, str) or (isinstance(part, dict) and "type" in part) for part in parts):
        raise UsageError(f"A scripted turn is text, ScriptedModel.call(...), or a list of those, not {turn!r}.")
    blocks = [text_block(part) if isinstance(part, str) else copied(part) for part in parts]
    try:
        json.dumps(blocks, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"A scripted call's arguments must be JSON data: {error}.") from None
    return blocks


def _described(value: Any) -> object:
    """JSON that tells a function from another, and is the same in every process."""
    if isinstance(value, partial):
        return [
            _described(value.func),
            _constants(value.args),
            list(value.keywords),
            _constants(value.keywords.values()),
        ]
    if isinstance(value, CodeType):
        return _body_text(value) or [value.co_code.hex(), value.co_names, _constants(value.co_consts)]
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return type(value).__qualname__
    function: Any = value
    captured = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet set
            captured.append(cell.cell_contents)
    return [_described(function.__code__), _constants([*(function.__defaults__ or ()), *captured])]


def _body_text(code: CodeType) -> str:
    """Unlike bytecode, this is the same in every version of Python. It is empty if the source is gone."""
    lines = [line.rstrip().encode() for line in linecache.getlines(code.co_filename)]
    spans = [((a, b or 0), (c, d)) for a, c, b, d in code.co_positions() if a and c and d and c <= len(lines)]
    if not spans:
        return ""
    (first, start), (last, end) = min(span[0] for span in spans), max(span[1] for span in spans)
    body = [*lines[first - 1 : last - 1], lines[last - 1][:end]]
    return b"\n".join(body)[start:].decode(errors="replace")


def _constants(values: Iterable[Any]) -> list[object]:
    """Leaves out what can change, such as a list in which a function records its calls."""

    def described(value: Any) -> object:
        if isinstance(value, tuple):
            return _constants(value)
        if isinstance(value, frozenset):
            return sorted(map(repr, _constants(value)))
        if isinstance(value, CodeType):
            return _described(value)
        return repr(value) if isinstance(value, str | bytes | int | float) else None

    return [described(value) for value in values]


def _digest(value: object) -> str:
    return hashlib.sha256(encode_stably(value)).hexdigest()[:24]
