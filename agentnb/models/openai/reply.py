"""Builds a reply from the Responses API's events. A block keeps what only OpenAI needs under its `openai` key."""

import re
from collections.abc import Iterator

from agentnb.messages import Json, Usage
from agentnb.models import http_errors, prices
from agentnb.models.hosted import Delta
from agentnb.models.protocol import Reply
from agentnb.models.tool_input import parse_tool_input


class OpenAIReader:
    def __init__(self, model: str, search_strategy: str) -> None:
        self.finished = False
        self._model = model
        self._search_strategy = search_strategy
        self._items: list[Json] = []
        self._response: Json = {}

    def read(self, event: Json) -> Delta | None:
        match event["type"]:
            case "response.output_text.delta":
                return "text", event["delta"]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return "thinking", event["delta"]
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                return "thinking", "\n\n"
            case "response.function_call_arguments.delta":
                return "other", event["delta"]
            case "response.output_item.added":
                return "other", ""
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response, self.finished = event["response"], True
            case "response.failed":
                self._response = event["response"]
                raise http_errors.Reported(self._response.get("error"))
            case "error":
                raise http_errors.Reported(event)
        return None

    def reply(self) -> Reply:
        items = self._output()
        stop_reason, stop_details = self._stop(items)
        usage, cost = self.spent() or (Usage(), None)
        return Reply(list(self._blocks(items, stop_reason)), stop_reason, usage, cost, stop_details)

    def spent(self) -> tuple[Usage, float | None] | None:
        if not (counts := self._response.get("usage")):
            return None
        details = counts.get("input_tokens_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        usage = Usage(counts.get("input_tokens", 0) - read - written, counts.get("output_tokens", 0), read, written)
        if (charged := prices.reported(counts)) is not None:
            return usage, charged
        searches = sum(item["type"] == "web_search_call" for item in self._output())
        return usage, prices.cost("openai", self._model, usage, web_searches=searches)

    def _output(self) -> list[Json]:
        # Those that were streamed are the ones to send back. Some servers give them only then, or only at the end.
        return max(self._items, self._response.get("output") or [], key=len)

    def _stop(self, items: list[Json]) -> tuple[str, Json | None]:
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        if refusal or reason == "content_filter":
            return "refusal", {
                "type": "refusal",
                "explanation": refusal or "OpenAI's content filter stopped the reply.",
            }
        if self._response.get("status") == "incomplete":
            return "max_tokens", None
        return "tool_use" if any(item["type"] == "function_call" for item in items) else "end_turn", None

    def _blocks(self, items: list[Json], stop_reason: str) -> Iterator[Json]:
        searches: list[Json] = []
        reasoned = any(item["type"] == "reasoning" for item in items)
        for item in items:
            own = _picked(item, "id", "phase")
            match item["type"]:
                case "message":
                    text = "".join(part["text"] for part in item["content"] if part["type"] == "output_text")
                    yield {"type": "text", "text": text, "openai": own}
                case "reasoning":
                    parts = item.get("summary") or item.get("content") or []
                    own = {"summary": [], **_picked(item, "type", "id", "summary", "content", "encrypted_content")}
                    yield {"type": "reasoning", "thinking": "\n\n".join(part["text"] for part in parts), "openai": own}
                case "function_call":
                    arguments = parse_tool_input(self._model, item["arguments"], stop_reason)
                    call_id = re.sub(r"[^a-zA-Z0-9_-]", "_", item["call_id"])  # all that Claude accepts
                    yield {"type": "tool_use", "id": call_id, "name": item["name"], "input": arguments, "openai": own}
                case "tool_search_call":  # held until its result, since Claude refuses one without the other
                    searches.append(item)
                case "tool_search_output" if searches:
                    yield from self._search(searches.pop(0), item)
                case _:
                    yield {"type": "openai_item", "name": item["type"], "reasoned": reasoned, "openai": item}

    def _search(self, call: Json, output: Json) -> Iterator[Json]:
        arguments, search_id = call["arguments"], "srvtoolu_" + re.sub(r"\W", "_", call["id"])
        words = arguments.get("paths") or arguments.get("queries") or list(map(str, arguments.values()))
        regex = self._search_strategy == "regex"
        yield {
            "type": "server_tool_use",
            "id": search_id,
            "name": f"tool_search_tool_{self._search_strategy}",
            "input": {"pattern": "|".join(words)} if regex else {"query": " ".join(words)},
            "openai": _picked(call, "id", "arguments"),
        }
        references = [{"type": "tool_reference", "tool_name": tool["name"]} for tool in output["tools"]]
        yield {
            "type": "tool_search_tool_result",
            "tool_use_id": search_id,
            "content": {"type": "tool_search_tool_search_result", "tool_references": references},
            "openai": _picked(output, "id"),
        }


def _picked(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}
