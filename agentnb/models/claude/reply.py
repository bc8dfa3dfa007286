"""Builds a reply from the Messages API's events, read as plain dicts."""

from collections import defaultdict

from agentnb.messages import Json, Usage
from agentnb.models import prices
from agentnb.models.hosted import Delta
from agentnb.models.protocol import Reply
from agentnb.models.tool_input import parse_tool_input


class ClaudeReader:
    def __init__(self, model: str, seller: str) -> None:
        self.finished = False
        self._model = model
        self._seller = seller
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # by block and field
        self._usage: Json = {}
        self._stop: Json = {}

    def read(self, event: Json) -> Delta | None:
        match event["type"]:
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return "other", ""
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._stop |= event["delta"]
                self._count(event.get("usage"))
            case "message_stop":
                self.finished = True
        return None

    def reply(self) -> Reply:
        stop_reason = self._stop.get("stop_reason") or "end_turn"
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field != "input":
                block[field] = (block.get(field) or "") + text
            elif text:
                block[field] = parse_tool_input(self._model, text, stop_reason)
        usage, cost = self.spent() or (Usage(), None)
        return Reply(list(self._blocks.values()), stop_reason, usage, cost, self._stop.get("stop_details"))

    def spent(self) -> tuple[Usage, float | None] | None:
        if not (counts := self._usage):
            return None
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        usage = Usage(*(counts.get(name, 0) for name in names))
        if (charged := prices.reported(counts)) is not None:
            return usage, charged
        hour_writes = counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens", 0)
        searches = counts.get("server_tool_use", {}).get("web_search_requests", 0)
        return usage, prices.cost(self._seller, self._model, usage, hour_writes=hour_writes, web_searches=searches)

    def _extend(self, index: int, delta: Json) -> Delta | None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                self._pieces[index, "text"].append(delta["text"])
                return "text", delta["text"]
            case "thinking_delta":
                self._pieces[index, "thinking"].append(delta["thinking"])
                return "thinking", delta["thinking"]
            case "input_json_delta":
                self._pieces[index, "input"].append(delta["partial_json"])
                return "other", delta["partial_json"]
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or []), delta["citation"]]
            case "signature_delta" | "compaction_delta":
                block |= {key: value for key, value in delta.items() if key != "type"}
        return None

    def _count(self, usage: Json | None) -> None:
        """Counts are totals so far, and a missing one stays as it was."""
        self._usage |= {key: value for key, value in (usage or {}).items() if value is not None}
