import json

import httpx2

from agentnb.messages import Message, text_block
from agentnb.models.protocol import Request

KEY = "dummy-key-of-a-passed-client"
ADD = {"name": "add", "description": "Add two numbers.", "input_schema": {"type": "object"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"}}


def catalogue(strategy="bm25", size=3):
    names = ["weather", *(f"other_{number}" for number in range(size - 1))]
    schema = {"type": "object", "properties": {"city": {"type": "string", "description": "The name of a city."}}}
    deferred = [
        {"name": name, "description": f"Look up the {name} of a city.", "input_schema": schema, "defer_loading": True}
        for name in names
    ]
    return [{"type": "tool_search", "strategy": strategy}, *deferred]


class Chat:
    """A conversation, kept as the harness keeps one."""

    def __init__(self, *prompt, tools=(ADD,), system="Be brief."):
        self.system, self.tools, self.messages, self.deltas = system, list(tools), [], []
        self.user(*prompt or ["Hello."])

    def user(self, *blocks):
        content = [text_block(block) if isinstance(block, str) else block for block in blocks]
        self.messages.append(Message(role="user", content=content))

    def step(self, model, result="3", **result_fields):
        request = Request(self.system, self.tools, list(self.messages), model.max_tokens)
        reply = model.complete(request, lambda *delta: self.deltas.append(delta))
        self.messages.append(Message(role="assistant", content=reply.content))
        if calls := of_type("tool_use", reply.content):
            answer = {"type": "tool_result", "content": result, **result_fields}
            self.user(*({**answer, "tool_use_id": call["id"]} for call in calls))
        return reply

    def fork(self, length):
        branch = Chat(tools=self.tools, system=self.system)
        branch.messages = self.messages[:length]
        return branch

    def strip_thinking(self):
        for index, message in enumerate(self.messages):
            kept = [block for block in message["content"] if block["type"] not in ("thinking", "reasoning")]
            self.messages[index] = Message(role=message["role"], content=kept)

    def streamed(self, kind):
        return "".join(text for delta_kind, text in self.deltas if delta_kind == kind)


def of_type(kind, blocks):
    return [block for block in blocks if block.get("type") == kind]


def recordings(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def replaying(client_class, stream):
    """A real SDK client that gets `stream`, as text or as a list of events, in answer to every request."""
    if not isinstance(stream, str):
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in stream)
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, headers=headers, content=stream.encode()))
    return client_class(api_key=KEY, base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport))
