"""The least that a step can cost through the SDK, if it streams and syncs before each action. It cannot resume."""

import json
import os

import anthropic

from benchmarks.peers.contenders.bare_sdk import CLIENT, TOOLS
from benchmarks.peers.job import MAX_TOKENS, MODEL, read_page

HEAD = json.dumps({"model": MODEL, "max_tokens": MAX_TOKENS, "stream": True, "tools": TOOLS}).encode()[:-1]


class Contender:
    def __init__(self, folder):
        self.file = (folder / "messages").open("ab", buffering=0)

    def run(self, prompt):
        history = [self.synced("user", prompt)]
        while True:
            body = b'%b,"messages":[%b]}' % (HEAD, b",".join(history))
            stream = CLIENT.post(
                "/v1/messages", content=body, cast_to=object, stream=True, stream_cls=anthropic.Stream[object]
            )
            _, start, delta, *_ = stream
            if (block := start["content_block"])["type"] == "text":
                return self.synced("assistant", delta["delta"]["text"])
            block["input"] = json.loads(delta["delta"]["partial_json"])
            history.append(self.synced("assistant", [block]))
            result = {"type": "tool_result", "tool_use_id": block["id"], "content": read_page(**block["input"])}
            history.append(self.synced("user", [result]))

    def synced(self, role, content):
        self.file.write(message := json.dumps({"role": role, "content": content}).encode())
        os.fsync(self.file.fileno())
        return message

    def close(self):
        self.file.close()
