import anthropic

from benchmarks.peers.job import MAX_TOKENS, MODEL, read_page

CLIENT = anthropic.Anthropic()
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOLS = [{"name": "read_page", "description": read_page.__doc__, "input_schema": SCHEMA}]


def ask(messages):
    reply = CLIENT.messages.create(model=MODEL, max_tokens=MAX_TOKENS, tools=TOOLS, messages=messages)
    return [block.to_dict() for block in reply.content]


def loop(prompt, ask, tool):
    messages = [{"role": "user", "content": prompt}]
    while True:
        content = ask(messages)
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": tool(**block["input"])}
            for block in content
            if block["type"] == "tool_use"
        ]
        if not results:
            return content[0]["text"]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


class Contender:
    def __init__(self, folder):
        pass

    def run(self, prompt):
        loop(prompt, ask, read_page)

    def close(self):
        pass
