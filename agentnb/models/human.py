"""A model that is a person: it shows them the request, and they type the reply."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence

from agentnb.errors import ModelError
from agentnb.messages import Json, text_block
from agentnb.models.protocol import OnDelta, Reply, Request
from agentnb.models.wire import blocks_of
from agentnb.redaction import redact

HOW_TO = 'Type your answer, or call a tool: /NAME {"parameter": "value"}, or /NAME TEXT if it takes one parameter.'
NO_INPUT = (
    "HumanModel needs someone to type its turn, and nothing here takes input. Run this in a notebook or a terminal,"
    " or use nb.ScriptedModel."
)

# Agents that work side by side share one keyboard.
_keyboard = threading.Lock()


class HumanModel:
    """Prints all that a model would be sent, and reads its turn with `input()`."""

    name = "human"
    context_window = 1_000_000
    max_tokens = 32_000
    output_limit = 128_000

    def __repr__(self) -> str:
        return "HumanModel()"

    @property
    def settings(self) -> Json:
        return {}

    def check(self, tools: Sequence[Json]) -> None:
        """Any tools will do."""

    def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        with _keyboard:
            print(redact("\n".join(lines_of(request))).encode(errors="replace").decode(), flush=True)
            block = ask({tool["name"]: tool for tool in request.tools if "input_schema" in tool})
        is_call = block["type"] == "tool_use"
        on_delta("other" if is_call else "text", block.get("text", ""))
        return Reply([block], "tool_use" if is_call else "end_turn", cost=0.0)


def ask(tools: dict[str, Json]) -> Json:
    while True:
        try:
            typed = input("Your turn: ").strip()
        except (EOFError, OSError, NotImplementedError):  # the last is a kernel's, when a program drives it
            raise ModelError(NO_INPUT) from None
        try:
            return block_of(typed, tools)
        except ValueError as mistake:
            print(mistake, flush=True)


def block_of(typed: str, tools: dict[str, Json]) -> Json:
    if not typed:
        raise ValueError(HOW_TO)
    if not typed.startswith("/"):
        return text_block(typed)
    name, rest = [*typed[1:].split(maxsplit=1), "", ""][:2]
    if name not in tools:
        raise ValueError(f"There is no tool called {name}. The tools are: {', '.join(tools) or 'none'}.")
    arguments = arguments_of(rest, tools[name]["input_schema"])
    return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": arguments}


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


def lines_of(request: Request) -> Iterator[str]:
    yield from ("── system ──", request.system, "", "── tools ──")
    for tool in request.tools:
        if "input_schema" not in tool:
            yield json.dumps(tool)
        elif not tool.get("defer_loading"):  # a model sees those only once it has searched
            yield from (f"{tool['name']}: {tool['description']}", f"    {json.dumps(tool['input_schema'])}")
    for message in request.messages:
        yield from ("", f"── {message['role']} ──")
        yield from map(shown, blocks_of(message["content"]))
    yield from ("", HOW_TO)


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
