"""Made-up transcripts, in the forms that other tools write."""

import json
import os
from datetime import UTC, datetime, timedelta

MODEL = "claude-sonnet-4-20250514"
TOTALS = """SELECT (SELECT count(*) FROM steps), (SELECT count(*) FROM tool_calls),
    (SELECT coalesce(sum(output_tokens), 0)::INTEGER FROM steps)"""


def totals(log):
    """Steps, tool calls and output tokens."""
    return tuple(log.sql(TOTALS).iloc[0])


def write_lines(path, values, live=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    if not live:
        os.utime(path, (0, 0))
    return path


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name="Read", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


class ClaudeCode:
    """Each line follows `at`, which a test may set to rewind."""

    def __init__(self, session="s", sidechain=False, second=0):
        self.lines, self.at = [], None
        self.session, self.sidechain, self.second = session, sidechain, second

    def add(self, kind, **fields):
        self.second += 1
        moment = datetime(2025, 9, 3, tzinfo=UTC) + timedelta(seconds=self.second)
        line = {"type": kind, "uuid": f"{self.session}-{len(self.lines)}", "parentUuid": self.at}
        line |= {"sessionId": self.session, "isSidechain": self.sidechain, "timestamp": moment.isoformat()}
        self.lines.append(line | fields)
        self.at = line["uuid"]
        return self.at

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, *blocks, tokens=100):
        """A line for each block. Only the last has the true count."""
        message = {"id": f"msg_{self.session}_{len(self.lines)}", "role": "assistant", "model": MODEL}
        for block in blocks:
            usage = {
                "input_tokens": 10,
                "cache_read_input_tokens": 90,
                "output_tokens": tokens if block is blocks[-1] else 1,
            }
            self.add("assistant", message=message | {"content": [block], "stop_reason": None, "usage": usage})
        return self.at

    def result(self, call_id, content="done", is_error=False, **fields):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
        return self.user([block], **fields)

    def exchange(self, prompt, output="done"):
        """Two steps, a call and 200 output tokens."""
        call_id = f"toolu_{self.session}_{len(self.lines)}"
        self.user(prompt)
        self.reply(text("Let me have a look at that."), use(call_id, path="a.txt"))
        self.result(call_id, output)
        return self.reply(text(f"Answer to {prompt}"))


def chat(question="Weather in Oslo?"):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": "4 °C"},
        {"role": "assistant", "content": "It is 4 °C."},
    ]


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


ODD_VALUES = [None, True, -1, 1e300, 10**30, "", "\0\ud800", "tool_result", [], [[]], [None], {}, {"type": "image"}]
