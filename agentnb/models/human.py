"""A model that is a person: it shows them the request, and they type the reply."""

import json
import re
import secrets
import threading
from collections.abc import Iterator, Sequence

from agentnb.errors import ModelError
from agentnb.messages import Json, text_block
from agentnb.models.protocol import OnDelta, Reply, Request
from agentnb.models.tool_search import best_matches
from agentnb.models.wire import blocks_of
from agentnb.support.redaction import redact

HOW_TO = 'Type your answer, or call a tool: /NAME {"parameter": "value"}, or /NAME TEXT if it takes one parameter.'
HOW_TO_SEARCH = "More tools can be found with /? and then {}."
QUERIES = {"bm25": ("query", "a few words"), "regex": ("pattern", "a regular expression")}
NO_INPUT = (
    "HumanModel needs someone to type its turn, and nothing here takes input. Run this in a notebook or a terminal,"
    " or use nb.ScriptedModel."
)

# Agents that work side by side share one keyboard.
_keyboard = threading.Lock()


class HumanModel:
    """Prints what a model would be sent, less what it printed for the turn before, and reads a turn with `input()`."""

    name = "human"
    context_window = 1_000_000
    max_tokens = 32_000
    output_limit = 128_000

    def __init__(self) -> None:
        self._printed: list[str] = []

    def __repr__(self) -> str:
        return "HumanModel()"

    @property
    def settings(self) -> Json:
        return {}

    def check(self, tools: Sequence[Json]) -> None:
        """Any tools will do."""

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        with _keyboard:
            sections = list(sections_of(request))
            # Only a request that goes on from the last one is shortened. After a slice or a fork, all is shown.
            known = len(self._printed) if sections[:-1][: len(self._printed)] == self._printed else 0
            say("\n\n".join(["── as before, and then ──", *sections[known:]] if known else sections))
            content = Turn(request).ask()
            self._printed = sections
        is_call = content[-1]["type"] == "tool_use"
        on_delta("other" if is_call else "text", content[-1].get("text", ""))
        return Reply(content, "tool_use" if is_call else "end_turn", cost=0.0)


class Turn:
    """Any number of tool searches, and then an answer or a call."""

    def __init__(self, request: Request) -> None:
        self.tools = {tool["name"]: tool for tool in request.tools if "input_schema" in tool}
        self.strategy = next((tool["strategy"] for tool in request.tools if tool.get("type") == "tool_search"), None)
        self.content: list[Json] = []

    def ask(self) -> list[Json]:
        say(f"\n{HOW_TO}" + (f"\n{HOW_TO_SEARCH.format(QUERIES[self.strategy][1])}" if self.strategy else ""))
        while True:
            try:
                typed = input("Your turn: ").strip()
            except (EOFError, OSError, NotImplementedError):  # the last is a kernel's, when a program drives it
                raise ModelError(NO_INPUT) from None
            try:
                if not (self.strategy and typed.startswith("/?")):
                    return [*self.content, self.block_of(typed)]
                self.search(self.strategy, typed[2:].strip())
            except (ValueError, re.error) as mistake:
                say(str(mistake))

    def block_of(self, typed: str) -> Json:
        if not typed:
            raise ValueError(HOW_TO)
        if not typed.startswith("/"):
            return text_block(typed)
        name, rest = [*typed[1:].split(maxsplit=1), "", ""][:2]
        if name not in self.tools:
            listed = [name for name, tool in self.tools.items() if not tool.get("defer_loading")]
            raise ValueError(f"There is no tool called {name}. The tools are: {', '.join(listed) or 'none'}.")
        arguments = arguments_of(rest, self.tools[name]["input_schema"])
        return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": arguments}

    def search(self, strategy: str, query: str) -> None:
        """Find tools. The search goes into the history as a provider's search does, so that any model can take over."""
        deferred = [tool for tool in self.tools.values() if tool.get("defer_loading")]
        found = [tool["name"] for tool in best_matches(deferred, query, strategy)]
        say("\n".join(described(self.tools[name]) for name in found) or "No tool matches.")
        search_id, asked = f"srvtoolu_{secrets.token_hex(12)}", {QUERIES[strategy][0]: query}
        references = [{"type": "tool_reference", "tool_name": name} for name in found]
        result = {"type": "tool_search_tool_search_result", "tool_references": references}
        self.content += [
            {"type": "server_tool_use", "id": search_id, "name": f"tool_search_tool_{strategy}", "input": asked},
            {"type": "tool_search_tool_result", "tool_use_id": search_id, "content": result},
        ]


def arguments_of(text: str, schema: Json) -> Json:
    if not text or text.startswith("{"):
        try:
            return dict(json.loads(text or "{}"))
        except ValueError as error:
            raise ValueError(f"That is not JSON: {error}.") from None
    wanted = list(schema.get("required") or schema.get("properties", ()))
    if len(wanted) != 1:
        raise ValueError(f"Give its parameters as JSON: {json.dumps(dict.fromkeys(wanted, '…'), ensure_ascii=False)}")
    return {wanted[0]: text}


def say(text: str) -> None:
    print(redact(text).encode(errors="replace").decode(), flush=True)


def sections_of(request: Request) -> Iterator[str]:
    yield f"── system ──\n{request.system}"
    # A model sees a deferred tool only once it has searched.
    yield "\n".join(["── tools ──", *(described(tool) for tool in request.tools if not tool.get("defer_loading"))])
    for message in request.messages:
        yield "\n".join([f"── {message['role']} ──", *map(shown, blocks_of(message["content"]))])


def described(tool: Json) -> str:
    if "input_schema" not in tool:
        return json.dumps(tool)
    return f"{tool['name']}: {tool.get('description', '')}\n    {json.dumps(tool['input_schema'], ensure_ascii=False)}"


def shown(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            return f"[call {block['id']}] /{block['name']} {json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            heading = f"[{'error' if block.get('is_error') else 'result'} of {block['tool_use_id']}]"
            return "\n".join([heading, *map(shown, blocks_of(block["content"]))])
        case "image" | "document":
            return f"[{block['type']}]"
    return json.dumps(block, ensure_ascii=False)
